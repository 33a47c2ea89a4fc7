package changes

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
)

// Overlay is an overlayfs mount whose command has ended.
type Overlay struct {
	// Source is the host's folder, which is the lower layer.
	Source        string
	Upper, Merged *os.File
	// Began is when the run began. What the host changed from then on is a conflict.
	Began time.Time
}

// AwaitClock returns once every change to a file gets a time after began. File
// systems use a coarse clock, which is up to one tick behind.
func AwaitClock(began time.Time) {
	for range 50 { // a bound, in case the clock has been set back
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); err != nil || now.Nano() >= began.UnixNano() {
			return
		}
		time.Sleep(500 * time.Microsecond)
	}
}

// List calls found for each change, a folder before what is in it, and failed
// for each path that it cannot compare. It reads only the folders that have changes.
// It makes what the command left unreadable readable, so it can be called only once.
func (o Overlay) List(found func(Change), failed func(path string, err error)) {
	l := lister{Overlay: o, upper: treeOf(o.Upper), merged: treeOf(o.Merged), found: found, failed: failed}
	l.visit(".", false)
}

type lister struct {
	Overlay
	upper, merged tree
	found         func(Change)
	failed        func(string, error)
}

// visit compares name and what is below it. Whole says that a folder above was
// replaced or renamed, so that the upper layer does not have all the differences.
func (l lister) visit(name string, whole bool) {
	onHost := path.Join(l.Source, name)
	if len(onHost) > maxPath {
		l.failed(onHost, unix.ENAMETOOLONG)
		return
	}
	c, err := l.describe(name, onHost)
	if err != nil {
		l.failed(onHost, err)
		return
	}
	if l.differs(name, c) {
		c.Conflict = l.hostChanged(name, c)
		l.found(c)
	}
	whole = whole || !c.onlyMode() || l.marked(name, "opaque") || l.marked(name, "redirect")
	children, err := l.children(name, c, whole)
	if err != nil {
		l.failed(onHost, err)
	}
	for _, child := range children {
		l.visit(path.Join(name, child), whole)
	}
}

func (l lister) describe(name, onHost string) (c Change, err error) {
	c.Path = Name(onHost)
	if c.Old, err = host.stat(onHost); err != nil {
		return c, err
	}
	if name == "." {
		return c, l.describeTop(&c)
	}
	left, err := l.merged.stat(name)
	if left == nil || left.Kind == Other {
		if left != nil && c.Old.is(Other) {
			c.Old = nil // the host's own socket or device, still in place
		}
		return c, err
	}
	c.New = &New{Kind: left.Kind, Mode: left.Mode & modeBits}
	// A chmod fails for another user's file, which may be readable all the same.
	switch left.Kind {
	case Link:
		target, err := l.merged.readlink(name)
		c.New.Target = Name(target)
		return c, err
	case File:
		c.New.Size = left.Size
		if left.Mode&0o400 == 0 {
			_ = l.merged.chmod(name, left.Mode|0o400)
		}
	case Folder:
		if left.Mode&0o500 != 0o500 {
			_ = l.merged.chmod(name, left.Mode|0o500)
		}
	}
	return c, nil
}

// describeTop uses the descriptor, as even "." cannot be looked up in a folder that may not be searched.
func (l lister) describeTop(c *Change) error {
	var top unix.Stat_t
	if err := unix.Fstat(int(l.merged), &top); err != nil {
		return err
	}
	if !c.Old.is(Folder) {
		return errors.New("the folder is gone from the host")
	}
	c.New = &New{Kind: Folder, Mode: top.Mode & modeBits}
	if top.Mode&0o500 != 0o500 {
		_ = unix.Chmod(descriptor.Path(l.Merged.Fd()), top.Mode|0o500) // as in describe
	}
	return nil
}

// differs is false for a file that overlayfs copied up but that is as it was.
// One that cannot be compared counts as changed.
func (l lister) differs(name string, c Change) bool {
	switch {
	case c.Old == nil || c.New == nil:
		return c.Old != nil || c.New != nil
	case c.Old.Kind != c.New.Kind || c.Old.Mode&modeBits != c.New.Mode:
		return true
	case c.New.Kind == Link:
		target, err := host.readlink(c.path())
		return err != nil || Name(target) != c.New.Target
	case c.New.Kind == File:
		return c.Old.Size != c.New.Size || !l.sameBytes(name, c)
	}
	return false
}

func (l lister) sameBytes(name string, c Change) bool {
	before, err := host.read(c.path())
	if err != nil {
		return false
	}
	defer before.Close()
	after, err := l.merged.read(name)
	if err != nil {
		return false
	}
	defer after.Close()
	size := min(c.Old.Size, 64<<10)
	a, b := make([]byte, size), make([]byte, size)
	for left := c.Old.Size; left > 0; left -= size {
		n := min(left, size)
		_, errA := io.ReadFull(before, a[:n])
		_, errB := io.ReadFull(after, b[:n])
		if cmp.Or(errA, errB) != nil || !bytes.Equal(a[:n], b[:n]) {
			return false
		}
	}
	return true
}

func (l lister) children(name string, c Change, whole bool) ([]string, error) {
	if !whole {
		return l.upper.names(name)
	}
	var before, after []string
	var errBefore, errAfter error
	if c.Old.is(Folder) {
		before, errBefore = host.names(c.path())
	}
	if c.New.is(Folder) {
		after, errAfter = l.merged.names(name)
	}
	all := slices.Concat(before, after)
	slices.Sort(all)
	return slices.Compact(all), cmp.Or(errBefore, errAfter)
}

// marked reports whether overlayfs has set this attribute of its own on a file of the upper layer.
func (l lister) marked(name, attribute string) bool {
	return slices.ContainsFunc([]string{"trusted.overlay.", "user.overlay."}, func(prefix string) bool {
		return nil == l.upper.viaProc("getxattr", name, func(proc string) error {
			_, err := unix.Getxattr(proc, prefix+attribute, nil)
			return err
		})
	})
}

// hostChanged reports whether the host changed c's path during the run.
func (l lister) hostChanged(name string, c Change) bool {
	if c.Old != nil {
		// The time of a folder that goes says nothing more than its entries, which are judged one by one.
		return (c.Old.Kind != Folder || c.onlyMode()) && since(c.Old.Ctime, l.Began)
	}
	// What was copied up and is not on the host was either renamed by the command
	// or deleted by the host. In the second case, the host has changed the folder.
	if !l.marked(name, "origin") {
		return false
	}
	folder, _ := host.stat(path.Dir(c.path()))
	return folder != nil && since(folder.Ctime, l.Began)
}

// since reports whether a file's time may be at or after began. A time without
// a fraction comes from a file system that rounds down, by up to two seconds.
func since(nanoseconds int64, began time.Time) bool {
	if nanoseconds%int64(time.Second) == 0 {
		began = began.Truncate(2 * time.Second)
	}
	return nanoseconds >= began.UnixNano()
}
