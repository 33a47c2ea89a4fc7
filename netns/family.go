package netns

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/postern/postern/internal/network/rtnl"
	"github.com/postern/postern/internal/network/wire"
)

// preference says which IPv6 destinations a client should try before IPv4 ones.
//
// Clients sort a name's addresses by the source address that each would use
// (RFC 6724), and try IPv6 first only if source and destination are both global,
// or both unique local. So the sandbox's addresses can give it the host's order,
// while both families stay routed for a host that gains one during the run.
type preference struct{ global, uniqueLocal bool }

// hostPreference reads the calling thread's network namespace.
func hostPreference() preference {
	// Only the order of addresses depends on this, so a partial list will do, or none.
	host, err := rtnl.Open()
	if err != nil {
		return preference{}
	}
	defer host.Close()
	list, _ := host.AddrList(nil, netlink.FAMILY_ALL)
	has := func(is func(netip.Addr) bool) bool {
		return slices.ContainsFunc(list, func(a netlink.Addr) bool {
			addr, _ := netip.AddrFromSlice(a.IP)
			return addr.IsGlobalUnicast() && is(addr.Unmap())
		})
	}
	if has(netip.Addr.Is6) && !has(netip.Addr.Is4) {
		return preference{global: true, uniqueLocal: true}
	}
	return preference{
		global:      has(func(a netip.Addr) bool { return a.Is6() && !a.IsPrivate() }) && routesGlobalIPv6(host),
		uniqueLocal: has(func(a netip.Addr) bool { return a.Is6() && a.IsPrivate() }),
	}
}

// routesGlobalIPv6 asks the routing table about the first address of 2000::/3. It sends nothing.
func routesGlobalIPv6(host *netlink.Handle) bool {
	_, err := host.RouteGet(net.IP{0x20, 15: 0})
	return err == nil
}

// globalSource is the sandbox's second IPv6 address. Clients take it for a global
// one, but 100::/64 is reserved for traffic to discard, so it hides no real destination.
func globalSource() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom16([16]byte{1, 15: wire.SandboxHost}), 128)
}

// addGlobalSource gives the sandbox that address, and the gateway a route to it.
func addGlobalSource(gateway, sandbox *end) error {
	if err := sandbox.assign(globalSource(), false); err != nil {
		return err
	}
	via := wire.LinkAddrs(wire.SandboxHost)[1].Addr()
	route := &netlink.Route{LinkIndex: gatewayIndex, Dst: ipNet(globalSource()), Gw: via.AsSlice()}
	if err := gateway.RouteAdd(route); err != nil {
		return fmt.Errorf("add the route to %s: %w", globalSource(), err)
	}
	return nil
}
