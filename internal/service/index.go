package service

import (
	"slices"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// unseenIndex returns a file of the caller's that configures an index in place of a
// preset's hosts, if a run under the policy cannot see it, and the toolchain that reads it.
func (s *Service) unseenIndex(admitted *policy.Policy, preset string) (file, name string) {
	name = map[string]string{"npm": "node", "pypi": "python", "go": "go", "crates": "rust", "maven": "java"}[preset]
	if name == "" || admitted == nil || slices.Contains(admitted.With, name) {
		return "", ""
	}
	// This is for advice only, so an error means that there is no such file.
	_ = s.asCaller(func(c account.Caller) error {
		files := toolchain.IndexFiles(rootfs.Host{}, toolchain.Caller{Home: c.Home, Dir: c.Dir, Environ: c.Environ}, preset)
		if len(files) == 0 {
			return nil
		}
		layout, _ := fs.Plan(rootfs.Host{}, fs.Request{Filesystem: admitted.Filesystem, User: c.Name, Home: c.Home, Dir: c.Dir})
		if layout != nil && !slices.ContainsFunc(files, layout.Shows) {
			file = files[0]
		}
		return nil
	})
	return file, name
}
