package pid1

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/fdpass"
)

// This file is the use of the socket by the stage, before it executes PID 1.

// ExitWithRunner blocks until the runner's end closes, then exits. Without it, a
// stage whose runner was killed during the set-up could wait for ever.
func ExitWithRunner() {
	closed := []unix.PollFd{{Fd: FD, Events: unix.POLLRDHUP}}
	for closed[0].Revents == 0 {
		_, _ = unix.Poll(closed, -1) // only a signal interrupts it
	}
	os.Exit(125)
}

// SendFiles sends each to the runner, for [Channel.ReceiveFile].
func SendFiles(files ...*os.File) error {
	for _, file := range files {
		if err := unix.Sendmsg(FD, []byte{0}, unix.UnixRights(int(file.Fd())), nil, 0); err != nil {
			return fmt.Errorf("send %s to the runner: %w", file.Name(), err)
		}
	}
	return nil
}

// ReceiveFile returns the next file that the stage has sent.
func (c *Channel) ReceiveFile() (*os.File, error) {
	fd, err := fdpass.Receive(c.conn)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "from the stage"), nil
}

// SendUserNamespace sends the stage's user namespace to the runner, and waits
// until [Channel.WithUserNamespace] has used it.
func SendUserNamespace() error {
	userns, err := os.Open("/proc/self/ns/user")
	if err != nil {
		return err
	}
	defer userns.Close()
	if err := SendFiles(userns); err != nil {
		return err
	}
	if n, _ := unix.Read(FD, []byte{0}); n != 1 {
		return errors.New("the runner gave up")
	}
	return nil
}

// WithUserNamespace calls use while the sandbox waits. If use fails, the
// channel is closed, which ends the sandbox. It is no error if the stage exits
// first, as starting the container then fails with the cause.
func (c *Channel) WithUserNamespace(use func(userns *os.File) error) error {
	userns, err := c.ReceiveFile()
	if err != nil {
		c.Close()
		if errors.Is(err, unix.EMFILE) {
			return err
		}
		return nil
	}
	defer userns.Close()
	if err := use(userns); err != nil {
		c.Close()
		return err
	}
	c.send(0)
	return nil
}
