// Package wire holds the values that the link, the ruleset and the gateway must
// agree on: addresses, ports, packet marks and NFLOG groups.
package wire

import "net/netip"

// The ports on which the gateway listens, for every address.
const (
	DNSPort   = 53
	RelayPort = 1
)

// The NFLOG groups through which the ruleset passes packets to the relay.
const (
	WaitingGroup = 1 // Granted SYNs and echo requests, logged and dropped.
	DeniedGroup  = 2 // Denied packets, logged and rejected.
)

// The marks on the packets that the relay sends through its raw sockets.
const (
	MarkNone   = 0 // A reply to the sandbox.
	MarkAccept = 1 // A replayed SYN, which the ruleset sends to the relay's listener.
	MarkReject = 2 // A replayed packet, which the ruleset rejects.
)

// MaxResolved bounds what a command can have stored by looking names up: the
// resolver's pairs of name and address, and the elements added to the ruleset.
const MaxResolved = 1 << 16

// MTU is that of the veth link. It has no hardware, so a packet can be nearly as large as IP allows.
const MTU = 65520

// The last byte of the addresses at each end of the link.
const (
	GatewayHost = 1
	SandboxHost = 2
)

// LinkAddrs returns the IPv4 and the IPv6 address of one end of the link.
// 192.0.0.0/29 is reserved for links that never leave a host, so it hides no real destination.
func LinkAddrs(host byte) [2]netip.Prefix {
	return [2]netip.Prefix{
		netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 0, host}), 30),
		netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 'p', 'o', 's', 't', 'e', 15: host}), 126),
	}
}

// OnLink reports whether addr is in one of the link's two networks.
func OnLink(addr netip.Addr) bool {
	link := LinkAddrs(GatewayHost)
	return link[0].Contains(addr) || link[1].Contains(addr)
}

// StandInRange is where names get their addresses in a run with an upstream
// proxy. It is reserved for benchmarks, so no server on the internet is in it.
func StandInRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)
}

// Loopback4 returns 127.0.0.1.
func Loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
