package flock

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/blocking"
)

// OpenFair is OpenContext for a file with many readers. flock(2) grants a shared
// lock even while someone waits for an exclusive one, so readers that overlap can
// keep a writer out for ever. Here a waiting writer holds a second lock, an
// fcntl(2) lock on the file's first byte, and new readers wait until it is gone.
func OpenFair(ctx context.Context, path string, flags, how int) (Lock, error) {
	queued, err := blocking.Call(ctx, func() (*os.File, error) { return enqueue(path, flags, how) }, dequeue)
	if err != nil {
		return Lock{}, err
	}
	defer dequeue(queued)
	return OpenContext(ctx, path, flags, how)
}

// enqueue returns once no other writer is waiting. A writer then holds the first byte.
func enqueue(path string, flags, how int) (*os.File, error) {
	kind := int16(unix.F_RDLCK)
	if how == unix.LOCK_EX {
		kind, flags = unix.F_WRLCK, flags|os.O_RDWR
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if kind == unix.F_WRLCK {
		_, err = firstByte(file, unix.F_OFD_SETLKW, kind)
	} else {
		err = awaitWriter(file)
	}
	if err != nil {
		file.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

// awaitWriter locks the byte only to wait, or readers could keep a writer from that lock too.
func awaitWriter(file *os.File) error {
	held, err := firstByte(file, unix.F_OFD_GETLK, unix.F_RDLCK)
	if err != nil || held == unix.F_UNLCK {
		return err
	}
	_, err = firstByte(file, unix.F_OFD_SETLKW, unix.F_RDLCK)
	if err == nil {
		_, err = firstByte(file, unix.F_OFD_SETLK, unix.F_UNLCK)
	}
	return err
}

// dequeue unlocks before it closes, for the reason that Release does.
func dequeue(file *os.File) {
	_, _ = firstByte(file, unix.F_OFD_SETLK, unix.F_UNLCK)
	file.Close()
}

// firstByte runs an fcntl command. After F_OFD_GETLK, held is the kind of the lock in the way.
func firstByte(file *os.File, command int, kind int16) (held int16, err error) {
	lock := unix.Flock_t{Type: kind, Len: 1}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(file.Fd(), command, &lock)
	}
	return lock.Type, err
}
