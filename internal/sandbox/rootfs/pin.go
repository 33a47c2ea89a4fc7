package rootfs

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// pin makes a path a mount point, which cannot be renamed or removed.
func (b *builder) pin(step fs.Step) error {
	if step.Writable && !b.NestedNamespaces {
		return b.pinOutOfSight(step.Path)
	}
	point, err := b.open(step.Path)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	var restrict uint64
	if !step.Writable {
		restrict = unix.MOUNT_ATTR_RDONLY
	}
	return bindOnItself(point, restrict)
}

// pinOutOfSight leaves the folder in one mount with its parent, so that files
// can be renamed between the two. The kernel refuses to rename a folder that is
// a mount point anywhere in the namespace, so the mount goes on a second copy of
// the parent. That copy is in /dev/pts, which the stage then covers.
func (b *builder) pinOutOfSight(name string) error {
	parent, err := b.open(path.Dir(name))
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	var second *os.File
	if second, err = cloneAt(parent, "", unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	defer second.Close()
	if err := b.mountOutOfSight(second); err != nil {
		return err
	}
	point, err := openFolder(int(second.Fd()), path.Base(name))
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return bindOnItself(point, 0)
}

func (b *builder) mountOutOfSight(folder *os.File) error {
	name := b.newName()
	if !b.late {
		return b.mount(folder, "/dev/pts/"+name)
	}
	if err := unix.Mkdirat(b.tmpfs, name, 0o755); err != nil {
		return err
	}
	point, err := openFolder(b.tmpfs, name)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return attach(folder, point)
}

func bindOnItself(point int, restrict uint64) error {
	tree, err := cloneAt(point, "", restrict)
	if err != nil {
		return err
	}
	defer tree.Close()
	return attach(tree, point)
}
