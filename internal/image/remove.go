package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

// Entry describes one name in the cache. Its JSON is what `postern image` prints.
type Entry struct {
	// Name is the reference that was pulled, and Image is the same as NAME@DIGEST.
	Name   string `json:"name"`
	Image  string `json:"image"`
	Digest string `json:"digest"`
	// UID is the user who pulled it.
	UID int `json:"uid"`
	// Bytes is the size of the layers, uncompressed. Names for one digest share those.
	Bytes  int64     `json:"bytes"`
	Pulled time.Time `json:"pulled"`
	Used   time.Time `json:"used"`
	// InUse says that a live run, or a pull, has this digest.
	InUse bool `json:"inUse"`

	record name
}

func (n name) entry(bytes int64, used time.Time) Entry {
	return Entry{
		Name: n.Reference, Image: n.pinned().Reference, Digest: n.Digest, UID: n.UID, Bytes: bytes, Pulled: n.Pulled, Used: used.UTC(), record: n,
	}
}

// List returns the caller's images by name. Root, without sudo, gets those of all users.
func (c Cache) List() ([]Entry, error) {
	return c.withEntries(func(_ *folder, all []Entry) ([]Entry, error) { return all, nil })
}

// Remove removes a name, or all the names that NAME@DIGEST stands for, and returns them.
// An image's files go with its last name.
func (c Cache) Remove(ref reference.Reference) ([]Entry, error) {
	removed, err := c.withEntries(func(f *folder, all []Entry) ([]Entry, error) {
		chosen := slices.DeleteFunc(all, func(e Entry) bool { return e.Name != ref.String() && e.Image != ref.String() })
		removed, err := f.removeEntries(chosen)
		if err == nil && len(removed) < len(chosen) {
			err = policy.Problem{
				Code: code.InUse, Message: fmt.Sprintf("a live run uses the image %s", ref), Hint: "`postern ps` lists the runs",
			}
		}
		return removed, err
	})
	if err == nil && len(removed) == 0 {
		problem := notCached(ref)
		problem.Hint = "`postern image list` shows what is"
		return nil, problem
	}
	return removed, err
}

// Prune removes those in List that no live run uses, and that none has started with for that
// long, and returns them. It also removes what killed pulls have left.
func (c Cache) Prune(unusedFor time.Duration) ([]Entry, error) {
	return c.withEntries(func(f *folder, all []Entry) ([]Entry, error) {
		recent := func(e Entry) bool { return unusedFor > 0 && time.Since(e.Used) < unusedFor }
		removed, err := f.removeEntries(slices.DeleteFunc(all, recent))
		return removed, errors.Join(err, f.removeNameless(), f.sweep(), f.sweepNames())
	})
}

// withEntries gives work the entries of List. It does not create the cache, and its list is never nil.
func (c Cache) withEntries(work func(*folder, []Entry) ([]Entry, error)) ([]Entry, error) {
	f, err := c.open(false)
	if errors.Is(err, fs.ErrNotExist) {
		return []Entry{}, nil
	} else if err != nil {
		return nil, c.explain(err)
	}
	defer f.release()
	all, err := f.entries(c.Caller.UID)
	if err == nil {
		all, err = work(f, all)
	}
	return append([]Entry{}, all...), c.explain(err)
}

func (f *folder) entries(uid int) (all []Entry, _ error) {
	names, err := f.names()
	for _, n := range names {
		if n.UID != uid && uid != 0 {
			continue
		}
		var d details
		info, err := f.Lstat(n.file())
		if err = cmp.Or(err, f.readJSON("images/"+n.id()+"/image.json", &d)); isAbsent(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		e := n.entry(d.Bytes, info.ModTime())
		if e.InUse, err = f.isLocked(using(n.id())); err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID)) })
	return all, err
}

// removeEntries leaves those that are in use.
func (f *folder) removeEntries(chosen []Entry) (removed []Entry, _ error) {
	for _, e := range chosen {
		done, err := f.remove(e.record.id(), e.record.key())
		if err != nil {
			return removed, err
		} else if done {
			e.InUse = false
			removed = append(removed, e)
		}
	}
	return removed, nil
}

func (f *folder) removeNameless() error {
	ids, err := f.list("images")
	for _, id := range ids {
		_, failure := f.remove(id, "")
		err = cmp.Or(err, failure)
	}
	return err
}

// remove deletes the name with this key, if there is one, and then the image if it has
// no other. It returns false, and changes nothing, if the image is in use.
func (f *folder) remove(id, key string) (bool, error) {
	if got, err := f.tryLock(using(id), exclusive); !got {
		return false, err
	}
	defer f.unlock(using(id))
	// Nobody gives this image a name meanwhile, as that takes the same lock.
	names, err := f.names()
	if err != nil {
		return false, err
	}
	named := false
	for _, n := range names {
		if n.id() == id && n.key() == key {
			err = f.Remove(n.file())
		} else if n.id() == id {
			named = true
		}
	}
	if named || err != nil {
		return true, err
	}
	if got, err := f.tryLock(working(id), exclusive); !got {
		return true, err // The next prune takes the files.
	}
	defer f.unlock(working(id))
	if err := cmp.Or(f.MkdirAll("work", 0o700), f.RemoveAll("work/"+id)); err != nil {
		return true, err
	}
	if err := f.move("images/"+id, "work/"+id); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	return true, f.RemoveAll("work/" + id)
}

// sweep deletes what killed pulls and removals have left.
func (f *folder) sweep() error {
	ids, err := f.list("work")
	for _, id := range ids {
		got, failure := f.tryLock(working(id), exclusive)
		if got {
			failure = f.RemoveAll("work/" + id)
			f.unlock(working(id))
		}
		err = cmp.Or(err, failure)
	}
	return err
}

// sweepNames deletes the records that are unfinished or damaged, or whose image is gone.
func (f *folder) sweepNames() error {
	files, err := f.list("names")
	for _, file := range files {
		key := strings.TrimSuffix(file, unfinished)
		got, failure := f.tryLock(naming(key), exclusive)
		if got {
			var n name
			if n, failure = f.readName(file); failure == nil {
				_, failure = f.load(n)
			}
			if isAbsent(failure) {
				failure = f.RemoveAll("names/" + file)
			}
			f.unlock(naming(key))
		}
		err = cmp.Or(err, failure)
	}
	return err
}
