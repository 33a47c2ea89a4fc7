package changes

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
)

// tree is a folder's descriptor. Its methods take paths that start there, and
// fail if any part but the last is a link. None follows the last part either.
type tree int

// host is the tree for absolute paths.
const host tree = unix.AT_FDCWD

func treeOf(folder *os.File) tree { return tree(folder.Fd()) }

func (t tree) open(name string, flags int, mode uint32) (*os.File, error) {
	how := unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS,
	}
	for {
		fd, err := unix.Openat2(int(t), name, &how)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

// read opens a regular file. It does not wait if a FIFO has taken its place.
func (t tree) read(name string) (*os.File, error) {
	file, err := t.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file", name))
	}
	return file, nil
}

func (t tree) create(name string) (*os.File, error) {
	return t.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
}

// at makes a system call that takes a folder and a name in it.
func (t tree) at(op, name string, call func(dir int, base string) error) error {
	dir, err := t.open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := call(int(dir.Fd()), path.Base(name)); err != nil {
		return &os.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// stat returns nil if there is nothing at name, or if a link or a file is in the way.
func (t tree) stat(name string) (*Old, error) {
	file, err := t.open(name, unix.O_PATH, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var s unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &s); err != nil {
		return nil, &os.PathError{Op: "stat", Path: name, Err: err}
	}
	return &Old{
		Kind: kindOf(s.Mode), Mode: s.Mode & 0o7777, Inode: s.Ino, Size: s.Size, Mtime: s.Mtim.Nano(), Ctime: s.Ctim.Nano(),
		uid: int(s.Uid), gid: int(s.Gid),
	}, nil
}

func kindOf(mode uint32) Kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return File
	case unix.S_IFDIR:
		return Folder
	case unix.S_IFLNK:
		return Link
	case unix.S_IFIFO:
		return FIFO
	}
	return Other
}

// names lists a folder in order.
func (t tree) names(name string) ([]string, error) {
	dir, err := t.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (t tree) readlink(name string) (target string, err error) {
	err = t.at("readlink", name, func(dir int, base string) error {
		target, err = descriptor.ReadLink(dir, base)
		return err
	})
	return target, err
}

// viaProc calls a function that takes only a path, with one that leads to exactly this file.
func (t tree) viaProc(op, name string, call func(proc string) error) error {
	file, err := t.open(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := call(descriptor.Path(file.Fd())); err != nil {
		return &os.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

func (t tree) chmod(name string, mode uint32) error {
	return t.viaProc("chmod", name, func(proc string) error { return unix.Chmod(proc, mode) })
}

// rename gives a file another name in the same folder, which must be free.
func (t tree) rename(from, to string) error {
	return t.at("rename", from, func(dir int, base string) error {
		err := unix.Renameat2(dir, base, dir, path.Base(to), unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) { // NFS does not have the flag
			return unix.Renameat(dir, base, dir, path.Base(to))
		}
		return err
	})
}

// removeAll removes a file or a folder, even a read-only one. It succeeds if there is none.
func (t tree) removeAll(name string) error {
	found, err := t.stat(name)
	if found == nil {
		return err
	}
	flags := 0
	if found.Kind == Folder {
		flags = unix.AT_REMOVEDIR
		_ = t.chmod(name, 0o700) // another user's folder may be open to us as it is
		names, err := t.names(name)
		for _, child := range names {
			err = cmp.Or(err, t.removeAll(path.Join(name, child)))
		}
		if err != nil {
			return err
		}
	}
	return t.at("remove", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
}

// sync writes a folder's entries to the disk.
func (t tree) sync(name string) error {
	dir, err := t.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
