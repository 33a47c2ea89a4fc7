package fs

import (
	"errors"
	"fmt"
	iofs "io/fs"
	"slices"
	"syscall"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// access is what a policy asks for a path, from the widest to the narrowest.
type access int

const (
	write access = iota
	read
	hide
)

// entry is a path from the policy, resolved.
type entry struct {
	resolved
	name   string
	at     policy.Place
	access access
	// closed is the permission error that stopped the resolution of a hidden path at real.
	closed error
}

// addNamed adds the policy's paths. One that passes through a link which a
// command could have made is added only if the others already cover its target.
func (p *planner) addNamed() {
	writes := p.entries(p.Filesystem.Write, write)
	// In this order, the narrowest wins when a path is named twice.
	all := slices.Concat(writes, p.entries(p.Filesystem.Read, read), p.entries(p.Filesystem.Hide, hide))
	writable := map[string]bool{}
	for _, e := range writes {
		writable[e.real] = true
	}
	var unverified []entry
	for _, e := range all {
		if e.access != write {
			p.held = append(p.held, e.links...)
		}
		if e.access != hide {
			p.links = append(p.links, e.links...)
		}
		if _, planted := plantedLink(e.resolved, writable); planted || e.closed != nil {
			unverified = append(unverified, e)
		} else {
			p.add(e)
		}
	}
	for _, e := range unverified {
		over := p.tree.over(e.real)
		switch {
		case e.access == hide && !p.tree.shows(e.real):
		case e.closed != nil:
			// The command may be able to chmod the folder that denied access.
			p.refuse(e.at, code.PathNotFound, "hide "+e.real+" instead", "%s cannot be reached to hide it: %v", e.name, e.closed)
		case over.Kind == Named && (over.Writable || e.access != write):
			p.add(e)
		default:
			k, _ := plantedLink(e.resolved, writable)
			p.refuse(e.at, code.InvalidValue, "if that is intended, name "+e.real+" itself",
				"%s leads to %s through the link %s, which an earlier command could have made", e.name, e.real, k.at)
		}
	}
}

func (p *planner) add(e entry) {
	if e.access != hide {
		p.tree[e.real] = Step{Kind: Named, Path: e.real, Source: e.real, Writable: e.access == write, Create: e.missing, At: e.at}
	} else if !e.missing {
		p.tree[e.real] = Step{Kind: Hidden, Path: e.real, At: e.at}
	}
}

func (p *planner) entries(paths []policy.Path, wanted access) []entry {
	var all []entry
	for _, named := range paths {
		name := p.expand(named.Name)
		r, err := resolve(p.host, name)
		switch {
		case wanted == hide && errors.Is(err, syscall.ENOTDIR):
		case wanted == hide && errors.Is(err, iofs.ErrPermission):
			all = append(all, entry{r, name, named.At, wanted, err})
		case err != nil:
			p.refuse(named.At, code.PathNotFound, "", "%s cannot be opened: %v", name, err)
		case r.missing && wanted == read:
			p.refuse(named.At, code.PathNotFound, "create it, or leave it out", "%s does not exist", name)
		case reserved(r.real) != "":
			p.refuse(named.At, code.InvalidValue, "name the files or folders that the command needs",
				"%s cannot be named: %s", name, reserved(r.real))
		case wanted == write && within(r.real, "/sys"):
			p.refuse(named.At, code.InvalidValue, "use --read", "%s cannot be writable: it holds the host's settings and limits", name)
		default:
			all = append(all, entry{r, name, named.At, wanted, nil})
		}
	}
	return all
}

// reserved says why nothing of the host can be put at name, if that is so.
func reserved(name string) string {
	switch {
	case name == "/":
		return "the sandbox has a root folder of its own"
	case within(name, "/proc"), name == "/dev", within(name, "/dev/pts"):
		return "the sandbox has a fresh one"
	}
	return ""
}

// plantedLink returns the first link on r's way that lies in a writable folder.
func plantedLink(r resolved, writable map[string]bool) (link, bool) {
	for _, k := range r.links {
		for dir := range writable {
			if within(k.at, dir) {
				return k, true
			}
		}
	}
	return link{}, false
}

func (p *planner) refuse(at policy.Place, code, hint, format string, args ...any) {
	p.problems = append(p.problems, policy.Problem{Place: at, Code: code, Message: fmt.Sprintf(format, args...), Hint: hint})
}
