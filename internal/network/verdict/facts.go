package verdict

import (
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

const localhost = "localhost"

// Facts is what is known about a TCP connection, a UDP flow or a series of pings.
type Facts struct {
	// Addr is the destination. If it is invalid, it counts as a public address that no entry matches.
	Addr     netip.Addr
	Port     uint16
	Protocol policy.Protocol
	// Names are those that resolved to Addr, the oldest first.
	Names []Name

	// Hosts are those that TLS or HTTP gave, exactly as they were sent.
	Hosts []string
	// TunnelPort is the port in an HTTP CONNECT request, or zero. Hosts then holds the request's target.
	TunnelPort uint16
	// Unreadable says that the client began with TLS or HTTP whose hosts could not be read.
	Unreadable bool
	// Opening is what the client's first bytes are.
	Opening Opening
	// Site is set once the connection is being decrypted, to that of its verdict.
	Site Site
	// Started says that bytes from the client have been passed on to the server.
	Started bool

	// Runs reports whether the connection's owner runs binary. It is called only
	// when that decides the verdict. Nil is an unknown owner.
	Runs func(binary string) bool
	// Own lists the host's own addresses, normalised. Only Addr and a CONNECT target are looked for in it.
	Own []netip.Addr
	// Proxied says that the run has an upstream proxy, so that names have stand-in addresses.
	Proxied bool
	// Search is the host's list of DNS search domains.
	Search []string

	// Previous is the last verdict on this connection, if it has had one.
	Previous Verdict
}

// Name is a name that the sandbox looked up.
type Name struct {
	Asked string
	// Full is Asked with the search domain that the resolver added, or empty if it added none.
	Full string
}

// isStandIn reports whether Addr only stands for a name, which the upstream proxy resolves.
func (f *Facts) isStandIn() bool { return f.Proxied && wire.StandInRange().Contains(f.Addr) }

func (f *Facts) isOwn(addr netip.Addr) bool {
	return len(f.Own) > 0 && slices.Contains(f.Own, policy.NormalizeAddr(addr))
}

// find returns the entry of Names for name. If there is none, it returns one without a full name.
func (f *Facts) find(name string) (_ Name, resolved bool) {
	for _, n := range slices.Backward(f.Names) {
		if n.Asked == name {
			return n, true
		}
	}
	return Name{Asked: name}, false
}

// spellings returns the hosts that stand for name: itself and its full form, or else the address.
func (f *Facts) spellings(name Name) []string {
	switch {
	case f.Addr.IsLoopback() && (name.Asked == "" || name.Asked == localhost):
		return []string{wire.Loopback4().String(), netip.IPv6Loopback().String(), localhost}
	case name.Asked == "":
		return []string{f.Addr.String()}
	case name.Full == "":
		return []string{name.Asked}
	}
	return []string{name.Asked, name.Full}
}

// LookedUpAs returns the name under which the client got Addr for typed: with a
// search domain if the client added one, and otherwise typed itself.
func (f *Facts) LookedUpAs(typed string) string {
	for _, suffix := range f.Search {
		if full, resolved := f.find(typed + "." + suffix); resolved {
			if _, asTyped := f.find(typed); asTyped {
				break
			}
			return full.Asked
		}
	}
	return typed
}

// grantedExpansion returns a name that resolved to Addr, is granted exactly, and
// is short plus a search domain. TLS and HTTP carry a name as it was typed.
func (f *Facts) grantedExpansion(network *policy.Network, short string) (Name, bool) {
	for _, suffix := range f.Search {
		if full, resolved := f.find(short + "." + suffix); resolved && GrantsExactly(network, full.Asked) {
			return full, true
		}
	}
	return Name{}, false
}
