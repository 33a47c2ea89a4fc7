package runner

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
)

// State is one file that is carried from run to run. Inside, it lives in a
// private folder of the scratch space, so the command never writes to the host.
type State struct {
	// Path is where the command finds it. Its folder must be in no visible one.
	Path string
	// Data is its content, or nil if there is no file yet.
	Data    []byte
	MaxSize int64
	// Save is called after the command has ended, if it left a changed, regular
	// file within MaxSize. If it left anything else, or was killed,
	// the result has a warning.
	Save func(data []byte) error
}

// restoreState keeps the folder open, and with it the scratch space, until the
// file has been read back.
func (r *run) restoreState() (err error) {
	if r.State == nil {
		return nil
	}
	if err := r.awaitRoot(); err != nil {
		return err
	}
	dir := r.extraSteps[len(r.extraSteps)-1].Path // It has no link in it, which would lead to the host's files.
	if r.stateDir, err = os.Open(fmt.Sprintf("/proc/%d/root%s", r.container.PID, dir)); err != nil {
		return err
	}
	r.onEnd(func() { r.stateDir.Close() })
	if r.State.Data == nil {
		return nil
	}
	return r.who.OnHost().Do(func() error {
		file, err := r.openState(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = file.Write(r.State.Data)
		return err
	})
}

// openState neither follows a link nor waits on a FIFO: the command may have left either.
func (r *run) openState(flags int) (*os.File, error) {
	fd, err := unix.Openat(int(r.stateDir.Fd()), filepath.Base(r.State.Path), flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), r.State.Path), nil
}

func (r *run) saveState() {
	// After a failure of postern's own, the command may not even have ended.
	if r.State == nil || r.result.Status == Failed || r.result.Status == Refused {
		return
	}
	data, err := r.readState()
	switch {
	case errors.Is(err, os.ErrNotExist) && r.State.Data == nil:
	case r.result.Signal != "" && !bytes.Equal(data, r.State.Data):
		r.warn(code.StateNotSaved, "", "the command was killed, perhaps while writing %s, so the earlier state stays", r.State.Path)
	case err != nil:
		r.warn(code.StateNotSaved, "", "%s was not saved, and the earlier state stays: %v", r.State.Path, err)
	case int64(len(data)) > r.State.MaxSize:
		r.warn(code.StateTooLarge, "", "%s is over its limit of %d bytes, so the earlier state stays", r.State.Path, r.State.MaxSize)
	case r.State.Data == nil || !bytes.Equal(data, r.State.Data):
		r.savingState.Store(true)
		defer r.savingState.Store(false)
		if err := r.State.Save(data); err != nil {
			r.fail(fmt.Errorf("save %s: %w", r.State.Path, err))
		}
	}
}

func (r *run) readState() ([]byte, error) {
	file, err := r.openState(unix.O_RDONLY)
	if err == nil {
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return io.ReadAll(io.LimitReader(file, r.State.MaxSize+1))
		}
	} else if !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENXIO) {
		return nil, err
	}
	return nil, errors.New("it is not a regular file")
}
