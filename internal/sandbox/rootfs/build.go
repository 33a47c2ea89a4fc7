package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// builder works in one tmpfs. Its folder "root" becomes the sandbox's root;
// the scratch folders and files that are mounted into the root are its siblings,
// which the command cannot see.
type builder struct {
	Spec
	tmpfs, root int
	parts       int
	// hidden are folders to make read-only once the mount points inside them exist.
	hidden []*os.File
	// built is what Build returns.
	built []*os.File
	// late is set if the root is in use already. tmpfs is then a folder under /dev/pts.
	late bool
}

// Build mounts the root at spec.Dir. The process must be alone in a fresh mount
// namespace, and exit or exec soon, as Build leaves some descriptors open.
//
// The files that it returns are for [ReceiveBuilt].
func Build(spec Spec) ([]*os.File, error) {
	b := &builder{Spec: spec}
	err := b.build()
	if spec.Lower != "" && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EOVERFLOW)) {
		err = fmt.Errorf("%s: %w", RootUnchangeable, err)
	}
	return b.built, err
}

func (b *builder) build() error {
	defer unix.Umask(unix.Umask(0))
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	// Clone the sources first, so that no clone includes the root that is being built.
	trees := map[string]*os.File{}
	steps := append(slices.Clip(b.Steps), devices(b.Steps)...)
	for _, step := range steps {
		if fd, ok := b.Trees[step.Path]; ok {
			trees[step.Path] = os.NewFile(uintptr(fd), step.Path)
		} else if step.Kind == fs.System || step.Kind == fs.Named || step.Kind == fs.Overlay {
			tree, err := Clone(step)
			if err != nil {
				return fmt.Errorf("%s: %w", step.Source, err)
			}
			trees[step.Path] = tree
		}
	}
	lower, err := b.cloneLower()
	if err != nil {
		return fmt.Errorf("%s: %w", b.Lower, err)
	}
	if err := b.begin(); err != nil {
		return fmt.Errorf("mount the scratch space: %w", err)
	}
	if err := b.mountRoot(lower); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	for n, step := range steps {
		if err := b.take(partName(n), step, trees[step.Path]); err != nil {
			return fmt.Errorf("%s: %w", step.Path, err)
		}
	}
	if err := b.pinRootFolders(); err != nil {
		return err
	}
	if b.NestedNamespaces {
		if err := b.mountSpareProc(); err != nil {
			return fmt.Errorf("mount a procfs for nested sandboxes: %w", err)
		}
	}
	return b.finish()
}

// finish follows the steps.
func (b *builder) finish() error {
	for name, data := range b.Files {
		if err := b.cover(name, data); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for name, data := range b.NewFiles {
		if err := b.create(name, data); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, folder := range b.hidden {
		if err := unix.MountSetattr(int(folder.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("seal a hidden folder: %w", err)
		}
	}
	return nil
}

// devices returns the usual ones, less those that the layout has itself.
func devices(layout []fs.Step) []fs.Step {
	var steps []fs.Step
	for _, name := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		if !slices.ContainsFunc(layout, func(step fs.Step) bool { return step.Path == name }) {
			// Read-only does not stop writes to a device, only changes to its node.
			steps = append(steps, fs.Step{Kind: fs.System, Path: name, Source: name})
		}
	}
	return steps
}

func (b *builder) begin() error {
	// Empty files take no pages but do take kernel memory, so they are bounded
	// too. The margin is for what Build itself makes.
	options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d", b.Size+b.filesSize(), b.Size/2048+4096)
	err := unix.Mount("postern", b.Dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
	if err != nil {
		return err
	}
	if b.tmpfs, err = unix.Open(b.Dir, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	b.built = append(b.built, os.NewFile(uintptr(b.tmpfs), "scratch space"))
	return nil
}

func (s Spec) filesSize() (size int64) {
	for _, files := range []map[string][]byte{s.Files, s.NewFiles} {
		for _, data := range files {
			size += int64(len(data) + os.Getpagesize())
		}
	}
	return size
}

func (b *builder) take(part string, step fs.Step, tree *os.File) (err error) {
	if step.InRoot {
		return b.rootFolder(step)
	}
	switch step.Kind {
	case fs.Link:
		return b.inParent(step.Path, func(dir int, name string) error { return unix.Symlinkat(step.Source, dir, name) })
	case fs.Pinned:
		return b.pin(step)
	case fs.Hidden:
		return b.hide(step.Path)
	case fs.Scratch:
		tree, err = b.newFolder(part, 0o1777, false)
	case fs.Home:
		tree, err = b.newFolder(part, 0o700, true)
	case fs.Overlay:
		tree, err = b.overlay(part, tree)
	case fs.System, fs.Named:
	}
	if err != nil {
		return err
	}
	defer tree.Close()
	return b.mount(tree, step.Path)
}

// mount puts tree at name, on a new mount point if there is none.
func (b *builder) mount(tree *os.File, name string) error {
	point, err := b.open(name)
	if errors.Is(err, unix.ENOENT) {
		err = b.inParent(name, func(dir int, base string) error {
			if isFolder(int(tree.Fd())) {
				return unix.Mkdirat(dir, base, 0o755)
			}
			return unix.Mknodat(dir, base, unix.S_IFREG|0o644, 0)
		})
		if err == nil {
			point, err = b.open(name)
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return attach(tree, point)
}

func (b *builder) hide(name string) error {
	point, err := b.open(name)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	var cover *os.File
	if isFolder(point) {
		// Execute permission lets the command reach a visible path below the hidden one.
		mode := uint32(0o111)
		if slices.Contains(b.Listable, name) {
			mode = 0o555
		}
		cover, err = b.newFolder(b.newName(), mode, false)
		b.hidden = append(b.hidden, cover)
	} else {
		cover, err = b.newFile(0, nil)
	}
	if err != nil {
		return err
	}
	if !slices.Contains(b.hidden, cover) {
		defer cover.Close()
	}
	return attach(cover, point)
}

// cover mounts a file with data over the file or link at name, if the sandbox has one there.
func (b *builder) cover(name string, data []byte) error {
	point, err := b.open(name)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(point)
	file, err := b.newFile(0o644, data)
	if err != nil {
		return err
	}
	defer file.Close()
	return attach(file, point)
}

// create makes a file of the command's own.
func (b *builder) create(name string, data []byte) error {
	return b.inParent(name, func(dir int, base string) error {
		if b.Lower != "" {
			if err := remove(dir, base); err != nil {
				return err
			}
		}
		if err := writeNew(dir, base, 0o644, data); err != nil {
			return err
		}
		return unix.Fchownat(dir, base, b.UID, b.GID, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// writeNew lets no fork happen meanwhile. The child would hold the file open for
// writing until its exec, and so keep a late root from being made read-only.
func writeNew(dir int, name string, mode uint32, data []byte) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := openAt(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY, mode)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	_, err = file.Write(data)
	return err
}

// open opens a path in the new root with O_PATH. It does not follow a link.
func (b *builder) open(name string) (int, error) {
	return openAt(b.root, name[1:], unix.O_PATH|unix.O_NOFOLLOW, 0)
}

// inParent calls create in name's folder, which it makes if it has to. New
// folders are the user's, so that naming ~/.cache/go leaves ~/.cache writable.
func (b *builder) inParent(name string, create func(dir int, base string) error) error {
	dir, err := openFolder(b.root, ".")
	if err != nil {
		return err
	}
	dir, err = descend(dir, path.Dir(name), 0o755, func(fd int) error {
		return unix.Fchownat(fd, "", b.UID, b.GID, unix.AT_EMPTY_PATH)
	})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return create(dir, path.Base(name))
}

// partFlags are those of the scratch space. A late part is copied from the root, where libcontainer has cleared them.
const partFlags = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV

func (b *builder) newFolder(name string, mode uint32, owned bool) (*os.File, error) {
	err := unix.Mkdirat(b.tmpfs, name, mode)
	if err == nil && owned {
		err = unix.Fchownat(b.tmpfs, name, b.UID, b.GID, 0)
	}
	if err != nil {
		return nil, err
	}
	return cloneAt(b.tmpfs, name, partFlags)
}

func (b *builder) newFile(mode uint32, data []byte) (*os.File, error) {
	name := b.newName()
	if err := writeNew(b.tmpfs, name, mode, data); err != nil {
		return nil, err
	}
	return cloneAt(b.tmpfs, name, partFlags|unix.MOUNT_ATTR_RDONLY)
}

func (b *builder) newName() string {
	b.parts++
	return strconv.Itoa(b.parts)
}

func attach(tree *os.File, point int) error {
	return unix.MoveMount(int(tree.Fd()), "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func isFolder(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
