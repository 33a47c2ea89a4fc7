package runner

// root is a folder of the host that takes the place of the system folders. It is
// the zero value in a run with neither an image nor a rootfs.
type root struct {
	// dir is the lower layer. For an image it is opened with this process's own access.
	dir string
	// The rest is from an image's configuration.
	env, entrypoint, cmd []string
	workingDir           string
}

// hasRoot reports whether the policy replaces the host's system folders.
func (r *run) hasRoot() bool { return r.Policy.Image != "" || r.Policy.Rootfs.Name != "" }
