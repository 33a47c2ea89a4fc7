package fs

// This file has what differs when a folder takes the place of the system folders.

import (
	"cmp"
	"errors"
	iofs "io/fs"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// Root is a folder that is the sandbox's root, under a writable layer.
type Root struct {
	// Files has its content. The plan gives it no name that passes through a link.
	Files iofs.FS
	// Dir is its path on the host, without links.
	Dir string
	// Named is how the policy names it. An image's folder has no Name.
	Named policy.Path
	// Workdir, if set, is the default working folder.
	Workdir string
}

// place finds where a path inside leads through the root's links. It follows none of the host's.
func (p *planner) place(name string) (resolved, error) {
	return resolve(inside{tree: p.mounts, root: p.Root.Files}, name)
}

// checkRoot refuses a folder that an earlier command could have chosen.
func (p *planner) checkRoot(writable map[string]bool) {
	named := p.Root.Named
	if named.Name == "" {
		return
	}
	r, err := resolve(p.host, p.expand(named.Name))
	if k, planted := plantedLink(r, writable); planted {
		p.refuse(named.At, code.InvalidValue, "if that is intended, name "+r.Real+" itself",
			"%s leads to %s through the link %s, which an earlier command could have made", named.Name, r.Real, k.At)
	} else if err != nil || r.Real != p.Root.Dir {
		p.refuse(named.At, code.PathNotFound, "", "%s changed while the run was starting", named.Name)
	}
}

// protectRoot makes a rootfs read-only in a writable folder that holds it. The command
// could otherwise change it, and with it the programs that grants name.
func (p *planner) protectRoot() {
	if p.Root == nil || p.Root.Named.Name == "" {
		return
	}
	isNamed := func(view string) bool { return p.tree[view].isNamed() } // The policy has decided.
	p.restrictAt(slices.DeleteFunc(p.views(p.Root.Dir), isNamed), entry{at: p.Root.Named.At, access: read})
}

// placeEntries gives a target to each visible entry that is not at its real path
// inside. The host's links are not recreated, as the root has its own, so a path
// is shown where its name leads inside. It leaves out those that it refuses.
func (p *planner) placeEntries(all []entry) []entry {
	wanted := func(e *entry) string {
		if e.name != path.Clean(e.name) {
			return cmp.Or(p.expand(e.target), e.Real) // the folders that ".." leaves again may not exist inside
		}
		return cmp.Or(p.expand(e.target), e.name)
	}
	var visible []*entry
	for n := range all {
		if all[n].access != hide {
			visible = append(visible, &all[n])
		}
	}
	slices.SortStableFunc(visible, func(a, b *entry) int { return strings.Compare(wanted(a), wanted(b)) })
	names := make([]string, len(visible))
	for n, e := range visible {
		names[n] = wanted(e)
		r, err := p.placeEntry(e, names[n])
		if e.refused = !p.fits(e.at, names[n], r, err, e.IsDir); e.refused {
			continue
		}
		if e.target = r.Real; r.Real == e.Real {
			e.target = ""
		}
		if reserved(r.Real) == "" {
			p.mounts[r.Real] = e.step(r.Real)
		}
	}
	// A mount may cover a link that led to one. What was to be inside that would then be
	// elsewhere, so a root could uncover a path that the policy makes read-only or covers.
	for n, e := range visible {
		at := cmp.Or(e.target, e.Real)
		if r, err := p.placeEntry(e, names[n]); !e.refused && (err != nil || r.Real != at) {
			e.refused = true
			p.refuse(e.at, code.InvalidValue, ownFolderHint,
				"nothing can be shown at %s in this root: it leads to %s through a link that a mount covers", names[n], at)
		}
	}
	return slices.DeleteFunc(all, func(e entry) bool { return e.refused })
}

func (p *planner) placeEntry(e *entry, name string) (resolved, error) {
	if e.inPlace { // Its name may pass through a link in another named folder.
		return resolve(inside{p.mounts, p.Root.Files, p.host}, name)
	}
	return p.place(name)
}

// fits refuses a mount at name, which resolved to r, if the root has no place for it.
func (p *planner) fits(at policy.Place, name string, r resolved, err error, isFolder bool) bool {
	switch {
	case err != nil:
		p.refuse(at, code.InvalidValue, ownFolderHint, "nothing can be shown at %s in this root: %v", name, err)
	case !r.Missing && r.IsDir != isFolder && p.mounts.inRoot(r.Real) && p.rootHas(r.Real):
		kinds := map[bool]string{true: "folder", false: "file"}
		p.refuse(at, code.InvalidValue, "choose another place with --mount SRC:DST",
			"a %s cannot be shown at %s, where the root has a %s", kinds[isFolder], name, kinds[r.IsDir])
	default:
		return true
	}
	return false
}

func (p *planner) rootHas(name string) bool {
	_, err := iofs.Lstat(p.Root.Files, cmp.Or(name[1:], "."))
	return err == nil
}

// addRootFolders is addScratch for a root. The folders stay part of that, with what it has in them.
func (p *planner) addRootFolders() (home string) {
	for _, name := range []string{"/tmp", "/var/tmp", "/run"} {
		if !p.addRootFolder(Scratch, name) && path.Dir(name) == "/" && p.mounts.inRoot(name) {
			p.tree[name] = Step{Kind: Scratch, Path: name, Writable: true, InRoot: true} // It replaces a file or a useless link.
		}
	}
	if !p.tree["/dev/shm"].isNamed() {
		p.tree["/dev/shm"] = Step{Kind: Scratch, Path: "/dev/shm", Writable: true}
	}
	if r, err := p.place("/var"); err == nil && r.IsDir && p.mounts.inRoot(r.Real) {
		at := path.Join(r.Real, "run")
		if there, err := p.place(at); err == nil && there.Missing && len(there.Links) == 0 {
			p.tree[at] = Step{Kind: Link, Path: at, Source: "/run"}
			p.mounts[at] = p.tree[at]
		}
	}
	for _, home := range []string{p.Home, "/home/" + p.User} {
		if p.addRootFolder(Home, home) {
			return home
		}
	}
	return "/tmp"
}

// addRootFolder reports whether name will be a folder.
func (p *planner) addRootFolder(kind Kind, name string) bool {
	r, err := resolve(inside{p.mounts, p.Root.Files, p.host}, name)
	switch {
	case err != nil, !r.IsDir, isKernels(r.Real):
		return false
	case r.Real == "/":
		return kind == Scratch // Service accounts have it for their home.
	case !p.mounts.inRoot(r.Real) && kind == Scratch && p.mounts[r.Real].Kind == "" && !r.Missing:
		p.tree[r.Real] = Step{Kind: kind, Path: r.Real, Writable: true}
	case !p.mounts.inRoot(r.Real):
		return !r.Missing
	default:
		p.tree[r.Real] = Step{Kind: kind, Path: r.Real, Writable: true, InRoot: true}
	}
	return true
}

// placeExtra moves the caller's own steps to where their paths lead.
func (p *planner) placeExtra() {
	p.Extra = slices.Clone(p.Extra)
	for n, step := range p.Extra {
		if !path.IsAbs(step.Path) || step.Path != path.Clean(step.Path) {
			continue
		}
		source, _ := resolve(p.host, step.Source)
		if r, err := p.place(step.Path); p.fits(step.At, step.Path, r, err, source.IsDir) {
			p.Extra[n].Path = r.Real
		}
	}
}

// findHidden takes the hidden paths for paths inside too. It restricts those
// that lead to the host's files, and returns those that are the root's.
func (p *planner) findHidden() (inRoot []Step) {
	add := func(name string, at policy.Place) {
		r, err := resolve(inside{p.tree, p.Root.Files, p.host}, name)
		if errors.Is(err, iofs.ErrPermission) && p.tree.inRoot(r.Real) {
			// The command may be able to chmod the folder that denied access.
			p.refuse(at, code.PathNotFound, "hide "+r.Real+" instead", "%s cannot be reached in the root to hide it: %v", name, err)
		}
		if err != nil || r.Missing || r.Real == "/" {
			return
		}
		if source, ok := p.tree.source(r.Real); ok {
			p.restrict(entry{resolved: resolved{Real: source}, at: at, access: hide})
		} else if p.tree.inRoot(r.Real) && p.rootHas(r.Real) {
			inRoot = append(inRoot, Step{Kind: Hidden, Path: r.Real, At: at})
		}
	}
	// A hidden path of the host that is not visible says nothing about the root's.
	p.dropIdleRestrictions()
	for _, named := range p.Filesystem.Hide {
		if name := p.expand(named.Name); !p.tree.shows(name) { // Otherwise addNamed has decided.
			add(name, named.At)
		}
	}
	if p.Root.Named.Name == "" {
		return inRoot
	}
	for _, e := range slices.Concat(p.restrictions, p.concealed) {
		switch {
		case e.access != hide || e.Missing:
		case e.Real == p.Root.Dir, e.name == "" && pathname.Within(p.Root.Dir, e.Real):
			p.refuse(p.Root.Named.At, code.InvalidValue, "",
				"%s cannot be the root: it is hidden, or belongs to postern itself", p.Root.Dir)
		case pathname.Within(e.Real, p.Root.Dir) && p.tree.inRoot(e.Real[len(p.Root.Dir):]):
			add(e.Real[len(p.Root.Dir):], e.at)
		}
	}
	return inRoot
}

// hideInRoot hides the root's own files. Home and the scratch folders become empty ones instead.
func (p *planner) hideInRoot() {
	hidden := p.findHidden()
	p.dropIdleRestrictions()
	for _, step := range hidden {
		if folder := p.tree[step.Path]; folder.Kind == Home || folder.Kind == Scratch {
			step = Step{Kind: folder.Kind, Path: step.Path, Writable: true}
		}
		p.tree[step.Path] = step
	}
	for _, step := range p.tree.sorted() {
		if step.InRoot && !p.tree.inRoot(path.Dir(step.Path)) {
			step.InRoot = false
			p.tree[step.Path] = step
		}
	}
	// What was hidden inside a folder that is now empty does not exist.
	for _, step := range hidden {
		if !p.tree.inRoot(path.Dir(step.Path)) && p.tree[step.Path].Kind == Hidden {
			delete(p.tree, step.Path)
		}
	}
}

// pinRootFolders keeps the command from renaming a folder of the root that leads to a mount.
func (p *planner) pinRootFolders() {
	for _, step := range p.tree.sorted() {
		if step.InRoot || step.Kind == Link {
			continue
		}
		for dir := path.Dir(step.Path); dir != "/"; dir = path.Dir(dir) {
			if p.tree.inRoot(dir) && !slices.Contains(p.pins, dir) {
				p.pins = append(p.pins, dir)
			}
		}
	}
	slices.Sort(p.pins)
}

// workdirInRoot is workdir for a root.
func (p *planner) workdirInRoot(layout *Layout) string {
	named := p.Filesystem.Workdir
	switch {
	case named.Name == "~":
		return layout.Home
	case named.Name == "" && p.Root.Workdir != "":
		name := path.Join("/", p.Root.Workdir)
		if at, exists := layout.Resolve(name); at != "" && !exists && p.tree.inRoot(at) {
			p.tree[at] = Step{Kind: Scratch, Path: at, Writable: true, InRoot: true}
		}
		return name
	case named.Name == "" && p.Dir != "" && p.reaches(layout, p.Dir):
		return p.Dir
	case named.Name == "":
		return cmp.Or(p.movedView(p.Dir), layout.Home)
	}
	name := p.expand(named.Name)
	if r, err := resolve(p.host, name); err == nil && name != path.Clean(name) {
		name = r.Real
	}
	at, exists := layout.Resolve(name)
	if view := p.movedView(name); view != "" && (!exists || !p.tree.fromHost(at)) {
		return view
	}
	if !exists && name != "/proc" {
		p.refuse(named.At, code.PathNotFound, "name a folder of the root, or show one with --read, --write or --mount",
			"the working folder %s does not exist inside the sandbox", name)
	}
	return name
}
