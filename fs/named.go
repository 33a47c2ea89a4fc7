package fs

import (
	"errors"
	"fmt"
	iofs "io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// access is what a policy asks for a path, from the widest to the narrowest.
type access int

const (
	write access = iota
	overlay
	read
	hide
)

// entry is a path from the policy, resolved.
type entry struct {
	resolved
	name   string
	at     policy.Place
	access access
	// target is where it is shown, if that is not at real.
	target string
	// inPlace is set if the policy gives no target. In a Root it can get one all the same, or be refused.
	inPlace, refused bool
	// closed is the permission error that stopped the resolution of a hidden path at real.
	closed error
}

// addNamed adds the policy's paths. One that passes through a link which a
// command could have made is added only if the others already cover its target.
func (p *planner) addNamed() {
	files := p.Filesystem
	// An overlay counts as writable, since its changes may have been applied.
	writes := append(p.entries(files.Write, write), p.entries(files.Overlay, overlay)...)
	writable := map[string]bool{}
	for _, e := range writes {
		writable[e.Real] = true
	}
	var unverified []entry
	// In this order, the narrowest wins when a path is named twice.
	all := slices.Concat(writes, p.entries(files.Read, read), p.entries(files.Hide, hide))
	if p.Root != nil {
		p.checkRoot(writable)
		all = p.placeEntries(all)
	}
	for _, e := range all {
		if e.access != write {
			p.held = append(p.held, e.Links...)
		}
		if e.access != hide && e.target == "" && p.Root == nil {
			p.links = append(p.links, e.Links...)
		}
		if _, planted := plantedLink(e.resolved, writable); planted || e.closed != nil {
			unverified = append(unverified, e)
		} else {
			p.add(e)
		}
	}
	for _, e := range unverified {
		over := p.tree.over(e.Real)
		isMoved := slices.ContainsFunc(p.moved, func(moved entry) bool { return pathname.Within(e.Real, moved.Real) })
		switch {
		case e.access == hide && !p.tree.shows(e.Real) && !isMoved:
		case e.closed != nil:
			// The command may be able to chmod the folder that denied access.
			p.refuse(e.at, code.PathNotFound, "hide "+e.Real+" instead", "%s cannot be reached to hide it: %v", e.name, e.closed)
		case e.access == hide && isMoved, over.isNamed() && (over.Kind == Named && over.Writable || e.access != write):
			p.add(e)
		default:
			k, _ := plantedLink(e.resolved, writable)
			p.refuse(e.at, code.InvalidValue, "if that is intended, name "+e.Real+" itself",
				"%s leads to %s through the link %s, which an earlier command could have made", e.name, e.Real, k.At)
		}
	}
}

func (p *planner) add(e entry) {
	if e.access != hide && !slices.Contains(p.roots, e.Real) {
		p.roots = append(p.roots, e.Real)
	}
	switch {
	case e.target != "":
		p.moved = append(p.moved, e)
		if !e.inPlace {
			return
		}
	case e.access != hide:
		p.tree[e.Real] = e.step(e.Real)
	case !e.Missing:
		p.tree[e.Real] = Step{Kind: Hidden, Path: e.Real, At: e.at}
	}
	if e.access >= read {
		p.restrictions = append(p.restrictions, e)
	}
}

func (e entry) step(at string) Step {
	step := Step{Kind: Named, Path: at, Source: e.Real, Writable: e.access <= overlay, Create: e.Missing, At: e.at}
	if e.access == overlay {
		step.Kind = Overlay
	}
	return step
}

// addDefaults adds those of the request's defaults that the policy has not decided about.
func (p *planner) addDefaults() {
	files := p.Defaults
	all := slices.Concat(p.entries(files.Overlay, overlay), p.entries(files.Read, read), p.entries(files.Hide, hide))
	decided := maps.Clone(p.tree)
	for _, e := range all {
		over := decided.over(e.Real)
		if e.access != hide {
			p.links = append(p.links, e.Links...)
		}
		switch {
		case over.isNamed(), over.Kind == Hidden, e.Missing, e.access == read && over.Kind == System:
		case e.access == hide:
			p.tree[e.Real] = Step{Kind: Hidden, Path: e.Real, At: e.at}
		default:
			p.tree[e.Real] = e.step(e.Real)
		}
	}
}

func (p *planner) entries(paths []policy.Path, wanted access) []entry {
	var all []entry
	for _, named := range paths {
		name := p.expand(named.Name)
		r, err := resolve(p.host, name)
		e := entry{resolved: r, name: name, at: named.At, access: wanted, target: named.Target, inPlace: named.Target == ""}
		if p.expand(e.target) == r.Real && p.Root == nil {
			e.target = ""
		}
		missing := err == nil && r.Missing || errors.Is(err, syscall.ENOTDIR)
		switch {
		case missing && named.Optional, missing && wanted == read && isPattern(name) && e.target == "":
		case wanted == hide && errors.Is(err, syscall.ENOTDIR):
		case wanted == hide && errors.Is(err, iofs.ErrPermission):
			e.closed = err
			all = append(all, e)
		case err != nil:
			p.refuse(named.At, code.PathNotFound, "", "%s cannot be opened: %v", name, err)
		case missing && wanted != hide && e.target == "" && strings.Contains(name, ":/"):
			p.refuse(named.At, code.PathNotFound, "to show a path elsewhere, use --mount SRC:DST[:rw]", "%s does not exist", name)
		case missing && wanted != hide && e.target == "" && len(p.sourcesOf(name)) > 0:
			p.refuse(named.At, code.PathNotFound, "name the host's path: "+p.sourcesOf(name)[0], "%s exists only inside the sandbox", name)
		case missing && wanted <= overlay && strings.Contains(name, "*"):
			p.refuse(named.At, code.PathNotFound, "name each path: only --read and --hide take patterns", "%s does not exist", name)
		case missing && (wanted == read || wanted == overlay):
			p.refuse(named.At, code.PathNotFound, "create it, or leave it out", "%s does not exist", name)
		case reserved(r.Real) != "":
			p.refuse(named.At, code.InvalidValue, "name the files or folders that the command needs",
				"%s cannot be named: %s", name, reserved(r.Real))
		case wanted <= overlay && pathname.Within(r.Real, "/sys"):
			p.refuse(named.At, code.InvalidValue, "use --read", "%s cannot be writable: it holds the host's settings and limits", name)
		case wanted == overlay && !r.IsDir:
			p.refuse(named.At, code.InvalidValue, "name the folder that holds it", "%s cannot be an overlay: it is not a folder", name)
		default:
			all = append(all, e)
		}
	}
	return all
}

// reserved says why nothing of the host can be put at name, if that is so.
func reserved(name string) string {
	switch {
	case name == "/":
		return "the sandbox has a root folder of its own"
	case pathname.Within(name, "/proc"), name == "/dev", pathname.Within(name, "/dev/pts"):
		return "the sandbox has a fresh one"
	}
	return ""
}

// plantedLink returns the first link on r's way that lies in a writable folder.
func plantedLink(r resolved, writable map[string]bool) (link, bool) {
	for _, k := range r.Links {
		for dir := range writable {
			if pathname.Within(k.At, dir) {
				return k, true
			}
		}
	}
	return link{}, false
}

func (p *planner) refuse(at policy.Place, code, hint, format string, args ...any) {
	p.problems = append(p.problems, policy.Problem{Place: at, Code: code, Message: fmt.Sprintf(format, args...), Hint: hint})
}
