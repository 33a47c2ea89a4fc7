package changes

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
)

// Apply makes the changes on the host, all or none, except those that an earlier
// call has made. Unless all is set, it leaves out what would run code later.
// It first finishes or undoes a call that was interrupted.
func (k *Kept) Apply(all bool) (applied, leftOut []Change, err error) {
	if err := k.Incomplete(); err != nil {
		return nil, nil, err
	}
	earlier := len(k.journal.Applied)
	if err := k.resume(); err != nil {
		return nil, nil, err
	}
	var chosen []int
	done, runsCode := k.applied(), k.runsCode()
	for n, c := range k.Changes {
		switch {
		case done[n]:
		case runsCode[c.path()] && !all:
			leftOut = append(leftOut, c)
		default:
			chosen = append(chosen, n)
		}
	}
	if len(chosen) > 0 {
		if err := k.begin(chosen); err != nil {
			return nil, nil, err
		}
	}
	for _, n := range k.journal.Applied[earlier:] {
		applied = append(applied, k.Changes[n])
	}
	return applied, leftOut, nil
}

// Incomplete returns an error if the run could not keep all its changes.
func (k *Kept) Incomplete() error {
	if k.Missing == 0 {
		return nil
	}
	return fmt.Errorf("the run could not keep %d of the paths that it changed", k.Missing)
}

func (k *Kept) applied() map[int]bool {
	done := map[int]bool{}
	for _, n := range k.journal.Applied {
		done[n] = true
	}
	return done
}

func (k *Kept) begin(chosen []int) error {
	k.journal.ID, k.journal.Applying, k.journal.Unlocked = rand.Text()[:10], chosen, map[Name]uint32{}
	swaps := k.swaps()
	if err := k.refuseConflicts(swaps); err != nil {
		return err
	}
	for _, folder := range foldersOf(swaps) {
		if now, _ := host.stat(folder); now != nil && now.uid == k.uid && now.Mode&0o700 != 0o700 {
			k.journal.Unlocked[Name(folder)] = now.Mode
		}
	}
	if err := k.enter(staging); err != nil {
		return err
	}
	if err := k.stageAll(swaps); err != nil {
		return errors.Join(err, k.discard())
	}
	renamedEarlier := k.journal.Renamed
	k.journal.Renamed = true
	if err := k.enter(swapping); err != nil {
		// The journal on the disk may have the new phase all the same, so discard has to take it back.
		k.journal.Phase, k.journal.Renamed = swapping, renamedEarlier
		return errors.Join(err, k.discard())
	}
	if undone, err := swapAll(swaps); undone {
		return errors.Join(err, k.discard())
	} else if err != nil {
		return unfinished(err)
	}
	return unfinished(k.finish())
}

func (k *Kept) refuseConflicts(swaps []*swap) error {
	paths, err := k.conflicts(swaps)
	if err == nil && len(paths) == 0 && k.journal.Phase == idle {
		paths, err = k.modeConflicts()
	}
	if len(paths) > 0 {
		return Conflicts{Paths: paths, Interrupted: k.journal.Phase == swapping}
	}
	return err
}

func (k *Kept) stageAll(swaps []*swap) error {
	for folder, mode := range k.journal.Unlocked {
		if err := setFolderMode(string(folder), mode|0o700); err != nil {
			return err
		}
	}
	for _, s := range swaps {
		if err := k.stage(s); err != nil {
			return err
		}
	}
	if err := syncFolders(swaps); err != nil {
		return err
	}
	// Staging can take long, and the host may have changed meanwhile.
	return k.refuseConflicts(swaps)
}

func (k *Kept) resume() error {
	switch k.journal.Phase {
	case idle:
		return nil
	case staging:
		return k.discard()
	case swapping:
		var pending []*swap
		for _, s := range k.swaps() {
			if done, err := s.done(); err != nil {
				return unfinished(err)
			} else if !done {
				pending = append(pending, s)
			}
		}
		if err := k.refuseConflicts(pending); err != nil {
			return unfinished(err)
		}
		if _, err := swapAll(pending); err != nil {
			return unfinished(err)
		}
	}
	return unfinished(k.finish())
}

func unfinished(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; some changes are made, and the next apply makes the rest", err)
}

// done tells from the temporary names whether the swap has taken place.
func (s *swap) done() (bool, error) {
	if s.New != nil {
		staged, err := host.stat(s.staged)
		return staged == nil, err
	}
	aside, err := host.stat(s.aside)
	return aside != nil, err
}

// swapAll renames the old entries aside and the new ones into place. After an
// error it renames them back, and reports whether that succeeded.
func swapAll(swaps []*swap) (undone bool, err error) {
	var renamed [][2]string
	rename := func(from, to string) error {
		err := host.rename(from, to)
		if err == nil {
			renamed = append(renamed, [2]string{from, to})
		}
		return err
	}
	for _, s := range swaps {
		if s.Old != nil {
			if err = rename(s.path(), s.aside); errors.Is(err, os.ErrNotExist) {
				err = nil
			}
		}
		if err == nil && s.New != nil {
			err = rename(s.staged, s.path())
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		return false, syncFolders(swaps)
	}
	for _, names := range slices.Backward(renamed) {
		if undoErr := host.rename(names[1], names[0]); undoErr != nil {
			return false, errors.Join(err, undoErr)
		}
	}
	return true, err
}

func syncFolders(swaps []*swap) error {
	for _, folder := range foldersOf(swaps) {
		if err := host.sync(folder); err != nil && !errors.Is(err, os.ErrPermission) {
			return err
		}
	}
	return nil
}

// discard removes what was staged, and leaves the host as it was.
func (k *Kept) discard() error {
	// In a later phase, a staged file that is missing would count as swapped.
	if k.journal.Phase != staging {
		if err := k.enter(staging); err != nil {
			return err
		}
	}
	for _, s := range k.swaps() {
		if err := host.removeAll(s.staged); err != nil {
			return err
		}
	}
	if err := setFolderModes(k.journal.Unlocked); err != nil {
		return err
	}
	k.journal = journal{Applied: k.journal.Applied, Renamed: k.journal.Renamed}
	return k.enter(idle)
}

// finish removes the old entries once all swaps are done, and sets the folders' modes.
func (k *Kept) finish() error {
	if k.journal.Phase != finishing {
		err := k.enter(cleaning)
		for _, s := range k.swaps() {
			if err == nil {
				err = host.removeAll(s.aside)
			}
		}
		if err != nil {
			return err
		}
		if err := k.enter(finishing); err != nil {
			return err
		}
	}
	modes := map[Name]uint32{}
	maps.Copy(modes, k.journal.Unlocked)
	for _, n := range k.journal.Applying {
		if c := k.Changes[n]; c.onlyMode() {
			modes[c.Path] = c.New.Mode
		}
	}
	if err := setFolderModes(modes); err != nil {
		return err
	}
	k.journal = journal{Applied: append(k.journal.Applied, k.journal.Applying...), Renamed: true}
	return k.enter(idle)
}

// setFolderModes goes from the bottom up. So a folder that cannot be reached is
// below one that an interrupted call has closed, and already has its mode.
func setFolderModes(modes map[Name]uint32) (first error) {
	for _, folder := range slices.Backward(slices.Sorted(maps.Keys(modes))) {
		if _, err := host.stat(string(folder)); !errors.Is(err, os.ErrPermission) {
			first = cmp.Or(first, setFolderMode(string(folder), modes[folder]))
		}
	}
	return first
}
