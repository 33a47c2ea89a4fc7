// Package flock holds locks that the kernel drops when their process dies.
package flock

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/blocking"
)

// Lock is a locked file or folder.
type Lock struct{ *os.File }

// Open opens path with flags, such as os.O_CREATE, and locks it as flock(2)'s how says.
func Open(path string, flags, how int) (Lock, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return Lock{}, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return Lock{}, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return Lock{file}, nil
}

// OpenContext is Open, but returns ctx's error as soon as there is one. The kernel's
// wait cannot be cancelled, so it goes on in the background and drops the lock at once.
func OpenContext(ctx context.Context, path string, flags, how int) (Lock, error) {
	return blocking.Call(ctx, func() (Lock, error) { return Open(path, flags, how) }, Lock.Release)
}

// Release does nothing on the zero Lock. It does not rely on the close: a child
// between fork and exec has a copy of the descriptor.
func (l Lock) Release() {
	if l.File != nil {
		_ = unix.Flock(int(l.Fd()), unix.LOCK_UN)
		l.Close()
	}
}

// Held reports whether someone has path locked exclusively. It errs towards
// true, since what nobody holds gets cleaned up.
func Held(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(fd)
	if unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true
	}
	_ = unix.Flock(fd, unix.LOCK_UN)
	return false
}
