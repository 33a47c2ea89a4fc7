package flock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// behindAReader starts a writer that has to wait, and returns once it does.
func behindAReader(ctx context.Context, t *testing.T) (path string, reader Lock, written <-chan error) {
	path = filepath.Join(t.TempDir(), "file")
	reader, err := OpenFair(t.Context(), path, os.O_CREATE, unix.LOCK_SH)
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() {
		writer, err := OpenFair(ctx, path, 0, unix.LOCK_EX)
		writer.Release()
		done <- err
	}()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if held, _ := firstByte(reader.File, unix.F_OFD_GETLK, unix.F_RDLCK); held == unix.F_WRLCK {
			return path, reader, done
		}
	}
	t.Fatal("the writer never queued")
	return
}

func read(t *testing.T, path string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	reader, err := OpenFair(ctx, path, 0, unix.LOCK_SH)
	reader.Release()
	return err
}

func TestNewReadersWaitBehindAWriter(t *testing.T) {
	path, reader, written := behindAReader(t.Context(), t)
	if err := read(t, path, 200*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a reader passed the writer: %v", err)
	}
	reader.Release()
	if err := errors.Join(<-written, read(t, path, 30*time.Second)); err != nil {
		t.Error(err)
	}
}

func TestACancelledWriterHoldsUpNobody(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	path, reader, written := behindAReader(ctx, t)
	cancel()
	if err := <-written; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	beside := read(t, path, 30*time.Second)
	reader.Release()
	if err := errors.Join(beside, read(t, path, 30*time.Second)); err != nil {
		t.Error(err)
	}
}
