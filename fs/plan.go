package fs

import (
	"errors"
	iofs "io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// Request is all that decides a layout. Its paths are absolute.
type Request struct {
	Filesystem policy.Filesystem
	// Root, if set, takes the place of the host's system folders. Defaults must then be empty.
	Root *Root
	// Defaults are more paths, such as a toolchain's. Each applies only if it is in
	// none of those in Filesystem, and the links on its way are taken on trust.
	Defaults policy.Filesystem
	// User and Home describe whoever the command runs as.
	User, Home string
	// Dir is the caller's working folder.
	Dir string
	// Protect lists files that the command must not change, such as its policy.
	// They are read-only inside a named path, and hidden in a system folder.
	Protect []string
	// Program is the runner's executable. It is protected too, but never hidden.
	Program string
	// Conceal lists paths that the command must not see, whatever is named.
	Conceal []string
	// Extra holds steps of the caller's own, outside the visible folders: Home
	// steps, and Named ones whose Source has no links and is not their Path.
	Extra []Step
}

type planner struct {
	Request
	host iofs.FS
	tree tree
	// links are those that visible paths pass through.
	links []link
	// held are links that lead to something restricted, and so must stay as they are.
	held []link
	// roots are the policy's visible paths, on the host. moved has those of its
	// entries that are shown elsewhere, and restrictions the read-only and hidden ones.
	roots               []string
	moved, restrictions []entry
	// concealed are the request's that exist.
	concealed []entry
	// mounts has the visible paths, for looking up others in a Root, and pins the folders that lead to them.
	mounts tree
	pins   []string
	// matches counts the paths that patterns have matched.
	matches  int
	problems []policy.Problem
}

// Plan lays out a sandbox on host, which is the host's root as the invoking
// user sees it. It reports every path that it has to refuse.
func Plan(host iofs.FS, req Request) (*Layout, []policy.Problem) {
	p := &planner{Request: req, host: host, tree: tree{}, mounts: tree{}}
	p.addSpellings()
	p.addSystem()
	p.addNamed()
	p.addDefaults()
	home := p.addScratch()
	p.addMoved()
	p.dropOverruledData()
	p.addExtra()
	p.restrictMoved()
	p.applyPatterns()
	p.protect()
	p.protectRoot()
	p.conceal()
	layout := &Layout{Home: home, Extra: p.Extra, tree: p.tree, host: host}
	if p.Root == nil {
		p.dropIdleRestrictions()
		p.addLinks()
		p.checkMountPoints()
		layout.Workdir = p.workdir(layout)
	} else {
		p.hideInRoot()
		p.checkMountPoints()
		p.pinRootFolders()
		layout.root, layout.Pins = p.Root.Files, p.pins
		layout.Workdir = p.workdirInRoot(layout)
	}
	if len(p.problems) > 0 {
		return nil, p.problems
	}
	p.pinParents()
	layout.Steps = p.tree.sorted()
	return layout, nil
}

// addScratch returns the home folder. A policy that names one of these folders
// gets the host's instead, and so does one that names a parent of home.
func (p *planner) addScratch() string {
	if p.Root != nil {
		return p.addRootFolders()
	}
	scratch := func(kind Kind, name string) {
		if !p.tree[name].isNamed() {
			p.tree[name] = Step{Kind: kind, Path: name, Writable: true}
		}
	}
	for _, name := range []string{"/tmp", "/var/tmp", "/run", "/dev/shm"} {
		scratch(Scratch, name)
	}
	p.links = append(p.links, link{At: "/var/run", Target: "/run"})

	home, err := resolve(p.host, p.Home)
	if err != nil {
		home = resolved{Real: p.Home, IsDir: true}
	}
	over := p.tree.over(home.Real)
	// Service accounts have homes such as /, /bin and /dev/null.
	if !home.IsDir || reserved(home.Real) != "" || over.Kind == System || over.isNamed() && home.Missing {
		scratch(Home, "/home/"+p.User)
		return "/home/" + p.User
	}
	p.links = append(p.links, home.Links...)
	if !over.isNamed() {
		scratch(Home, home.Real)
	}
	return p.Home
}

func (p *planner) addExtra() {
	if p.Root != nil {
		p.placeExtra()
	}
	for _, step := range p.Extra {
		_, taken := p.tree[step.Path]
		linked := slices.ContainsFunc(p.links, func(k link) bool { return pathname.Within(step.Path, k.At) })
		clean := path.IsAbs(step.Path) && step.Path == path.Clean(step.Path)
		if taken || linked || !clean || reserved(step.Path) != "" || p.tree.shows(step.Path) {
			p.refuse(step.At, code.InvalidValue, ownFolderHint, "nothing can be shown at %s", step.Path)
			continue
		}
		p.tree[step.Path] = step
	}
}

// find resolves a path to protect or conceal. An unexpected error refuses the
// run, as the path might exist and be visible.
func (p *planner) find(name string) (_ resolved, found bool) {
	r, err := resolve(p.host, name)
	if err != nil && !errors.Is(err, iofs.ErrPermission) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP) {
		p.refuse(policy.Place{}, code.PathNotFound, "", "%s cannot be looked up, to keep the command from it: %v", name, err)
	}
	return r, err == nil && !r.Missing
}

func (p *planner) protect() {
	for _, name := range append(slices.Clip(p.Protect), p.Program) {
		r, found := p.find(name)
		if !found || r.IsDir {
			continue
		}
		p.held = append(p.held, r.Links...)
		p.restrict(entry{resolved: r, access: read})
		if p.tree.over(r.Real).Kind == System && name != p.Program {
			p.tree[r.Real] = Step{Kind: Hidden, Path: r.Real}
		}
	}
}

func (p *planner) conceal() {
	for _, name := range p.Conceal {
		r, found := p.find(name)
		if !found {
			continue
		}
		for _, step := range p.tree.sorted() {
			if step.isNamed() && pathname.Within(step.Source, r.Real) && !slices.Contains(p.Extra, step) {
				p.refuse(step.At, code.InvalidValue, "", "%s belongs to postern itself, and is never visible inside", step.Source)
			}
		}
		p.held = append(p.held, r.Links...)
		p.restrict(entry{resolved: r, access: hide})
		p.concealed = append(p.concealed, entry{resolved: r, access: hide})
	}
}

// dropIdleRestrictions removes those of what would not be visible anyway.
func (p *planner) dropIdleRestrictions() {
	for _, step := range p.tree.sorted() {
		if (step.Kind == Hidden || step.Kind == Pinned) && !p.tree.fromHost(path.Dir(step.Path)) {
			delete(p.tree, step.Path)
		}
	}
}

// addLinks recreates the links that are not visible already.
func (p *planner) addLinks() {
	for _, k := range p.links {
		if _, taken := p.tree[k.At]; !taken && !p.tree.fromHost(k.At) {
			p.tree[k.At] = Step{Kind: Link, Path: k.At, Source: k.Target}
		}
	}
}

// pinParents stops the command from moving a restricted path aside and making
// another in its place. A mount cannot be renamed, but its parent folders can,
// so they become mounts too.
func (p *planner) pinParents() {
	for _, k := range p.held {
		for _, view := range p.views(k.At) {
			if p.tree.over(view).Writable {
				p.tree[view] = Step{Kind: Pinned, Path: view}
			}
		}
	}
	for _, step := range p.tree.sorted() {
		if step.Writable && step.Kind != Overlay {
			continue
		}
		for dir := path.Dir(step.Path); dir != "/"; dir = path.Dir(dir) {
			if over := p.tree.over(dir); over.Path != dir && over.Writable && p.tree.fromHost(dir) {
				p.tree[dir] = Step{Kind: Pinned, Path: dir, Writable: true}
			}
		}
	}
}

func (p *planner) expand(name string) string {
	if rest, ok := strings.CutPrefix(name, "~"); ok {
		return p.Home + rest
	}
	return name
}
