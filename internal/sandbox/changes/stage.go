package changes

import (
	"cmp"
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
		k.setOwner(stagedPath(c), c)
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

// setOwner gives a new file the owner of the one that it replaces. What root adds
// gets the owner of its folder. Where the kernel refuses, the file stays the caller's.
func (k *Kept) setOwner(name string, c Change) {
	like, _ := host.stat(c.path())
	if like == nil && k.uid == 0 {
		like, _ = host.stat(path.Dir(name))
	}
	if like == nil {
		return
	}
	if k.uid != 0 {
		like.uid = -1
	}
	_ = host.at("chown", name, func(dir int, base string) error {
		return unix.Fchownat(dir, base, like.uid, like.gid, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// setFolderMode leaves the setgid bit as it is, which a folder inherits from the one above.
func setFolderMode(name string, mode uint32) error {
	now, err := host.stat(name)
	if !now.is(Folder) {
		return err
	}
	return host.chmod(name, mode&modeBits|now.Mode&unix.S_ISGID)
}
