// Package fdpass passes descriptors to another process over a Unix socket (SCM_RIGHTS).
package fdpass

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Pair returns our end of a new stream socket, and the end for another process.
func Pair() (*net.UnixConn, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	unixConn, _ := conn.(*net.UnixConn)
	return unixConn, theirs, nil
}

// Send sends text, which must not be empty, with file attached. conn must be a blocking socket.
func Send(conn *os.File, text []byte, file *os.File) error {
	raw, err := file.SyscallConn() // Unlike Fd, this never makes the file blocking.
	if err != nil {
		return err
	}
	var sent error
	err = raw.Control(func(fd uintptr) {
		sent = unix.Sendmsg(int(conn.Fd()), text, unix.UnixRights(int(fd)), nil, unix.MSG_NOSIGNAL)
	})
	return errors.Join(err, sent)
}

// ReadMessage reads the next message into text, and returns its length and its
// descriptor. fd is -1 if none was attached, or if this process had no room for it.
func ReadMessage(conn syscall.Conn, text []byte) (n, fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, -1, err
	}
	control, size := make([]byte, unix.CmsgSpace(4)), 0
	waitErr := raw.Read(func(socket uintptr) bool {
		for {
			n, size, _, _, err = unix.Recvmsg(int(socket), text, control, unix.MSG_CMSG_CLOEXEC)
			if !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
	switch {
	case waitErr != nil || err != nil:
		return 0, -1, cmp.Or(waitErr, err)
	case n == 0:
		return 0, -1, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return n, fds[0], nil
		}
	}
	return n, -1, nil
}

// Receive returns the descriptor in the next message, whose text it discards.
func Receive(conn *net.UnixConn) (int, error) {
	_, fd, err := ReadMessage(conn, make([]byte, 256))
	if err == nil && fd < 0 {
		err = fmt.Errorf("a descriptor was lost on its way: %w", unix.EMFILE)
	}
	return fd, err
}
