package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nflog"
)

// What the ruleset and the gateway agree on.
const (
	dnsPort   = 53
	relayPort = 1

	waitingGroup = 1 // Granted SYNs and echo requests, logged and dropped.
	deniedGroup  = 2 // Denied packets, logged and rejected.

	markNone   = 0 // A reply to the sandbox.
	markAccept = 1 // A replayed SYN that goes to the relay's listener.
	markReject = 2 // A replayed packet that the kernel refuses for us.
)

// Sockets are the gateway's ends inside the gateway namespace. All are
// non-blocking and close-on-exec. Raw6 is nil on a kernel without IPv6.
type Sockets struct {
	DNSUDP, DNSTCP, RelayUDP, RelayTCP, Raw4, Raw6, Waiting, Denied *os.File
}

// slots lists the fields with Raw6 last, so that it can be left out.
func (s *Sockets) slots() []**os.File {
	return []**os.File{&s.DNSUDP, &s.DNSTCP, &s.RelayUDP, &s.RelayTCP, &s.Waiting, &s.Denied, &s.Raw4, &s.Raw6}
}

// Files returns the sockets that exist, in the order that [SocketsFrom] expects.
func (s Sockets) Files() (files []*os.File) {
	for _, slot := range s.slots() {
		if *slot != nil {
			files = append(files, *slot)
		}
	}
	return files
}

// SocketsFrom is the inverse of [Sockets.Files].
func SocketsFrom(files []*os.File) (s Sockets) {
	for i, slot := range s.slots() {
		if i < len(files) {
			*slot = files[i]
		}
	}
	return s
}

// OpenSockets opens the sockets in the calling thread's network namespace,
// which must be the gateway's.
func OpenSockets() (s Sockets, err error) {
	keep := func(file *os.File, failure error) *os.File {
		if err == nil {
			err = failure
		}
		return file
	}
	wildcard := netip.IPv6Unspecified()
	if s.Raw6, err = openRaw(unix.AF_INET6); errors.Is(err, unix.EAFNOSUPPORT) {
		wildcard, err = netip.IPv4Unspecified(), nil
	}
	s.Raw4 = keep(openRaw(unix.AF_INET))
	s.DNSUDP = keep(listen(unix.SOCK_DGRAM, netip.AddrPortFrom(wildcard, dnsPort), true))
	s.DNSTCP = keep(listen(unix.SOCK_STREAM, netip.AddrPortFrom(wildcard, dnsPort), true))
	s.RelayUDP = keep(listen(unix.SOCK_DGRAM, netip.AddrPortFrom(wildcard, relayPort), true))
	s.RelayTCP = keep(listen(unix.SOCK_STREAM, netip.AddrPortFrom(wildcard, relayPort), true))
	s.Waiting = keep(nflog.Open(waitingGroup, 0xffff))
	s.Denied = keep(nflog.Open(deniedGroup, 256))
	if err != nil {
		closeAll(s.Files())
		return Sockets{}, err
	}
	return s, nil
}

// ListenLoopback listens on 127.0.0.1 and, where it exists, on ::1, in the
// calling thread's network namespace, which must be the sandbox's.
func ListenLoopback(port uint16) ([]*os.File, error) {
	v4, err := listen(unix.SOCK_STREAM, netip.AddrPortFrom(loopback4(), port), false)
	if err != nil {
		return nil, err
	}
	v6, err := listen(unix.SOCK_STREAM, netip.AddrPortFrom(netip.IPv6Loopback(), port), false)
	if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL) {
		return []*os.File{v4}, nil
	}
	if err != nil {
		_ = v4.Close()
		return nil, err
	}
	return []*os.File{v4, v6}, nil
}

// openRaw returns a socket that sends whole packets and receives none.
func openRaw(family int) (*os.File, error) {
	fd, err := newDescriptor(family, unix.SOCK_RAW, unix.IPPROTO_RAW)
	if err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "raw"), nil
}

// listen binds a socket. A transparent one stands in for any address.
func listen(kind int, at netip.AddrPort, transparent bool) (*os.File, error) {
	fd, err := newDescriptor(familyOf(at.Addr()), kind, 0)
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
		enlargeBuffers(fd)
	}
	if err := unix.Bind(fd, sockaddr(at)); err != nil || !stream {
		return err
	}
	// A veth is never congested, and the host's choice may spend time on pacing.
	_ = unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, "reno")
	return unix.Listen(fd, maxFlows)
}

// enlargeBuffers lets a datagram socket queue a burst that comes faster than the
// gateway relays it. Memory is used only while packets are queued.
func enlargeBuffers(fd int) {
	const size = 4 << 20
	// Only the host's root may exceed net.core.rmem_max and wmem_max.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size)
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
