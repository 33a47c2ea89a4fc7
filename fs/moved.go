package fs

// This file is about paths that are shown elsewhere than on the host.

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
)

// addMoved adds the entries that have a target, each folder before what is inside it.
func (p *planner) addMoved() {
	for n := range p.moved {
		p.moved[n].target = path.Clean(p.expand(p.moved[n].target))
	}
	slices.SortStableFunc(p.moved, func(a, b entry) int { return strings.Compare(a.target, b.target) })
	for _, e := range p.moved {
		switch taken := p.tree[e.target]; {
		case reserved(e.target) != "":
			p.refuse(e.at, code.InvalidValue, ownFolderHint, "nothing can be shown at %s: %s", e.target, reserved(e.target))
		case pathname.Within(e.target, "/sys"), slices.ContainsFunc(p.links, func(k link) bool { return pathname.Within(e.target, k.At) }):
			p.refuse(e.at, code.InvalidValue, ownFolderHint, "nothing can be shown at %s: it is in /sys, or behind a link", e.target)
		case taken.isNamed() && taken.Source != e.Real:
			p.refuse(e.at, code.InvalidValue, "choose another place for one", "both %s and %s would be at %s", taken.Source, e.Real, e.target)
		default:
			p.tree[e.target] = e.step(e.target)
		}
	}
}

const ownFolderHint = "choose a folder of its own, such as /data"

// views returns the paths inside at which a path of the host is visible.
func (p *planner) views(onHost string) (inside []string) {
	if p.tree.shows(onHost) {
		inside = append(inside, onHost)
	}
	for _, e := range p.moved {
		if !pathname.Within(onHost, e.Real) || e.target == e.Real {
			continue
		}
		view := path.Join(e.target, onHost[len(e.Real):])
		if source, ok := p.tree.source(view); ok && source == onHost {
			inside = append(inside, view)
		}
	}
	return inside
}

// restrictMoved repeats the policy's restrictions in the paths that are shown elsewhere.
func (p *planner) restrictMoved() {
	for _, e := range p.restrictions {
		// A moved path has the access that it was given, even if it is also read in place.
		decided := func(view string) bool { return view == e.Real || e.access == read && p.tree[view].isNamed() }
		if !e.Missing {
			p.restrictAt(slices.DeleteFunc(p.views(e.Real), decided), e)
		}
	}
}

// restrict makes the host's path read-only or hidden, wherever it is visible.
func (p *planner) restrict(e entry) { p.restrictAt(p.views(e.Real), e) }

func (p *planner) restrictAt(views []string, e entry) {
	for _, view := range views {
		switch over := p.tree.over(view); {
		case e.access == hide:
			p.tree[view] = Step{Kind: Hidden, Path: view, At: e.at}
		case !over.Writable:
		case over.Path == view && over.isNamed():
			over.Kind, over.Writable = Named, false
			p.tree[view] = over
		default:
			p.tree[view] = Step{Kind: Pinned, Path: view, At: e.at}
		}
	}
}

// checkMountPoints refuses a step whose mount point would have to be created in
// one of the host's folders. Only a moved path can cause that.
func (p *planner) checkMountPoints() {
	if len(p.moved) == 0 && p.Root == nil {
		return
	}
	for _, step := range p.tree.sorted() {
		parent, onHost := p.tree.source(path.Dir(step.Path))
		point := path.Join(parent, path.Base(step.Path))
		if !onHost || step.Kind == Pinned || step.Kind == Hidden || point == step.Path && step.Source == point {
			continue
		}
		isFolder := true
		if step.isNamed() {
			source, _ := resolve(p.host, step.Source)
			isFolder = source.IsDir
		}
		r, err := resolve(p.host, point)
		if err != nil || r.Missing || len(r.Links) > 0 || r.IsDir != isFolder {
			kind := map[bool]string{true: "folder", false: "file"}[isFolder]
			p.refuse(step.At, code.PathNotFound, "create that "+kind+", or "+ownFolderHint,
				"nothing can be shown at %s, as the host has no %s %s to mount it on", step.Path, kind, point)
		}
	}
}
