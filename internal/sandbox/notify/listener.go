// Package notify answers the system calls that the sandbox's filter sends to its
// listener. It enforces nothing: without a listener, those calls fail with ENOSYS.
package notify

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/seccomp"
)

// request is the kernel's struct seccomp_notif.
type request struct {
	id        uint64
	pid, _    uint32
	number, _ uint32
	_         uint64
	args      [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// Call is a system call whose thread waits for an [Answer].
type Call struct {
	Name string
	Args [6]uint64

	id       uint64
	pid      int
	listener *Listener
}

// Answer is the errno with which a call returns without being made, or [Continue].
type Answer syscall.Errno

// The usual answers. Continue has the kernel make the call.
const (
	Succeed  Answer = 0
	Refuse          = Answer(unix.EPERM)
	Continue        = ^Answer(0)
)

// Listener serves one sandbox.
type Listener struct {
	file *os.File
	raw  syscall.RawConn
}

// Listen takes over fd, and calls answer for one call at a time until Close.
func Listen(fd int, answer func(*Call) Answer) (*Listener, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	l := &Listener{file: os.NewFile(uintptr(fd), "seccomp listener")}
	if err := descriptor.CheckPolled(l.file); err != nil {
		l.Close()
		return nil, err
	}
	l.raw, _ = l.file.SyscallConn() // It fails only for a nil file.
	go l.serve(answer)
	return l, nil
}

// Close does not wait for an answer that is being worked out.
func (l *Listener) Close() { l.file.Close() }

func (l *Listener) serve(answer func(*Call) Answer) {
	defer l.Close() // Calls then fail, and do not wait for ever.
	names := map[uint32]string{}
	for {
		req, err := l.receive()
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINTR) { // A signal has interrupted the call, or us.
			continue
		} else if err != nil {
			return
		}
		if names[req.number] == "" {
			names[req.number] = seccomp.Name(req.number)
		}
		reply := response{id: req.id}
		given := answer(&Call{Name: names[req.number], Args: req.args, id: req.id, pid: int(req.pid), listener: l})
		if given == Continue {
			reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		} else {
			reply.errno = -int32(given)
		}
		err = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return
		}
	}
}

// receive polls first, because the ioctl blocks even on a non-blocking descriptor.
func (l *Listener) receive() (req request, _ error) {
	ready := []unix.PollFd{{Events: unix.POLLIN}}
	var pollErr error
	err := l.raw.Read(func(fd uintptr) bool {
		ready[0].Fd = int32(fd)
		_, pollErr = unix.Poll(ready, 0)
		return pollErr != nil || ready[0].Revents != 0
	})
	switch {
	case err != nil && l.raw.Control(func(uintptr) {}) != nil, ready[0].Revents&unix.POLLHUP != 0:
		return req, os.ErrClosed
	case pollErr != nil:
		return req, pollErr
	case ready[0].Revents&unix.POLLIN == 0:
		// The kernel reports POLLERR if a signal comes while it waits for the listener's lock.
		time.Sleep(time.Millisecond)
		return req, unix.EINTR
	}
	err = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&req))
	return req, err
}

func (l *Listener) ioctl(op uintptr, arg unsafe.Pointer) error {
	errno := unix.EINTR
	err := l.raw.Control(func(fd uintptr) {
		for errno == unix.EINTR {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, op, uintptr(arg))
		}
	})
	if err == nil && errno != 0 {
		return errno
	}
	return err
}

// waiting reports whether the thread still waits, so that its id has not been reused.
func (c *Call) waiting() bool {
	return c.listener.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)) == nil
}
