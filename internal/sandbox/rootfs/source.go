// Package rootfs carries out a layout from package fs with the kernel's mount
// calls. The layout's paths have no links in them, and nothing here follows
// one, so a link that appears after planning fails the run.
package rootfs

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// OpenExact opens a path of the host, none of whose parts may be a link.
func OpenExact(name string, flags int, mode uint32) (*os.File, error) {
	fd, err := openAt(unix.AT_FDCWD, name, flags, mode)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	for {
		fd, err := unix.Openat2(dir, name, &unix.OpenHow{
			Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS,
		})
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// MakeFolder creates a folder of the host with its parents. It returns the
// ones that were missing, open, so that the caller can chown them.
func MakeFolder(name string) (made []*os.File, err error) {
	dir, err := openFolder(unix.AT_FDCWD, "/")
	if err != nil {
		return nil, err
	}
	dir, err = descend(dir, name, 0o777, func(fd int) error {
		kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			made = append(made, os.NewFile(uintptr(kept), name))
		}
		return err
	})
	if err == nil {
		unix.Close(dir)
	}
	return made, err
}

func openFolder(dir int, name string) (int, error) {
	return openAt(dir, name, unix.O_PATH|unix.O_DIRECTORY, 0)
}

// descend walks from dir, which it closes, down to the folder name. It creates
// what is missing and calls created for each new folder.
func descend(dir int, name string, mode uint32, created func(fd int) error) (int, error) {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		next, err := openFolder(dir, part)
		if errors.Is(err, unix.ENOENT) {
			mkdirErr := unix.Mkdirat(dir, part, mode)
			if next, err = openFolder(dir, part); err != nil && mkdirErr != nil {
				err = mkdirErr
			} else if err == nil && mkdirErr == nil {
				if err = created(next); err != nil {
					unix.Close(next)
				}
			}
		}
		unix.Close(dir)
		if err != nil {
			return -1, err
		}
		dir = next
	}
	return dir, nil
}

// Clone returns a detached copy of the mounts at a System, Named or Overlay step's
// source, with the step's restrictions on every one of them.
func Clone(step fs.Step) (*os.File, error) {
	source, err := OpenExact(step.Source, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	restrict := uint64(unix.MOUNT_ATTR_NOSUID)
	if !strings.HasPrefix(step.Source, "/dev/") {
		restrict |= unix.MOUNT_ATTR_NODEV
	}
	if !step.Writable || step.Kind == fs.Overlay {
		restrict |= unix.MOUNT_ATTR_RDONLY
	}
	return cloneAt(int(source.Fd()), "", restrict)
}

// cloneAt gives its copy private propagation. Otherwise a mount on top of a copy
// of a shared mount would propagate back to the host.
func cloneAt(dir int, name string, restrict uint64) (*os.File, error) {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	fd, err := unix.OpenTree(dir, name, whole|unix.AT_SYMLINK_NOFOLLOW|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("copy the mount: %w", err)
	}
	if err := unix.MountSetattr(fd, "", whole, &unix.MountAttr{Attr_set: restrict, Propagation: unix.MS_PRIVATE}); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("restrict the mount: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Remap makes an idmapped mount: it makes the files of a detached tree appear to belong to the ids that
// their owners have in the user namespace.
func Remap(tree, userns *os.File) error {
	return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())})
}
