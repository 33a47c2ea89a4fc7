// Package fs plans what a sandbox sees of the host's files. It only reads the
// host, through an [io/fs.FS]; its answer is a list of steps for others to take.
package fs

import (
	iofs "io/fs"
	"maps"
	"path"
	"slices"

	"github.com/postern/postern/policy"
)

// Kind is what a step puts at its path.
type Kind string

// The kinds of step.
const (
	System  Kind = "system"  // the host's folder, read-only, as any user sees it
	Named   Kind = "named"   // Source, with the access that the command's user has
	Scratch Kind = "scratch" // an empty writable folder that ends with the run
	Home    Kind = "home"    // the same, for the user alone
	Hidden  Kind = "hidden"  // something empty and unreadable
	Link    Kind = "link"    // a symbolic link to Source
	Overlay Kind = "overlay" // Source, with a private layer on top that takes the changes
	Pinned  Kind = "pinned"  // what is there already, as a mount, which cannot be renamed or removed
)

// Step puts one thing in place. No part of its Path but the last is a link.
type Step struct {
	Kind     Kind
	Path     string
	Source   string
	Writable bool
	// Create says that Source is a folder which has to be made first.
	Create bool
	// InRoot says that a Scratch or Home folder is no mount, but a part of the request's Root.
	InRoot bool `json:",omitempty"`
	// At is where the policy named the path.
	At policy.Place
}

func (s Step) isNamed() bool { return s.Kind == Named || s.Kind == Overlay }

// Layout is the file system of one sandbox.
type Layout struct {
	// Steps has each folder before what is inside it.
	Steps   []Step
	Home    string
	Workdir string
	// Extra has the request's, at the paths that they got.
	Extra []Step
	// Pins are the folders of a Root that must not be renamed, each before what is inside it.
	Pins []string

	tree       tree
	host, root iofs.FS
}

// Shows reports whether the host's file or folder is visible inside, at the same path.
func (l *Layout) Shows(name string) bool {
	r, err := resolve(l.host, name)
	if err != nil || r.Missing || !l.tree.shows(r.Real) {
		return false
	}
	for _, k := range r.Links {
		if !l.tree.shows(k.At) && l.tree[k.At].Kind != Link {
			return false
		}
	}
	return true
}

// HostPath returns the host's path for one inside, unless the sandbox has its own
// file there or none. It follows no link, and does not check that the file exists.
func (l *Layout) HostPath(inside string) (string, bool) { return l.tree.source(inside) }

// tree holds steps by their paths.
type tree map[string]Step

// over returns the step that decides about name: the most specific one at or
// above it. Its Kind is empty if there is none.
func (t tree) over(name string) Step {
	for ; len(name) > 1; name = path.Dir(name) {
		if step, ok := t[name]; ok {
			return step
		}
	}
	return Step{}
}

// source returns the host's path for a path inside, if that comes from the host.
func (t tree) source(inside string) (string, bool) {
	step := t.over(inside)
	for step.Kind == Pinned {
		step = t.over(path.Dir(step.Path))
	}
	if step.Kind != System && !step.isNamed() {
		return "", false
	}
	return step.Source + inside[len(step.Path):], true
}

// fromHost reports whether a path inside comes from the host.
func (t tree) fromHost(inside string) bool {
	_, ok := t.source(inside)
	return ok
}

// shows reports whether a path is the host's own, at the same place.
func (t tree) shows(name string) bool {
	source, ok := t.source(name)
	return ok && source == name
}

// sorted puts parents first, since a path sorts before all that it is a prefix of.
func (t tree) sorted() []Step {
	steps := make([]Step, 0, len(t))
	for _, name := range slices.Sorted(maps.Keys(t)) {
		steps = append(steps, t[name])
	}
	return steps
}
