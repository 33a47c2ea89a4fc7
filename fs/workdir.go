package fs

import (
	"cmp"
	"path"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
)

func (p *planner) workdir(layout *Layout) string {
	named := p.Filesystem.Workdir
	if named.Name == "" {
		if p.Dir != "" && p.reaches(layout, p.Dir) {
			return p.Dir
		}
		return cmp.Or(p.movedView(p.Dir), layout.Home)
	}
	if named.Name == "~" {
		return layout.Home
	}
	name := p.expand(named.Name)
	r, err := resolve(p.host, name)
	if err == nil && name != path.Clean(name) {
		name = r.Real // the folders that ".." leaves again may not exist inside
	}
	if name == "/proc" || p.reaches(layout, name) {
		return name
	}
	if source, ok := p.tree.source(name); ok && source != name {
		if inside, err := resolve(p.host, source); err == nil && !inside.Missing {
			return name
		}
	}
	if view := p.movedView(name); view != "" {
		return view
	}
	// The folders on the way to a step exist inside, though nothing else of them does.
	for _, step := range p.tree {
		if step.Kind != Hidden && pathname.Within(step.Path, name) {
			return name
		}
		if err == nil && step.Kind != Hidden && pathname.Within(step.Path, r.Real) {
			return r.Real
		}
	}
	if err != nil || r.Missing {
		p.refuse(named.At, code.PathNotFound, "", "the working folder %s does not exist", name)
	} else {
		p.refuse(named.At, code.PathNotFound, "add --read or --write for it", "the working folder %s is not visible inside the sandbox", name)
	}
	return name
}

// movedView returns where a folder of the host is visible, or "".
func (p *planner) movedView(name string) string {
	if name == "" || len(p.moved) == 0 {
		return ""
	}
	r, err := resolve(p.host, name)
	if views := p.views(r.Real); err == nil && !r.Missing && len(views) > 0 {
		return views[0]
	}
	return ""
}

// reaches is Shows, for folders that are about to be created as well.
func (p *planner) reaches(layout *Layout, name string) bool {
	return p.tree[name].Create || layout.Shows(name)
}
