package pid1

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/fdpass"
)

// This file is for the time before the exec that makes PID 1 of a process:
// while it is still a Go program, setting up its namespaces.

// ExitWithRunner blocks until the runner's end closes, then exits. Without it, a
// process whose runner was killed half-way could wait for ever.
func ExitWithRunner() {
	closed := []unix.PollFd{{Fd: FD, Events: unix.POLLRDHUP}}
	for closed[0].Revents == 0 {
		_, _ = unix.Poll(closed, -1) // only a signal interrupts it
	}
	os.Exit(125)
}

// LendUserNamespace returns when the runner's BorrowUserNamespace is done with it.
func LendUserNamespace() error {
	userns, err := os.Open("/proc/self/ns/user")
	if err != nil {
		return err
	}
	defer userns.Close()
	if err := unix.Sendmsg(FD, []byte{0}, unix.UnixRights(int(userns.Fd())), nil, 0); err != nil {
		return fmt.Errorf("send the user namespace: %w", err)
	}
	if n, _ := unix.Read(FD, []byte{0}); n != 1 {
		return errors.New("the runner gave up")
	}
	return nil
}

// BorrowUserNamespace calls use while the sandbox waits. If use fails, the
// channel is closed, which ends the sandbox. It is no error if the sandbox ends
// first, as whoever started it hears of that.
func (c *Channel) BorrowUserNamespace(use func(userns *os.File) error) error {
	fd, err := fdpass.Receive(c.conn)
	if err != nil {
		if c.Close(); errors.Is(err, unix.EMFILE) {
			return err
		}
		return nil
	}
	userns := os.NewFile(uintptr(fd), "user namespace")
	defer userns.Close()
	if err := use(userns); err != nil {
		c.Close()
		return err
	}
	c.tell(0)
	return nil
}
