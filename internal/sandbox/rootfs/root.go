package rootfs

// This file mounts the root, and has what differs if that is an overlay of a folder of the host.

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sys/descriptor"
)

// rootPart is the name, in the scratch space, of the folder for the root's layers.
const rootPart = "root"

// emptyRootPart is the name of the root's own folder, if it has no layers.
const emptyRootPart = "0"

// cloneLower returns the lower layer, or nil if the root has none.
func (b *builder) cloneLower() (*os.File, error) {
	if fd, ok := b.Trees["/"]; ok {
		return os.NewFile(uintptr(fd), b.Lower), nil
	} else if b.Lower == "" {
		return nil, nil
	}
	return Clone(fs.Step{Kind: fs.Overlay, Source: b.Lower})
}

// mountRoot covers the scratch space with an overlay of lower, or if that is nil with an empty folder.
func (b *builder) mountRoot(lower *os.File) (err error) {
	var root *os.File
	if lower == nil {
		root, err = b.newFolder(emptyRootPart, 0o755, false)
	} else {
		root, err = b.overlay(rootPart, lower)
	}
	if err != nil {
		return err
	}
	if b.root, err = unix.FcntlInt(root.Fd(), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return err
	}
	if err := attach(root, b.tmpfs); err != nil {
		return err
	}
	if lower == nil {
		return b.mountDevOnItself()
	}
	return b.coverKernelFolders()
}

// mountDevOnItself makes /dev a mount of its own, as it is in a root with layers.
func (b *builder) mountDevOnItself() error {
	if err := b.ensureFolder("/dev", 0o755); err != nil {
		return err
	}
	point, err := b.open("/dev")
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return bindOnItself(point, 0)
}

// coverKernelFolders puts empty folders in the place of the root's /dev and /sys.
func (b *builder) coverKernelFolders() error {
	for _, name := range []string{"/dev", "/sys"} {
		if err := b.ensureFolder(name, 0o755); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		folder, err := b.newFolder(b.newName(), 0o755, false)
		if err == nil {
			err = b.mount(folder, name)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if name == "/sys" {
			b.hidden = append(b.hidden, folder)
		}
	}
	return nil
}

// rootFolder carries out a step that is InRoot.
func (b *builder) rootFolder(step fs.Step) error {
	switch {
	case step.Kind == fs.Home:
		return b.ensureFolder(step.Path, 0o700)
	case path.Base(step.Path) == "tmp":
		return b.ensureFolder(step.Path, 0o1777)
	}
	return b.ensureFolder(step.Path, 0o755)
}

// ensureFolder makes a folder of the command's, unless there is one. It replaces anything else.
func (b *builder) ensureFolder(name string, mode uint32) error {
	if fd, err := openFolder(b.root, name[1:]); err == nil {
		return unix.Close(fd)
	}
	return b.inParent(name, func(dir int, base string) error {
		if err := remove(dir, base); err != nil {
			return err
		}
		if err := unix.Mkdirat(dir, base, mode); err != nil {
			return err
		}
		return unix.Fchownat(dir, base, b.UID, b.GID, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// remove removes whatever is there, and follows no link.
func remove(dir int, base string) error {
	switch err := unix.Unlinkat(dir, base, 0); {
	case errors.Is(err, unix.EISDIR):
		return os.RemoveAll(descriptor.Path(dir) + "/" + base)
	case errors.Is(err, unix.ENOENT):
		return nil
	default:
		return err
	}
}

// pinRootFolders makes mount points of the folders, as pinOutOfSight does, on one second copy of the root.
func (b *builder) pinRootFolders() error {
	if len(b.Pins) == 0 {
		return nil
	}
	second, err := cloneAt(b.tmpfs, rootPart+"/merged", unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return err
	}
	defer second.Close()
	if err := b.mount(second, "/dev/pts/"+b.newName()); err != nil {
		return err
	}
	for _, name := range b.Pins {
		point, err := openFolder(int(second.Fd()), name[1:])
		if err == nil {
			err = bindOnItself(point, 0)
			unix.Close(point)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
