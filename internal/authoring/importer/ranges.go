package importer

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// prefixes parses a constant list of CIDR ranges.
func prefixes(list string) []netip.Prefix {
	var all []netip.Prefix
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// outermost sorts ranges, and drops those that lie inside another.
func outermost(ranges []netip.Prefix) []netip.Prefix {
	var kept []netip.Prefix
	for _, p := range slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare) {
		if len(kept) == 0 || !contains(kept[len(kept)-1], p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// without calls yield with each part of p that lies in none of holes, until it
// returns false. The holes come from [outermost].
func without(p netip.Prefix, holes []netip.Prefix, yield func(netip.Prefix) bool) bool {
	i, found := slices.BinarySearchFunc(holes, p, netip.Prefix.Compare)
	switch {
	case found, i > 0 && contains(holes[i-1], p):
		return true
	case i == len(holes) || !contains(p, holes[i]):
		return yield(p)
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return without(netip.PrefixFrom(p.Addr(), p.Bits()+1), holes, yield) &&
		without(netip.PrefixFrom(upper, p.Bits()+1), holes, yield)
}

// sharePort takes two sorted lists.
func sharePort(a, b []policy.PortRange) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return slices.ContainsFunc(a, func(r policy.PortRange) bool {
		i, _ := slices.BinarySearchFunc(b, r.From, func(other policy.PortRange, port uint16) int {
			return int(other.To) - int(port)
		})
		return i < len(b) && b[i].From <= r.To
	})
}
