package image

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lock is one byte of the file "locks", chosen by a hash. So there is no lock file to
// clean up, and an image can be locked before it exists. The locks belong to the
// open file, and the kernel drops them when its process dies.
//
// Whoever waits takes them in the order below. Removal never waits, so there is no deadlock.
type lock struct{ start, length int64 }

// naming is held to pull a name, or to write its record.
func naming(key string) lock { return lockFor("name " + key) }

// using is shared by all who use an image or are about to, and is held alone to remove it.
func using(id string) lock { return lockFor("use " + id) }

// working is held to change work/ID.
func working(id string) lock { return lockFor("work " + id) }

var everyLock = lock{}

func lockFor(subject string) lock {
	sum := sha256.Sum256([]byte(subject))
	return lock{int64(binary.BigEndian.Uint64(sum[:]) >> 2), 1}
}

const (
	shared    = unix.F_RDLCK
	exclusive = unix.F_WRLCK
)

// tryLock reports whether it got the lock.
func (f *folder) tryLock(l lock, how int16) (bool, error) {
	err := unix.FcntlFlock(f.locks.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: how, Start: l.start, Len: l.length})
	if errors.Is(err, unix.EAGAIN) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("lock", err)
}

// awaitLock polls, as the kernel's own wait cannot be cancelled. It calls waiting before each pause.
func (f *folder) awaitLock(ctx context.Context, l lock, how int16, waiting func()) error {
	for {
		if got, err := f.tryLock(l, how); got || err != nil {
			return err
		}
		waiting()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// unlock does not rely on the close: a child between fork and exec has a copy of the descriptor.
func (f *folder) unlock(l lock) { _, _ = f.tryLock(l, unix.F_UNLCK) }

// isLocked reports whether anyone else has the lock.
func (f *folder) isLocked(l lock) (bool, error) {
	query := unix.Flock_t{Type: exclusive, Start: l.start, Len: l.length}
	err := unix.FcntlFlock(f.locks.Fd(), unix.F_OFD_GETLK, &query)
	return query.Type != unix.F_UNLCK, os.NewSyscallError("lock", err)
}
