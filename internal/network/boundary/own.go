package boundary

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
	"github.com/postern/postern/internal/network/rtnl"
	"github.com/postern/postern/netns"
	"github.com/postern/postern/policy"
)

// OwnAddresses returns the addresses of the caller's network namespace and of
// the gateway, which is what [firewall.Compile] takes. Unguarded, the gateway's
// would pass for a destination, and the sandbox could answer connections from it.
func OwnAddresses() ([]netip.Addr, error) {
	host, err := rtnl.Open()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	defer host.Close()
	list, err := host.AddrList(nil, netlink.FAMILY_ALL)
	for tries := 0; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 10; tries++ {
		list, err = host.AddrList(nil, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	v4, v6 := netns.GatewayAddrs()
	addrs := []netip.Addr{v4, v6}
	for _, a := range list {
		if addr, ok := netip.AddrFromSlice(a.IP); ok {
			addrs = append(addrs, policy.NormalizeAddr(addr))
		}
	}
	return addrs, nil
}

// ownAddresses follows the host's addresses through a run. The kernel queues a
// notice on a socket for each change, so finding that socket empty proves, in
// one system call, that the list is still right.
type ownAddresses struct {
	mu      sync.Mutex
	notices int
	stale   bool
	addrs   []netip.Addr
}

func watchOwnAddresses() (*ownAddresses, error) {
	fd, err := nlmsg.Open(unix.NETLINK_ROUTE, unix.SOCK_NONBLOCK)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
		if err == nil {
			return &ownAddresses{notices: fd, stale: true}, nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("watch the host's addresses: %w", err)
}

// current returns a list that the caller must not change.
func (o *ownAddresses) current() (_ []netip.Addr, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for {
		var notice [1]byte
		_, err := unix.Read(o.notices, notice[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		// ENOBUFS means that notices were lost.
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return nil, fmt.Errorf("watch the host's addresses: %w", err)
		}
		o.stale = true
	}
	if o.stale {
		o.addrs, err = OwnAddresses()
		o.stale = err != nil
	}
	return o.addrs, err
}

// contains returns true if the addresses cannot be listed, so that the connection is denied.
func (o *ownAddresses) contains(addr netip.Addr) bool {
	addrs, err := o.current()
	return err != nil || slices.Contains(addrs, policy.NormalizeAddr(addr))
}

func (o *ownAddresses) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = unix.Close(o.notices)
	o.notices = -1
}
