// Package sock has the socket plumbing that the resolver and the relay share.
package sock

import (
	"io"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Socket is a descriptor in the Go runtime's poller. Relayed TCP connections use the relay's own epoll loop instead.
// Close is safe at any time, and interrupts whoever waits.
type Socket struct {
	*os.File
	Raw syscall.RawConn
}

// Open returns a new socket that is non-blocking and close-on-exec.
func Open(family, kind, protocol int) (int, error) {
	return unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
}

func Adopt(fd int) Socket { return Wrap(os.NewFile(uintptr(fd), "socket")) }

func Wrap(file *os.File) Socket {
	raw, _ := file.SyscallConn() // It fails only for a nil file.
	return Socket{file, raw}
}

// Control runs a system call that does not block.
func (s Socket) Control(call func(fd int) error) (err error) {
	if s.File == nil {
		return os.ErrClosed
	}
	if closed := s.Raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// LocalAddr returns the address that the socket is bound to.
func (s Socket) LocalAddr() (at netip.AddrPort, err error) {
	err = s.Control(func(fd int) error {
		name, err := unix.Getsockname(fd)
		at = AddrPort(name)
		return err
	})
	return at, err
}

// Detach takes a descriptor away from the runtime's poller, and closes its holder.
func Detach(holder interface {
	syscall.Conn
	io.Closer
}) (fd int, err error) {
	defer holder.Close()
	raw, err := holder.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := raw.Control(func(held uintptr) { fd, err = unix.FcntlInt(held, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return -1, closed
	}
	return fd, err
}

// MarkBroken makes closing the connection send a RST instead of a FIN.
func MarkBroken(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

func Reset(fd int) {
	MarkBroken(fd)
	_ = unix.Close(fd)
}

func Family(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func Sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// AddrPort undoes the mapping that a dual-stack socket applies to IPv4.
func AddrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}
