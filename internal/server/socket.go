package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

// openSocket takes the socket that systemd passed, or else makes one at path.
func openSocket(path string) (*net.UnixListener, error) {
	passed, err := activation.Listeners()
	switch {
	case err != nil:
		return nil, err
	case len(passed) == 0 && path == "":
		return nil, service.Usagef("--socket is missing")
	case len(passed) == 0:
		return createSocket(path)
	}
	// Runs are kept from the socket by its path, so it needs one.
	socket, ok := passed[0].(*net.UnixListener)
	if len(passed) > 1 || !ok || socket.Addr().Network() != "unix" || !filepath.IsAbs(socket.Addr().String()) {
		return nil, service.Usagef("systemd must pass one Unix stream socket: give the socket unit one ListenStream=, with a path")
	}
	if path != "" && filepath.Clean(path) != socket.Addr().String() {
		return nil, service.Usagef("--socket is %s, but systemd passed %s: leave the flag out", path, socket.Addr())
	}
	return socket, nil
}

// createSocket makes a socket of mode 0600. Closing it removes the file.
func createSocket(path string) (*net.UnixListener, error) {
	if longest := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > longest {
		return nil, service.Usagef("--socket: %s is longer than the %d bytes that a socket's path can have", path, longest)
	}
	// With the lock, one of two servers that start together cannot take the other's socket for a stale one.
	dir, _ := filepath.Split(path)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	lock, err := flock.OpenContext(ctx, dir, os.O_RDONLY, unix.LOCK_EX)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, policy.Problem{Code: code.InUse, Message: "another process keeps " + dir + " locked", Hint: "put --socket in a folder of your own"}
	} else if err != nil {
		return nil, policy.Problem{Code: code.PathNotFound, Message: fmt.Sprintf("cannot make the socket: %v", err)}
	}
	defer lock.Release()
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// The file gets the mode that the socket has before it is bound.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return onDescriptor(raw, func(fd int) error { return unix.Fchmod(fd, 0o600) })
	}}
	socket, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	return socket.(*net.UnixListener), nil
}

// removeStale removes a socket that nothing listens on, and refuses any other file.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != os.ModeSocket:
		return policy.Problem{Code: code.InUse, Message: path + " exists, and is not a socket", Hint: "choose another --socket"}
	}
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return os.Remove(path)
	} else if err != nil {
		return fmt.Errorf("cannot tell whether %s is in use: %w", path, err)
	}
	conn.Close()
	return policy.Problem{Code: code.InUse, Message: "a server already listens on " + path, Hint: "stop it, or choose another --socket"}
}

func onDescriptor(raw syscall.RawConn, work func(fd int) error) error {
	var err error
	if closed := raw.Control(func(fd uintptr) { err = work(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
