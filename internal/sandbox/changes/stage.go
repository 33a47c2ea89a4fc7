package changes

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// stage builds a swap's new entry under its temporary name.
func (k *Kept) stage(s *swap) error {
	all := slices.DeleteFunc(append([]Change{s.Change}, s.below...), func(c Change) bool { return c.New == nil })
	stagedPath := func(c Change) string { return s.staged + strings.TrimPrefix(c.path(), s.path()) }
	for _, c := range all {
		if err := k.make(stagedPath(c), c); err != nil {
			return err
		}
		if err := k.setOwner(stagedPath(c), c); err != nil {
			return err
		}
	}
	// A folder's mode may forbid writing in it, so it is set after those of its entries.
	for _, c := range slices.Backward(all) {
		var err error
		switch c.New.Kind {
		case Folder:
			err = cmp.Or(host.sync(stagedPath(c)), setFolderMode(stagedPath(c), c.New.Mode))
		case File, FIFO:
			err = host.chmod(stagedPath(c), c.New.Mode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *Kept) make(name string, c Change) error {
	if c.New.Kind == File {
		file, err := host.create(name)
		if err != nil {
			return err
		}
		return cmp.Or(k.copyContent(file, c), file.Sync(), file.Close())
	}
	return host.at("create", name, func(dir int, base string) error {
		switch c.New.Kind {
		case Folder:
			return unix.Mkdirat(dir, base, 0o700)
		case Link:
			return unix.Symlinkat(string(c.New.Target), dir, base)
		}
		return unix.Mkfifoat(dir, base, 0o600)
	})
}

// LostOwner is a path that did not get the owner or the group that it should have.
type LostOwner struct {
	Path     Name
	UID, GID int
}

// LostOwners returns those of the last Apply.
func (k *Kept) LostOwners() []LostOwner { return k.lostOwners }

// setOwner gives a new file the owner of the one that it replaces. What root adds gets the owner of its folder.
// A refusal is only noted: the caller may replace the file, and any editor that renames would take it over too.
func (k *Kept) setOwner(name string, c Change) error {
	like, err := host.stat(c.path())
	if like == nil && err == nil && k.uid == 0 {
		like, err = host.stat(path.Dir(name))
	}
	if like == nil {
		return err
	}
	uid := like.uid
	if k.uid != 0 {
		uid = -1 // The group can be kept even where the owner cannot.
	}
	err = host.at("chown", name, func(dir int, base string) error {
		return unix.Fchownat(dir, base, uid, like.gid, unix.AT_SYMLINK_NOFOLLOW)
	})
	// EINVAL is for an id that this user namespace lacks, and ErrUnsupported for a file system without owners.
	if err != nil && !errors.Is(err, os.ErrPermission) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	now, err := host.stat(name)
	if now != nil && (now.uid != like.uid || now.gid != like.gid) {
		k.lostOwners = append(k.lostOwners, LostOwner{c.Path, like.uid, like.gid})
	}
	return err
}

// setFolderMode leaves the setgid bit as it is, which a folder inherits from the one above.
func setFolderMode(name string, mode uint32) error {
	now, err := host.stat(name)
	if !now.is(Folder) {
		return err
	}
	return host.chmod(name, mode&modeBits|now.Mode&unix.S_ISGID)
}
