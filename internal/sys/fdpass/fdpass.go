// Package fdpass hands one descriptor to another process over a Unix socket.
package fdpass

import (
	"fmt"
	"io"
	"net"
	"os"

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

// Receive returns the descriptor in the next message, whose text it discards.
func Receive(conn *net.UnixConn) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, size, _, _, err := conn.ReadMsgUnix(make([]byte, 256), control)
	if err != nil {
		return -1, err
	}
	if n == 0 {
		return -1, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, fmt.Errorf("a descriptor was lost on its way: %w", unix.EMFILE)
}
