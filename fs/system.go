package fs

import (
	iofs "io/fs"
	"path"
)

func systemFolders() []string {
	return []string{"/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}
}

// systemData lists what the system's programs need from outside the system folders.
// The list is fixed, so that a link in /etc never exposes its target.
func systemData() []string {
	return []string{
		// The processors and their memory.
		"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
		// Package databases.
		"/var/lib/dpkg", "/var/lib/apt", "/var/lib/rpm", "/var/lib/pacman", "/var/db/pkg",
		// openSUSE's trust store.
		"/var/lib/ca-certificates",
		// Nix and Guix. The profiles are links into the store, so they come after it.
		"/nix/store", "/gnu/store",
		"/run/current-system", "/nix/var/nix/profiles/system", "/nix/var/nix/profiles/default",
	}
}

func (p *planner) addSystem() {
	if p.Root != nil {
		for _, name := range systemData() {
			if isKernels(name) {
				p.addSystemData(name)
			}
		}
		return
	}
	for _, name := range systemFolders() {
		r, err := resolve(p.host, name)
		if err != nil || r.Missing || r.Real == "/" {
			continue
		}
		p.links = append(p.links, r.Links...)
		if !p.tree.shows(r.Real) {
			p.tree[r.Real] = Step{Kind: System, Path: r.Real, Source: r.Real}
		}
	}
	for _, name := range systemData() {
		p.addSystemData(name)
	}
}

// addSystemData shows a folder, or recreates the links to one that is visible
// already. It shows no link's target, as an earlier run may have made the link.
func (p *planner) addSystemData(name string) {
	// Most are missing, which one call finds out.
	if _, err := iofs.Lstat(p.host, name[1:]); err != nil {
		return
	}
	switch r, err := resolve(p.host, name); {
	case err != nil, r.Missing, !r.IsDir:
	case p.tree.shows(r.Real):
		p.links = append(p.links, r.Links...)
	case len(r.Links) == 0 && !r.Private:
		p.tree[name] = Step{Kind: System, Path: name, Source: name}
	}
}

// dropOverruledData leaves the system data inside a named or hidden folder to that folder's step.
func (p *planner) dropOverruledData() {
	for _, name := range systemData() {
		if over := p.tree.over(path.Dir(name)); p.tree[name].Kind == System && (over.isNamed() || over.Kind == Hidden) {
			delete(p.tree, name)
		}
	}
}
