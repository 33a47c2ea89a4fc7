package policy

import (
	"net/netip"
	"slices"
)

// localNAT64 is the schemePorts prefix of a network's own translator (RFC 8215).
// Unlike a embedding's, its addresses stay IPv6 in entries and are private. The
// IPv4 address inside can only restrict them further: deny entries cover it,
// and so does a guard stricter than private.
func localNAT64() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom16([16]byte{0x00, 0x64, 0xff, 0x9b, 0x00, 0x01}), 96)
}

// toLocalNAT64 returns the part of localNAT64 that is translated to v4.
func toLocalNAT64(v4 netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(embed(localNAT64(), v4.Addr()).Addr(), localNAT64().Bits()+v4.Bits())
}

// denying returns the deny entries that match t.
func (n *Network) denying(t target) []*Entry {
	entries := n.deny.matching(t.name, t.addr)
	if localNAT64().Contains(t.addr) {
		bytes := t.addr.As16()
		entries = append(entries, n.deny.matching("", netip.AddrFrom4([4]byte(bytes[12:])))...)
	}
	return entries
}

// withLocalNAT64 returns deny with the localNAT64 forms of its IPv4 entries, if
// an address grant opens some of that range. Otherwise a filter needs none.
func withLocalNAT64(deny, grants []Entry) []Entry {
	opens := func(e Entry) bool { return e.Prefix.Overlaps(localNAT64()) && guardOf(e.Prefix).class != public }
	if !slices.ContainsFunc(grants, opens) {
		return deny
	}
	all := slices.Clone(deny)
	for _, e := range deny {
		if e.Prefix.Addr().Is4() {
			e.ID, e.Prefix = e.Label(), toLocalNAT64(e.Prefix)
			all = append(all, e)
		}
	}
	return all
}
