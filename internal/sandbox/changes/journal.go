package changes

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// phase is how far an apply has got. It is recorded before that phase's work begins.
type phase string

const (
	idle      phase = ""
	staging   phase = "staging"   // new files are written under temporary names; the next apply removes them
	swapping  phase = "swapping"  // they are renamed into place; from here on the next apply finishes the work
	cleaning  phase = "cleaning"  // the old files are removed
	finishing phase = "finishing" // folders get their modes
)

// journal lets an apply go on after a crash.
type journal struct {
	Phase phase `json:"phase,omitempty"`
	// ID is in the names of the temporary files.
	ID string `json:"id,omitempty"`
	// Applied and Applying are indexes of the changes, in the order of their paths.
	Applied  []int `json:"applied,omitempty"`
	Applying []int `json:"applying,omitempty"`
	// Unlocked are read-only folders that are writable during the apply, with their modes before it.
	Unlocked map[Name]uint32 `json:"unlocked,omitempty"`
	// Renamed says that an apply has renamed files of the host, which changes their ctime.
	Renamed bool `json:"renamed,omitempty"`
}

func (j journal) check(x index) error {
	valid := slices.Contains([]phase{idle, staging, swapping, cleaning, finishing}, j.Phase) &&
		len(j.ID) <= 32 && !strings.ContainsAny(j.ID, "/\x00") && slices.IsSorted(j.Applying) &&
		!slices.ContainsFunc(slices.Concat(j.Applied, j.Applying), func(n int) bool { return n < 0 || n >= len(x.Changes) })
	for name := range j.Unlocked {
		valid = valid && x.covers(string(name))
	}
	if !valid {
		return errors.New("its " + journalFile + " is damaged")
	}
	return nil
}

func (k *Kept) enter(next phase) error {
	j := k.journal
	j.Phase = next
	dir := treeOf(k.dir)
	if err := writeJSON(dir, journalFile, j, dir.create); err != nil {
		return err
	}
	k.journal = j
	return nil
}

// swap replaces one entry of a folder that stays. Each side is a file, a whole folder or nothing.
type swap struct {
	Change
	// below are the changes inside the entry, each folder before what is in it.
	below []Change
	// staged has the new entry until the swap, and aside has the old one after it.
	staged, aside string
}

// swaps groups the changes that are being applied by the topmost path that is replaced.
func (k *Kept) swaps() []*swap {
	var all []*swap
	holding := map[string]*swap{}
	for _, n := range k.journal.Applying {
		c := k.Changes[n]
		if c.onlyMode() {
			continue
		}
		s := holding[path.Dir(c.path())]
		if s != nil {
			s.below = append(s.below, c)
		} else {
			temporary := path.Join(path.Dir(c.path()), fmt.Sprintf(".postern-%s-%d", k.journal.ID, n))
			s = &swap{Change: c, staged: temporary + ".new", aside: temporary + ".old"}
			all = append(all, s)
		}
		holding[c.path()] = s
	}
	return all
}

// foldersOf returns the folders that the swaps take place in.
func foldersOf(swaps []*swap) []string {
	var folders []string
	for _, s := range swaps {
		folders = append(folders, path.Dir(s.path()))
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}
