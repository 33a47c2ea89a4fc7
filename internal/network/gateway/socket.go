package gateway

import (
	"io"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket is a descriptor in the runtime's poller, for all that is not a TCP flow.
// Close is safe at any time, and interrupts whoever waits.
type socket struct {
	*os.File
	raw syscall.RawConn
}

func newDescriptor(family, kind, protocol int) (int, error) {
	return unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
}

func adopt(fd int) socket { return wrap(os.NewFile(uintptr(fd), "socket")) }

func wrap(file *os.File) socket {
	raw, _ := file.SyscallConn() // It fails only for a nil file.
	return socket{file, raw}
}

// control runs a call that does not wait.
func (s socket) control(call func(fd int) error) (err error) {
	if s.File == nil {
		return os.ErrClosed
	}
	if closed := s.raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// detach takes a descriptor away from the runtime's poller, and closes its holder.
func detach(holder interface {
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

// markBroken makes a connection's close show to its peer as an error and not an end.
func markBroken(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

func reset(fd int) {
	markBroken(fd)
	_ = unix.Close(fd)
}

// queued returns the length of one of the kernel's queues, named by its ioctl.
// A connection that has died has nothing left to send.
func queued(fd int, queue uint) (n int) {
	if _, err := unix.Getpeername(fd); err == nil {
		n, _ = unix.IoctlGetInt(fd, queue)
	}
	return n
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// addrPort undoes the mapping that a dual-stack socket applies to IPv4.
func addrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
