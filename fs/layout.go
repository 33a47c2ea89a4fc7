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
	// At is where the policy named the path.
	At policy.Place
}

// Layout is the file system of one sandbox.
type Layout struct {
	// Steps has each folder before what is inside it.
	Steps   []Step
	Home    string
	Workdir string

	tree tree
	host iofs.FS
}

// Shows reports whether the host's file or folder is visible inside, at the same path.
func (l *Layout) Shows(name string) bool {
	r, err := resolve(l.host, name)
	if err != nil || r.missing || !l.tree.shows(r.real) {
		return false
	}
	for _, k := range r.links {
		if !l.tree.shows(k.at) && l.tree[k.at].Kind != Link {
			return false
		}
	}
	return true
}

// tree holds steps by their paths.
type tree map[string]Step

// over returns the step that decides about name: the most specific one at or
// above it. Its Kind is empty if there is none.
func (t tree) over(name string) Step {
	for ; name != "/"; name = path.Dir(name) {
		if step, ok := t[name]; ok {
			return step
		}
	}
	return Step{}
}

func (t tree) shows(name string) bool {
	step := t.over(name)
	return step.Kind == System || step.Kind == Pinned || step.Kind == Named && step.Source == step.Path
}

// sorted puts parents first, since a path sorts before all that it is a prefix of.
func (t tree) sorted() []Step {
	steps := make([]Step, 0, len(t))
	for _, name := range slices.Sorted(maps.Keys(t)) {
		steps = append(steps, t[name])
	}
	return steps
}
