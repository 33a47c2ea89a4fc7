package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nflog"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/internal/sys/descriptor"
)

// Sockets are the gateway's ends inside the gateway namespace. All are
// close-on-exec, and all but the raw ones are non-blocking. Raw6 is nil on a kernel without IPv6.
type Sockets struct {
	DNSUDP, DNSTCP, RelayUDP, RelayTCP, Raw4, Raw6, Waiting, Denied *os.File
}

// ByName returns the fields by name, for passing the sockets to another process.
func (s *Sockets) ByName() map[string]**os.File {
	return map[string]**os.File{
		"dns-udp": &s.DNSUDP, "dns-tcp": &s.DNSTCP, "relay-udp": &s.RelayUDP, "relay-tcp": &s.RelayTCP,
		"raw4": &s.Raw4, "raw6": &s.Raw6, "waiting": &s.Waiting, "denied": &s.Denied,
	}
}

// CheckPolled fails if Go's poller has refused a socket that a goroutine will wait on.
func (s *Sockets) CheckPolled() error {
	if err := descriptor.CheckPolled(s.DNSUDP, s.DNSTCP, s.RelayUDP, s.Denied); err != nil {
		return fmt.Errorf("wait on a socket of the gateway: %w", err)
	}
	return nil
}

// Close closes the sockets that are open.
func (s *Sockets) Close() {
	for _, file := range s.ByName() {
		_ = (*file).Close()
	}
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
	s.Raw6, err = openRaw(unix.AF_INET6)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		wildcard, err = netip.IPv4Unspecified(), nil
	}
	s.Raw4 = keep(openRaw(unix.AF_INET))
	s.DNSUDP = keep(sock.Listen(unix.SOCK_DGRAM, netip.AddrPortFrom(wildcard, wire.DNSPort), true))
	s.DNSTCP = keep(sock.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(wildcard, wire.DNSPort), true))
	s.RelayUDP = keep(sock.Listen(unix.SOCK_DGRAM, netip.AddrPortFrom(wildcard, wire.RelayPort), true))
	s.RelayTCP = keep(sock.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(wildcard, wire.RelayPort), true))
	s.Waiting = keep(nflog.Open(wire.WaitingGroup, 0xffff))
	s.Denied = keep(nflog.Open(wire.DeniedGroup, 256))
	if err != nil {
		s.Close()
		return Sockets{}, err
	}
	return s, nil
}

// ListenLoopback listens on 127.0.0.1 and, where it exists, on ::1, in the
// calling thread's network namespace, which must be the sandbox's.
func ListenLoopback(port uint16) ([]*os.File, error) {
	v4, err := sock.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(wire.Loopback4(), port), false)
	if err != nil {
		return nil, err
	}
	v6, err := sock.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(netip.IPv6Loopback(), port), false)
	if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL) {
		return []*os.File{v4}, nil
	}
	if err != nil {
		_ = v4.Close()
		return nil, err
	}
	return []*os.File{v4, v6}, nil
}

// openRaw returns a socket that sends whole packets and receives none. It is blocking,
// which keeps it out of Go's poller. There, each packet that it sends would wake another thread.
func openRaw(family int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "raw"), nil
}
