package sock

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// backlog is the length of a listener's accept queue: enough for every flow that the relay can have.
const backlog = 4096

// Listen binds a socket. A transparent one (IP_TRANSPARENT) receives for any address.
func Listen(kind int, at netip.AddrPort, transparent bool) (*os.File, error) {
	fd, err := Open(Family(at.Addr()), kind, 0)
	if err == nil {
		if err = bind(fd, kind, at, transparent); err == nil {
			return os.NewFile(uintptr(fd), at.String()), nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("listen on %s: %w", at, err)
}

func bind(fd, kind int, at netip.AddrPort, transparent bool) error {
	v6, stream := at.Addr().Is6(), kind == unix.SOCK_STREAM
	for _, option := range []struct {
		wanted             bool
		level, name, value int
	}{
		{v6, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0},
		{transparent, unix.SOL_IP, unix.IP_TRANSPARENT, 1}, // One flag serves both families.
		{stream, unix.SOL_TCP, unix.TCP_NODELAY, 1},        // Accepted sockets inherit it.
		{!stream, unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1},
		{!stream && v6, unix.SOL_IPV6, unix.IPV6_RECVORIGDSTADDR, 1},
	} {
		if !option.wanted {
			continue
		}
		if err := unix.SetsockoptInt(fd, option.level, option.name, option.value); err != nil {
			return err
		}
	}
	if !stream {
		EnlargeBuffers(fd)
	}
	if err := unix.Bind(fd, Sockaddr(at)); err != nil || !stream {
		return err
	}
	// A veth is never congested, and the host's choice may spend time on pacing.
	_ = unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, "reno")
	return unix.Listen(fd, backlog)
}

// EnlargeBuffers lets a datagram socket queue a burst that comes faster than the
// gateway relays it. Memory is used only while packets are queued.
func EnlargeBuffers(fd int) {
	const size = 4 << 20
	// Only the host's root may exceed net.core.rmem_max and wmem_max.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size)
	}
}
