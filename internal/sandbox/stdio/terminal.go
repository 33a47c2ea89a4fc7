package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
)

// Terminal joins the caller's terminal to the command's own. Its methods do
// nothing on a nil Terminal.
type Terminal struct {
	file *os.File
	// stream is the number of the stream that file is. The result counts the output there.
	stream int
	// keyboard is the terminal again, if postern is to read it.
	keyboard *os.File
	// whole is set if all three streams are this terminal. Otherwise other output, such
	// as a pipeline's, may share the screen, so the caller's terminal keeps OPOST.
	whole  bool
	master *os.File

	keys     *stopper
	keysDone chan struct{}

	interruptKey, suspendKey byte
	// These are set when that key is typed.
	interrupted, suspended atomic.Bool

	mu    sync.Mutex
	saved *unix.Termios // set while the caller's terminal is raw
}

func newTerminal(in, out, errs *os.File) *Terminal {
	streams := [3]*os.File{in, out, errs}
	for _, stream := range []int{1, 2, 0} {
		if isTerminal(streams[stream]) {
			t := &Terminal{file: streams[stream], stream: stream}
			if t.serves(in) {
				t.keyboard = in
			} else if stream == 1 && in != nil && !isNull(in) && readable(out) {
				t.keyboard = out // the end of a pipeline, such as a pager, reads /dev/tty
			}
			t.whole = t.serves(in) && t.serves(out) && t.serves(errs)
			return t
		}
	}
	return nil
}

func readable(file *os.File) bool {
	flags, err := unix.FcntlInt(uintptr(fdOf(file)), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_WRONLY
}

// serves compares devices, because /dev/tty is another name for one of them.
func (t *Terminal) serves(file *os.File) bool {
	return t != nil && isTerminal(file) && device(file) == device(t.file)
}

func device(terminal *os.File) uint32 {
	number, _ := unix.IoctlGetUint32(fdOf(terminal), unix.TIOCGDEV)
	return number
}

func (t *Terminal) attach(master int) error {
	err := unix.SetNonblock(master, true)
	t.master = os.NewFile(uintptr(master), "terminal")
	model := fdOf(t.file)
	if !t.inForeground() {
		// The shell's line editor has changed the caller's modes, so use a new terminal's defaults.
		model, t.whole = master, false
	}
	if err == nil {
		err = descriptor.CheckPolled(t.master)
	}
	var modes *unix.Termios
	if err == nil {
		modes, err = unix.IoctlGetTermios(model, unix.TCGETS)
	}
	if err == nil {
		t.interruptKey, t.suspendKey = modes.Cc[unix.VINTR], modes.Cc[unix.VSUSP]
		if !t.whole {
			modes.Oflag &^= unix.OPOST
		}
		err = unix.IoctlSetTermios(master, unix.TCSETS, modes)
	}
	if err == nil && t.keyboard != nil {
		t.keys, err = newStopper()
	}
	if err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	t.Resize()
	return nil
}

// Resize gives the command's terminal the caller's size. The kernel tells the command.
func (t *Terminal) Resize() {
	if t == nil {
		return
	}
	if size, err := unix.IoctlGetWinsize(fdOf(t.file), unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(fdOf(t.master), unix.TIOCSWINSZ, size)
	}
}

func (t *Terminal) start() {
	if t == nil || t.keys == nil {
		return
	}
	t.takeKeyboard()
	t.keysDone = make(chan struct{})
	go func() {
		defer close(t.keysDone)
		// The output pump closes master when the screen goes; this copy stays valid.
		if master, err := duplicate(t.master); err == nil {
			t.forwardKeys(fdOf(master))
			master.Close()
		}
	}()
}

func (t *Terminal) forwardKeys(master int) {
	buffer := make([]byte, 1024)
	for {
		// Reading in the background would stop postern. No signal says when a
		// running job is brought to the foreground, so it looks now and then.
		for !t.takeKeyboard() {
			select {
			case <-t.keys.stopped:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
		if !t.keys.await(fdOf(t.keyboard), unix.POLLIN) {
			return
		}
		if !t.takeKeyboard() {
			continue
		}
		n, err := unix.Read(fdOf(t.keyboard), buffer)
		if n > 0 {
			if bytes.IndexByte(buffer[:n], t.interruptKey) >= 0 {
				t.interrupted.Store(true)
			}
			if bytes.IndexByte(buffer[:n], t.suspendKey) >= 0 {
				t.suspended.Store(true)
			}
			t.keys.write(master, buffer[:n])
		} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// inForeground is also true of a terminal that does not control this process.
func (t *Terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(fdOf(t.file), unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// takeKeyboard makes the caller's terminal raw, so that Ctrl-C and the like
// become signals once, in the command's. It reports whether postern may read.
func (t *Terminal) takeKeyboard() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.inForeground() {
		return false
	}
	if t.saved != nil {
		return true
	}
	saved, err := unix.IoctlGetTermios(fdOf(t.keyboard), unix.TCGETS)
	if err != nil {
		return true // the read will say that the terminal has gone
	}
	raw := *saved
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if t.whole {
		raw.Oflag &^= unix.OPOST
	}
	if unix.IoctlSetTermios(fdOf(t.keyboard), unix.TCSETS, &raw) == nil {
		t.saved = saved
	}
	return true
}

// restore needs t.mu, and reports whether the terminal had been raw.
func (t *Terminal) restore() bool {
	if t.saved == nil {
		return false
	}
	_ = unix.IoctlSetTermios(fdOf(t.keyboard), unix.TCSETS, t.saved)
	t.saved = nil
	return true
}

// MaySuspend reports whether this process should follow a command that has
// stopped: the user typed Ctrl-Z, or postern is a shell's foreground job. In any
// other case the command would suspend a program that merely called postern.
func (t *Terminal) MaySuspend() bool {
	group, err := unix.IoctlGetUint32(fdOf(t.file), unix.TIOCGPGRP)
	return t.suspended.Swap(false) || err == nil && int(group) == unix.Getpid()
}

// Suspend stops this process as Ctrl-Z would, and returns when it is continued.
// Unlike the other methods, it also works on a nil Terminal.
func (t *Terminal) Suspend() {
	if t == nil {
		SuspendProcess()
		return
	}
	t.mu.Lock()
	// A raw terminal sends no SIGTSTP, so the rest of the shell's job has to get it from here.
	stopSelf(t.restore())
	t.mu.Unlock()
	t.Resize()
	if t.keys != nil {
		t.takeKeyboard()
	}
}

// PassOnInterrupt is for a command that SIGINT has killed. If that was Ctrl-C,
// the rest of the caller's job, such as a script, now gets the signal too.
func (t *Terminal) PassOnInterrupt() {
	if t == nil || !t.interrupted.Load() {
		return
	}
	t.stop()
	_ = unix.Kill(0, unix.SIGINT)
}

func (t *Terminal) stop() {
	if t == nil || t.keys == nil {
		return
	}
	t.keys.signal()
	if t.keysDone != nil {
		<-t.keysDone
	}
	t.keys.event.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restore()
}
