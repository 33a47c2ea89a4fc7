package rootfs

// This file adds to a root that libcontainer has already entered, and in which no command runs yet.

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/text/pathname"
)

// Beyond returns what has to be added to base to get s, and whether adding that gives the root that [Build] would.
func (s Spec) Beyond(base Spec) (rest Spec, ok bool) {
	if s.Lower != "" || s.NestedNamespaces || s.Size != base.Size {
		return Spec{}, false
	}
	rest = Spec{Size: base.Size + base.filesSize(), Listable: s.Listable}
	for _, step := range s.Steps {
		if slices.Contains(base.Steps, step) {
			continue
		}
		if !canAdd(step, base) {
			return Spec{}, false
		}
		rest.Steps = append(rest.Steps, step)
	}
	var covers, creates bool
	rest.Files, covers = without(s.Files, base.Files)
	rest.NewFiles, creates = without(s.NewFiles, base.NewFiles)
	return rest, covers && creates && len(s.Steps)-len(rest.Steps) == len(base.Steps)
}

// canAdd reports whether a step has the same effect after all of base as in its place among base's steps.
func canAdd(step fs.Step, base Spec) bool {
	covered := func(name string) bool { return pathname.Within(name, step.Path) }
	switch {
	case step.Kind == fs.Scratch, step.Kind == fs.Home, step.Kind == fs.Overlay: // Built finds these by their place in base.
		return false
	case pathname.Within(step.Path, "/proc"), pathname.Within(step.Path, "/dev") && !pathname.Within(step.Path, "/dev/shm"):
		return false
	case slices.ContainsFunc(slices.Collect(maps.Keys(base.Files)), covered):
		return false
	}
	return !slices.ContainsFunc(base.Steps, func(earlier fs.Step) bool {
		return covered(earlier.Path) || earlier.Kind == fs.Hidden && pathname.Within(step.Path, earlier.Path)
	})
}

// without returns the files that base lacks, and whether files has all of base's.
func without(files, base map[string][]byte) (map[string][]byte, bool) {
	rest := maps.Clone(files)
	for name, data := range base {
		if wanted, ok := files[name]; !ok || !bytes.Equal(wanted, data) {
			return nil, false
		}
		delete(rest, name)
	}
	return rest, true
}

// IsEmpty reports whether s puts nothing in a root.
func (s Spec) IsEmpty() bool { return len(s.Steps)+len(s.Files)+len(s.NewFiles) == 0 }

// Late is a thread in a sandbox's mount namespace, which waits to add to the root once.
type Late struct {
	work chan func(*builder) error
	done chan error
}

// Join needs root. pid is the sandbox's PID 1. The thread makes files as stage, which is the
// host's id for the root of the sandbox's user namespace, and gives the command's to user.
func Join(pid int, built *Built, stage, user Owner) (*Late, error) {
	l := &Late{work: make(chan func(*builder) error), done: make(chan error)}
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		b := &builder{Spec: Spec{UID: user.UID, GID: user.GID}, root: -1, tmpfs: -1, late: true}
		defer func() { _, _ = unix.Close(b.root), unix.Close(b.tmpfs) }()
		err := enter(pid, stage)
		if err == nil {
			err = b.resume(int(built.Scratch().Fd()))
		}
		l.done <- err
		if err != nil {
			return
		}
		for work := range l.work {
			l.done <- work(b)
		}
	}()
	if err := <-l.done; err != nil {
		return nil, fmt.Errorf("join the sandbox's mounts: %w", err)
	}
	return l, nil
}

// enter moves the calling thread, and keeps the capabilities that a change of its file system id drops.
func enter(pid int, as Owner) error {
	mounts, err := os.Open("/proc/" + strconv.Itoa(pid) + "/ns/mnt")
	if err != nil {
		return err
	}
	defer mounts.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS); err != nil {
		return err
	}
	unix.Umask(0)
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return errors.Join(unix.Capget(&header, &held[0]), unix.Setfsgid(as.GID), unix.Setfsuid(as.UID), unix.Capset(&header, &held[0]))
}

// resume gives the builder a folder for its parts. The kernel copies only mounts that are in the namespace,
// which the scratch space no longer is. So the folder is opened in the root, and then moved under /dev/pts.
func (b *builder) resume(scratch int) (err error) {
	const name = "late"
	if b.root, err = openFolder(unix.AT_FDCWD, "/"); err != nil {
		return err
	}
	if err := unix.Mkdirat(scratch, emptyRootPart+"/"+name, 0o755); err != nil {
		return err
	}
	if b.tmpfs, err = openFolder(b.root, name); err != nil {
		return err
	}
	return unix.Renameat(scratch, emptyRootPart+"/"+name, scratch, emptyRootPart+"/dev/pts/"+name)
}

// Add adds what [Spec.Beyond] returned. trees has the Named steps' mounts, by path.
// After an error the root may be writable, and the sandbox must not be used.
func (l *Late) Add(rest Spec, trees map[string]*os.File) error {
	for _, step := range rest.Steps {
		if step.Kind != fs.System {
			continue
		}
		tree, err := Clone(step)
		if err != nil {
			return fmt.Errorf("%s: %w", step.Source, err)
		}
		defer tree.Close()
		trees[step.Path] = tree
	}
	l.work <- func(b *builder) error {
		rest.UID, rest.GID = b.UID, b.GID
		b.Spec = rest
		return b.add(trees)
	}
	return <-l.done
}

func (b *builder) add(trees map[string]*os.File) error {
	defer func() {
		for _, folder := range b.hidden {
			folder.Close()
		}
	}()
	if err := unix.MountSetattr(b.root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("unseal the root: %w", err)
	}
	if err := b.makeRoom(); err != nil {
		return fmt.Errorf("enlarge the scratch space: %w", err)
	}
	for n, step := range b.Steps {
		if err := b.take(partName(n), step, trees[step.Path]); err != nil {
			return fmt.Errorf("%s: %w", step.Path, err)
		}
	}
	if err := b.finish(); err != nil {
		return err
	}
	if err := unix.MountSetattr(b.root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("seal the root: %w", err)
	}
	return nil
}

// makeRoom keeps the added files from taking the command's share of the scratch space.
func (b *builder) makeRoom() error {
	if b.filesSize() == 0 {
		return nil
	}
	context, err := unix.Fspick(b.root, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(context)
	if err := unix.FsconfigSetString(context, "size", strconv.FormatInt(b.Size+b.filesSize(), 10)); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(context)
}

// Close ends the thread. Call it once.
func (l *Late) Close() { close(l.work) }
