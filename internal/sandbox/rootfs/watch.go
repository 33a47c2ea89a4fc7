package rootfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
)

// Watch tells whether a root that was built earlier still shows the host as a new one would.
type Watch struct {
	// mounts is no os.File, as the runtime's poller would take its one notice of a change.
	mounts int
	files  map[string]identity
}

// identity is zero for a missing file. A folder has no time: what changes in it shows inside too.
type identity struct {
	device, inode uint64
	changed       unix.Timespec
}

// WatchHost watches the host's mounts. Call it before they are copied.
func WatchHost() (*Watch, error) {
	const table = "/proc/self/mountinfo"
	mounts, err := unix.Open(table, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: table, Err: err}
	}
	return &Watch{mounts: mounts, files: map[string]identity{}}, nil
}

// Add is called before spec is built. It watches the folders that the root shows, and the
// files that it covers: when the host replaces one of those, the kernel removes the cover.
func (w *Watch) Add(spec Spec) {
	for name := range spec.Files {
		w.files[name] = identify(name)
	}
	for _, step := range spec.Steps {
		if step.Kind == fs.System || step.Kind == fs.Hidden {
			w.files[step.Path] = identify(step.Path)
		}
	}
}

func identify(name string) identity {
	var stat unix.Stat_t
	if unix.Lstat(name, &stat) != nil {
		return identity{}
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		stat.Ctim = unix.Timespec{}
	}
	return identity{stat.Dev, stat.Ino, stat.Ctim}
}

// Changed reports a change of the mounts only once.
func (w *Watch) Changed() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(w.mounts), Events: unix.POLLPRI}}, 0)
	// EINTR comes only if there is no notice.
	return n > 0 || err != nil && !errors.Is(err, unix.EINTR) || w.filesChanged()
}

func (w *Watch) filesChanged() bool {
	for name, was := range w.files {
		if identify(name) != was {
			return true
		}
	}
	return false
}

// Close ends the watch.
func (w *Watch) Close() { _ = unix.Close(w.mounts) }
