package changes

import (
	"fmt"
	"path"
	"slices"
)

// Conflicts is the error for paths that the host has changed since the run began.
type Conflicts struct {
	Paths []string
	// Interrupted says that an earlier apply was interrupted, and has made some of the changes.
	Interrupted bool
}

func (c Conflicts) Error() string {
	return fmt.Sprintf("%s has changed on the host since the run began", c.Paths[0])
}

// conflicts checks the swaps against the host as it is now.
func (k *Kept) conflicts(swaps []*swap) (paths []string, _ error) {
	for _, r := range k.Overlays {
		if now, err := host.stat(string(r.Path)); err != nil {
			return nil, err
		} else if !now.is(Folder) || now.Inode != r.Inode {
			return []string{string(r.Path)}, nil
		}
	}
	for _, folder := range foldersOf(swaps) {
		if now, err := host.stat(folder); err != nil {
			return nil, err
		} else if !now.is(Folder) {
			paths = append(paths, folder)
		}
	}
	for _, s := range swaps {
		all := append([]Change{s.Change}, s.below...)
		listed := map[string]bool{}
		for _, c := range all {
			listed[c.path()] = true
		}
		for _, c := range all {
			found, err := k.conflictsAt(c, listed)
			if err != nil {
				return nil, err
			}
			paths = append(paths, found...)
		}
	}
	return paths, nil
}

// conflictsAt returns c's path if it has changed, or else what a folder to be deleted has gained.
func (k *Kept) conflictsAt(c Change, listed map[string]bool) ([]string, error) {
	now, err := host.stat(c.path())
	switch {
	case err != nil:
		return nil, err
	case now == nil && (c.New == nil || k.journal.Phase == swapping):
		// Both sides deleted it, or the user has moved it away to let an interrupted apply finish.
		return nil, nil
	case c.Conflict || !k.unchanged(c.Old, now):
		return []string{c.path()}, nil
	case !now.is(Folder):
		return nil, nil
	}
	names, err := host.names(c.path())
	for n, name := range names {
		names[n] = path.Join(c.path(), name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return listed[name] }), err
}

func (k *Kept) unchanged(then, now *Old) bool {
	switch {
	case then == nil || now == nil:
		return then == now
	case then.Kind != now.Kind || then.Inode != now.Inode || then.Mode != now.Mode:
		return false
	}
	return then.Kind == Folder ||
		then.Size == now.Size && then.Mtime == now.Mtime && (then.Ctime == now.Ctime || k.journal.Renamed)
}

// modeConflicts checks the folders that are to get another mode.
func (k *Kept) modeConflicts() (paths []string, _ error) {
	for _, n := range k.journal.Applying {
		c := k.Changes[n]
		if !c.onlyMode() {
			continue
		}
		now, err := host.stat(c.path())
		switch {
		case err != nil:
			return nil, err
		case c.Conflict || !k.unchanged(c.Old, now):
			paths = append(paths, c.path())
		case k.uid != 0 && now.uid != k.uid:
			return nil, fmt.Errorf("only the owner of %s can change its mode", c.Path)
		}
	}
	return paths, nil
}
