package runner

import "path"

// addPackageSettings lets apt and dpkg work for a root who has no capabilities. It adds
// nothing to a root that lacks their folders, or where the policy shows or hides those.
func (r *run) addPackageSettings(files map[string][]byte) {
	if r.who.UID != 0 {
		return
	}
	for name, text := range map[string]string{
		// apt would download as the user _apt.
		"/etc/apt/apt.conf.d/00postern": "APT::Sandbox::User \"root\";\n",
		// To sync a file, dpkg opens it for writing again, even if it is read-only by then.
		"/etc/dpkg/dpkg.cfg.d/postern": "force-unsafe-io\n",
	} {
		dir, _ := r.layout.Resolve(path.Dir(name))
		if dir == "" || !r.layout.InRoot(dir) {
			continue
		}
		if info, err := r.root.files.Lstat("." + dir); err == nil && info.IsDir() {
			files[name] = []byte(text)
		}
	}
}
