package layer

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// whiteout removes what the marker in dir hides. Wherever the marker stands
// in its layer, it hides only what lower layers made.
func (u *unpacker) whiteout(dir, marker string) error {
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	if name == "" || name == "." || name == ".." {
		return errors.New("the whiteout names no file")
	}
	dir, err := u.resolve(dir)
	if err != nil {
		return err
	}
	if err := u.enter(dir); missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if marker == opaqueMarker {
		return u.clearLower(u.current, ".")
	}
	return u.removeLower(u.current, name)
}

// markAdded records that this layer has made name in the current folder.
func (u *unpacker) markAdded(name string) {
	if !u.first {
		u.added.add(u.current.join(name))
	}
}

// removeLower removes what lower layers put at name and below it.
// A folder stays if this layer has an entry for it, or for something in it.
func (u *unpacker) removeLower(parent *folder, name string) error {
	if u.first {
		return nil
	}
	added := u.added.has(parent.join(name))
	if !added {
		if gone, err := unlink(parent, name); gone || err != nil {
			return err
		}
	}
	err := u.clearLower(parent, name)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOENT) {
		return nil // this layer's file or link
	} else if err != nil || added {
		return err
	}
	if err := unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

// clearLower removes what lower layers put in a folder. It reads each
// folder once in a layer, so that many markers do not take quadratic time.
func (u *unpacker) clearLower(parent *folder, name string) error {
	if u.first {
		return nil
	}
	dir, err := parent.open(name)
	if err != nil {
		return err
	}
	if !u.cleared.has(dir.path) {
		u.cleared.add(dir.path)
		err = forEach(dir, u.removeLower)
	}
	return cmp.Or(err, dir.close())
}

// removeAll removes name and all below it, whichever layer made it.
func removeAll(parent *folder, name string) error {
	if gone, err := unlink(parent, name); gone || err != nil {
		return err
	}
	dir, err := parent.open(name)
	if err != nil {
		return err
	}
	defer unix.Close(dir.fd)
	if err := forEach(dir, removeAll); err != nil {
		return err
	}
	return unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR)
}

// unlink removes name unless it is a folder, and reports whether nothing is there now.
func unlink(parent *folder, name string) (gone bool, err error) {
	err = unix.Unlinkat(parent.fd, name, 0)
	if err == nil || errors.Is(err, unix.ENOENT) {
		return true, nil
	} else if errors.Is(err, unix.EISDIR) {
		return false, nil
	}
	return false, err
}

func forEach(dir *folder, visit func(dir *folder, name string) error) error {
	for {
		names, err := dir.names()
		if len(names) == 0 {
			return err
		}
		for _, name := range names {
			if err := visit(dir, name); err != nil {
				return err
			}
		}
	}
}
