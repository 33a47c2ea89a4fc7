package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// entry applies one entry of the archive.
func (u *unpacker) entry(header *tar.Header) error {
	if err := u.budget.countFile(); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := u.budget.fits(header.Size); err != nil {
		return err
	}
	name, err := cleanPath(header.Name)
	if err != nil {
		return err
	}
	dir, base := split(name)
	switch {
	case name == ".":
		return u.setRoot(header)
	case base != opaqueMarker && hasPart(name, aufsPrefix):
		return nil
	case strings.HasPrefix(base, whiteoutPrefix):
		return u.whiteout(dir, base)
	}
	if err := u.enterParent(dir); err != nil {
		return err
	}
	if u.current.path != dir {
		if err := checkSize(u.current.join(base)); err != nil {
			return err
		}
	}
	u.markAdded(base)
	return u.create(name, base, header)
}

// create makes base in the current folder. name is its clean path in the archive.
func (u *unpacker) create(name, base string, header *tar.Header) (err error) {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		err = u.makeFile(base, header)
	case tar.TypeDir:
		err = u.makeFolder(base, header)
	case tar.TypeSymlink:
		err = u.makeSymlink(base, header.Linkname)
	case tar.TypeFifo:
		err = u.makeFIFO(base, header)
	case tar.TypeLink:
		return u.makeHardLink(base, header.Linkname) // the mode and time are the target's
	case tar.TypeChar, tar.TypeBlock:
		u.devices.add(name)
		return removeAll(u.current, base)
	default:
		return fmt.Errorf("unknown type of entry %q", header.Typeflag)
	}
	if err != nil {
		return err
	}
	return u.current.setTime(base, timespec(header.ModTime))
}

// fileMode leaves out the setuid, setgid and sticky bits.
func fileMode(header *tar.Header) uint32 { return uint32(header.Mode & 0o777) }

// folderMode keeps the sticky bit, and lets the owner in. The owner stands
// for the image's root user, whom no folder's mode keeps out.
func folderMode(header *tar.Header) uint32 { return uint32(header.Mode&0o1777) | 0o700 }

func (u *unpacker) setRoot(header *tar.Header) error {
	if header.Typeflag != tar.TypeDir {
		return errors.New("the root has to be a folder")
	}
	if err := u.enter("."); err != nil {
		return err
	}
	u.current.mtime = timespec(header.ModTime)
	return unix.Fchmod(u.current.fd, folderMode(header))
}

// replace calls create, which fails with EEXIST if name is taken, and then removes what is there and calls it again.
// So nothing is written through a symbolic link, or to a file that has other names.
func (u *unpacker) replace(name string, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := removeAll(u.current, name); err != nil {
		return err
	}
	return create()
}

// makeFolder keeps a folder that is there, with what it holds.
func (u *unpacker) makeFolder(name string, header *tar.Header) error {
	dir := u.current.fd
	err := u.replace(name, func() error {
		err := unix.Mkdirat(dir, name, 0o700)
		if errors.Is(err, unix.EEXIST) && isFolder(dir, name) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return unix.Fchmodat(dir, name, folderMode(header), 0)
}

func isFolder(dir int, name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

func (u *unpacker) makeSymlink(name, target string) error {
	if target == "" {
		return errors.New("the link has no target")
	}
	return u.replace(name, func() error { return unix.Symlinkat(target, u.current.fd, name) })
}

func (u *unpacker) makeFIFO(name string, header *tar.Header) error {
	if err := u.replace(name, func() error { return unix.Mkfifoat(u.current.fd, name, 0o600) }); err != nil {
		return err
	}
	return unix.Fchmodat(u.current.fd, name, fileMode(header), 0)
}

func (u *unpacker) makeHardLink(name, target string) error {
	err := u.link(name, target)
	if missing(err) {
		err = errors.New("the image has no such file")
	}
	if err != nil {
		return fmt.Errorf("hard link to %s: %w", quote(target), err)
	}
	return nil
}

// link follows the links in target's folders. If target itself is a symbolic link, name becomes one too.
func (u *unpacker) link(name, target string) error {
	target, err := cleanPath(target)
	if err != nil {
		return err
	}
	dir, base := split(target)
	if dir, err = u.resolve(dir); err != nil {
		return err
	}
	from, err := openBelow(u.root.fd, dir)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	if isFolder(from, base) {
		return errors.New("it is a folder")
	}
	err = u.replace(name, func() error {
		err := unix.Linkat(from, base, u.current.fd, name, 0)
		if errors.Is(err, unix.EEXIST) && dir == u.current.path && base == name {
			return nil // tar writes a link to itself for a file that it is given twice
		}
		return err
	})
	if missing(err) && u.devices.has(target) {
		return removeAll(u.current, name)
	}
	return err
}
