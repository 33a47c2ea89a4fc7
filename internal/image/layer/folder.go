package layer

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/symlink"
)

// implicitMode is the mode of a folder that has no entry of its own.
const implicitMode = 0o755

// folder is an open folder. Closing it undoes what changes in it did to its
// time, so no list of folders has to be kept until the end of the image.
type folder struct {
	fd     int
	path   string // from the root, with no link in it
	mtime  unix.Timespec
	buffer []byte // for names
}

// openBelow opens a folder below dir. It fails with ELOOP or ENOTDIR if any part of name is a link.
func openBelow(dir int, name string) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

func (f *folder) open(name string) (*folder, error) {
	fd, err := openBelow(f.fd, name)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &folder{fd: fd, path: f.join(name), mtime: stat.Mtim}, nil
}

func (f *folder) join(name string) string { return path.Join(f.path, name) }

func (f *folder) close() error {
	defer unix.Close(f.fd)
	return f.setTime(".", f.mtime)
}

func (f *folder) setTime(name string, mtime unix.Timespec) error {
	return unix.UtimesNanoAt(f.fd, name, []unix.Timespec{mtime, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

func timespec(t time.Time) unix.Timespec {
	return unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
}

// names returns the next few names in the folder, and none at its end.
func (f *folder) names() (names []string, err error) {
	if f.buffer == nil {
		f.buffer = make([]byte, 4096)
	}
	for len(names) == 0 {
		n, err := unix.Getdents(f.fd, f.buffer)
		if n <= 0 {
			return nil, err
		}
		_, _, names = unix.ParseDirent(f.buffer[:n], -1, nil)
	}
	return names, nil
}

// missing reports whether an error says that there is no folder at a path.
func missing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// leave closes the current folder.
func (u *unpacker) leave() error {
	last := u.current
	if last == nil {
		return nil
	}
	u.current = nil
	return last.close()
}

// enter makes dir the current folder. It follows no link.
func (u *unpacker) enter(dir string) (err error) {
	if u.current != nil && u.current.path == dir {
		return nil
	}
	if err := u.leave(); err != nil {
		return err
	}
	u.current, err = u.root.open(dir)
	return err
}

// enterParent makes dir the current folder, following the image's links and making what is missing.
func (u *unpacker) enterParent(dir string) error {
	if u.enter(dir) == nil {
		return nil
	}
	dir, err := u.resolve(dir)
	if err != nil {
		return err
	}
	return u.enterOrMake(dir)
}

func (u *unpacker) enterOrMake(dir string) error {
	if err := u.enter(dir); !missing(err) || dir == "." {
		return err
	}
	parent, name := split(dir)
	if strings.HasPrefix(name, whiteoutPrefix) {
		return errReserved
	}
	if err := u.budget.countFile(); err != nil {
		return err
	}
	if err := u.enterOrMake(parent); err != nil {
		return err
	}
	// The folder hides a file of a lower layer, as it would if the layers were mounted.
	if err := u.removeLower(u.current, name); err != nil {
		return err
	}
	if err := unix.Mkdirat(u.current.fd, name, 0o700); errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%s is not a folder", quote(dir))
	} else if err != nil {
		return err
	}
	u.markAdded(name)
	if err := unix.Fchmodat(u.current.fd, name, implicitMode, 0); err != nil {
		return err
	}
	if err := u.current.setTime(name, unix.Timespec{}); err != nil {
		return err
	}
	return u.enter(dir)
}

// resolve returns the path that dir leads to if the root is "/". It need not exist.
// Safety does not rest on the answer, which is only ever opened by openBelow.
func (u *unpacker) resolve(dir string) (string, error) {
	full, err := securejoin.SecureJoinVFS(u.rootPath, dir, &boundedLookup{})
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return "", failed.Err // without the host's path, and the layer's unquoted text in it
	} else if err != nil {
		return "", err
	}
	dir = path.Clean(strings.TrimLeft(strings.TrimPrefix(full, u.rootPath), "/"))
	return dir, checkSize(dir)
}

// boundedLookup bounds the work of resolving one path, which links can make far longer than it is written.
type boundedLookup struct{ links, names int }

func (*boundedLookup) Lstat(name string) (os.FileInfo, error) { return os.Lstat(name) }

func (b *boundedLookup) Readlink(name string) (string, error) {
	target, err := os.Readlink(name)
	b.links++
	b.names += strings.Count(target, "/") + 1
	if b.links > symlink.Max || b.names > 2*maxDepth {
		return "", unix.ELOOP
	}
	return target, err
}
