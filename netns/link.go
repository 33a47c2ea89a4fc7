package netns

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/rtnl"
	"github.com/postern/postern/internal/network/wire"
)

const (
	// The link is never congested, and the host's choice, such as BBR, would spend
	// time on pacing. Every kernel has this one.
	congestionControl = "reno"
	// The kernel delays a carrier change by up to a second when both ends of a
	// veth have the same index, as they would in two fresh namespaces.
	gatewayIndex  = 100
	loopbackIndex = 1
	// IN6_ADDR_GEN_MODE_NONE: no link-local address, and so no router solicitation.
	noLinkLocal = 1
	// forever is an address lifetime that never ends.
	forever = math.MaxUint32
)

// GatewayAddrs returns the gateway's addresses, the same in every pair.
func GatewayAddrs() (v4, v6 netip.Addr) {
	both := wire.LinkAddrs(wire.GatewayHost)
	return both[0].Addr(), both[1].Addr()
}

func hardwareAddr(host byte) net.HardwareAddr { return net.HardwareAddr{2, 'p', 'o', 's', 't', host} }

// end is one namespace while it is being configured.
type end struct {
	*netlink.Handle
	host, peer byte
	link       netlink.Link
	ipv6       bool
	// deprecated marks the link's IPv6 address as one that clients should avoid.
	deprecated bool
}

// Connect creates the gateway's namespace and links the two. The sandbox gets
// eth0 and default routes to the gateway, where every other address is local, so
// that a transparent socket can answer for any destination. IPv6 is left out if
// the kernel has none. Clients in the sandbox prefer the address family that they
// would in the caller's network namespace. It needs CAP_NET_ADMIN too.
func (p *Pair) Connect() error {
	if err := create(&p.Gateway); err != nil {
		return err
	}
	gateway := &end{host: wire.GatewayHost, peer: wire.SandboxHost}
	if err := gateway.open(p.Gateway, tuneGateway); err != nil {
		return err
	}
	defer gateway.Close()
	preferred := hostPreference()
	sandbox := &end{host: wire.SandboxHost, peer: wire.GatewayHost, deprecated: !preferred.uniqueLocal}
	if err := sandbox.open(p.Sandbox, tuneSandbox); err != nil {
		return err
	}
	defer sandbox.Close()

	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.Index, veth.HardwareAddr = "sandbox", gatewayIndex, hardwareAddr(wire.GatewayHost)
	veth.PeerName, veth.PeerHardwareAddr = "eth0", hardwareAddr(wire.SandboxHost)
	veth.PeerNamespace = netlink.NsFd(p.Sandbox.Fd())
	// Left to itself the kernel makes a queue for each CPU, then removes all but
	// one and waits for RCU.
	veth.MTU, veth.NumTxQueues, veth.NumRxQueues = wire.MTU, 1, 1
	err := gateway.LinkAdd(veth)
	if err != nil {
		return fmt.Errorf("create a veth link: %w", err)
	}
	gateway.link = veth
	if sandbox.link, err = sandbox.LinkByName(veth.PeerName); err != nil {
		return fmt.Errorf("find the sandbox's link: %w", err)
	}
	// An IPv6 address makes the gateway send a multicast report, for which the sandbox should have a route by then.
	for _, step := range []func() error{gateway.up, sandbox.up, sandbox.address, gateway.address} {
		if err := step(); err != nil {
			return fmt.Errorf("configure the veth link: %w", err)
		}
	}
	if preferred.global && sandbox.ipv6 {
		if err := addGlobalSource(gateway, sandbox); err != nil {
			return fmt.Errorf("configure the veth link: %w", err)
		}
	}
	// The end that came up first drops packets until the kernel has handled its
	// carrier. Asking about the link makes it do so now.
	if _, err := gateway.LinkByIndex(gatewayIndex); err != nil {
		return fmt.Errorf("find the gateway's link: %w", err)
	}
	return nil
}

func (e *end) open(ns *os.File, tune func(ipv6 bool) error) error {
	return Do(ns, func() (err error) {
		e.ipv6 = hasIPv6()
		// Containers mount /proc/sys read-only. The settings are conveniences,
		// and nothing that is enforced depends on them.
		if err := tune(e.ipv6); err != nil && !errors.Is(err, unix.EROFS) {
			return fmt.Errorf("configure a network namespace: %w", err)
		}
		e.Handle, err = rtnl.Open()
		return err
	})
}

func (e *end) up() error {
	if e.ipv6 {
		if err := e.LinkSetIP6AddrGenMode(e.link, noLinkLocal); err != nil {
			return err
		}
	}
	if err := e.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return err
	}
	return e.LinkSetUp(e.link)
}

// address gives the end its address, neighbour and default route in each family.
func (e *end) address() error {
	for i, own := range wire.LinkAddrs(e.host) {
		if own.Addr().Is6() && !e.ipv6 {
			continue
		}
		peer, index := wire.LinkAddrs(e.peer)[i].Addr().AsSlice(), e.link.Attrs().Index
		if err := e.assign(own, e.deprecated && own.Addr().Is6()); err != nil {
			return err
		}
		// Permanent entries do not count against the host-wide neighbour table.
		neighbour := &netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: peer, HardwareAddr: hardwareAddr(e.peer)}
		if err := e.NeighAdd(neighbour); err != nil {
			return fmt.Errorf("add the neighbour of %s: %w", own, err)
		}
		route := &netlink.Route{LinkIndex: index, Gw: peer, Congctl: congestionControl}
		if e.host == wire.GatewayHost {
			// In the main table, so that the link's own, longer prefix wins.
			route = &netlink.Route{LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_MAIN}
		}
		route.Dst = ipNet(netip.PrefixFrom(own.Addr(), 0).Masked())
		if err := e.RouteAdd(route); err != nil {
			return fmt.Errorf("add the default route of %s: %w", own, err)
		}
	}
	return nil
}

// assign adds an address that can receive packets as soon as the call returns.
func (e *end) assign(own netip.Prefix, deprecated bool) error {
	addr := &netlink.Addr{IPNet: ipNet(own), Flags: unix.IFA_F_NODAD}
	if deprecated {
		addr.PreferedLft, addr.ValidLft = 0, forever
	}
	if err := e.AddrAdd(e.link, addr); err != nil {
		return fmt.Errorf("add address %s: %w", own, err)
	}
	if own.Addr().Is4() {
		return nil
	}
	// The kernel adds an IPv6 address's local route from a work queue, which under
	// load runs after the command has started. This copy has a higher metric, so
	// the two do not collide.
	local := &netlink.Route{
		LinkIndex: e.link.Attrs().Index, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL,
		Dst: ipNet(netip.PrefixFrom(own.Addr(), 128)),
	}
	if err := e.RouteAdd(local); err != nil {
		return fmt.Errorf("add the local route of %s: %w", own, err)
	}
	return nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
