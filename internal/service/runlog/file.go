// Package runlog writes the log of runs, which has one line of JSON for each, to a
// file or to the system's log.
package runlog

import (
	"bytes"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/runner"
)

// Line is what the log says of one run.
type Line struct {
	runner.Result
	Command []string `json:"command"`
}

func (l Line) encode() ([]byte, error) {
	var text bytes.Buffer
	l.Result = l.WithoutOutput()
	err := jsonline.Write(&text, l)
	return text.Bytes(), err
}

// lockWait bounds the wait for a regular file's lock, which any reader can keep from its writers.
const lockWait = 2 * time.Second

// File is a log that other runs append to as well.
type File struct {
	*os.File
	// Reader is the same file, open for reading. It is nil if the caller cannot read it.
	Reader *os.File
	// Inherited says that other processes may share this open file, and with it a lock that belongs to it.
	Inherited bool
}

// Append writes line whole, or leaves a regular file as it was.
func (f File) Append(line Line) error {
	text, err := line.encode()
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	defer f.setLock(unix.F_UNLCK) //nolint:errcheck // closing drops it too
	if !info.Mode().IsRegular() {
		f.lock(nil) // a pipe keeps only short writes apart
		_, err := f.Write(text)
		return err
	}
	locked := f.lock(time.After(lockWait))
	if info, err = f.Stat(); err != nil {
		return err
	}
	// Without the lock, O_APPEND still keeps one write whole, but the file's end can change before it.
	if !locked || !f.endsWithNewline(info.Size()) {
		text = append([]byte("\n"), text...)
	}
	written, err := f.Write(text)
	if err != nil && locked {
		f.takeBack(info.Size(), written)
	}
	return err
}

// takeBack removes the part of a line that was written. If it cannot, the next line still begins on its own.
func (f File) takeBack(size int64, written int) {
	if info, err := f.Stat(); err == nil && info.Size() == size+int64(written) && !f.Inherited {
		_ = f.Truncate(size)
	}
}

func (f File) endsWithNewline(size int64) bool {
	if size == 0 {
		return true
	}
	var last [1]byte
	_, err := f.Reader.ReadAt(last[:], size-1) // an error for a nil Reader
	return err == nil && last[0] == '\n'
}

// lock reports whether it got the lock before giveUp.
func (f File) lock(giveUp <-chan time.Time) bool {
	for {
		if err := f.setLock(unix.F_WRLCK); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return err == nil
		}
		select {
		case <-giveUp:
			return false
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// setLock takes a lock of the open file, which keeps one process's runs apart, or else one
// of the process. The two kinds exclude each other.
func (f File) setLock(kind int16) error {
	command := unix.F_OFD_SETLK
	if f.Inherited {
		command = unix.F_SETLK
	}
	return unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: kind})
}

// Close returns the error of a file system that reports a failed write only then, as NFS does.
func (f File) Close() error {
	f.Reader.Close()
	return f.File.Close()
}
