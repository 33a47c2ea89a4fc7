package authority

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
)

// stamp tells whether the store has changed, without SQLite and without a lock. The
// header has a counter that each commit raises: https://sqlite.org/fileformat.html.
// The other fields notice a file that was replaced, as by a backup.
type stamp struct {
	header   [100]byte
	inode    uint64
	size     int64
	modified syscall.Timespec
}

func stampOf(file *os.File) (stamp, error) {
	info, err := file.Stat()
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return stamp{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	s := stamp{inode: stat.Ino, size: stat.Size, modified: stat.Mtim}
	if _, err := file.ReadAt(s.header[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return stamp{}, err
	}
	return s, nil
}

func (s stamp) isSQLite() bool { return bytes.HasPrefix(s.header[:], []byte("SQLite format 3\x00")) }

// usesWAL is true if some tool has switched the store to write-ahead logging.
// A commit then goes to another file, and leaves the stamp as it is.
func (s stamp) usesWAL() bool { return s.header[18] == 2 }

// unchangedSince is false if there is any doubt.
func (f sqlite) unchangedSince(then stamp) bool {
	if _, err := f.stat(); err != nil || then.usesWAL() {
		return false
	}
	file, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	now, err := stampOf(file)
	return err == nil && now == then
}
