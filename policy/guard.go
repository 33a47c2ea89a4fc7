package policy

import (
	"net/netip"
	"slices"
	"sync"
)

// class says what it takes to reach an address.
type class uint8

const (
	public      class = iota // any grant
	private                  // an exact name, or an address grant inside the range
	sensitive                // a grant of that single address
	loopback                 // a grant of localhost
	unreachable              // nothing
)

type guard struct {
	prefix netip.Prefix
	class  class
	kind   string
}

// guards lists what is not public. The first match counts, so a range comes
// before any that contains it.
var guards = sync.OnceValue(func() []guard {
	var table []guard
	add := func(c class, kind string, prefixes ...string) {
		for _, p := range prefixes {
			table = append(table, guard{netip.MustParsePrefix(p), c, kind})
		}
	}
	add(loopback, "loopback", "127.0.0.0/8", "::1/128")
	add(unreachable, "unspecified", "0.0.0.0/8", "::/64")
	add(unreachable, "multicast", "224.0.0.0/4", "ff00::/8")
	add(unreachable, "broadcast", "255.255.255.255/32")
	add(sensitive, "metadata", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::/32", "fd20:ce::254/128", // AWS, Google
		"fd00:c1::a9fe:a9fe/128", "fd00:42::42/128", // Oracle, Scaleway
		"fd00:a9fe:a9fe::1/128", "fd00:100::100:200/128") // Akamai, Alibaba
	add(sensitive, "link-local", "169.254.0.0/16", "fe80::/10")
	// A Teredo address holds two IPv4 addresses, in places that no range can match.
	add(sensitive, "Teredo", "2001::/32")
	for _, g := range table {
		if g.prefix.Addr().Is4() {
			table = append(table, guard{toLocalNAT64(g.prefix), sensitive, g.kind})
		}
	}
	add(private, "private", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10",
		"fc00::/7", "fec0::/10", "64:ff9b:1::/48")
	// The internet does not route these, so whatever answers there is internal.
	add(private, "special-purpose", "192.0.0.0/24", "192.88.99.2/32", "198.18.0.0/15", "240.0.0.0/4",
		"100::/63", "2001:2::/48", "5f00::/16",
		"34.118.224.0/20") // GKE's default range for Services
	return table
})

// guardOf returns the narrowest guard that holds all of p, or else a public one.
func guardOf(p netip.Prefix) guard {
	if !p.IsValid() {
		return guard{}
	}
	for _, g := range guards() {
		if within(p, g.prefix) {
			return g
		}
	}
	return guard{}
}

// classify takes a normalised address.
func classify(addr netip.Addr, own bool) guard {
	g := guardOf(single(addr))
	if own && g.class < sensitive {
		return guard{class: sensitive, kind: "host"}
	}
	return g
}

// reaches reports whether the guard lets a grant open the addresses of class c
// that it matches.
func (e Entry) reaches(c class) bool {
	switch c {
	case public:
		return true
	case private:
		if e.Name != "" {
			return e.Name[0] != '*' && !e.packaged
		}
		return guardOf(e.Prefix).class == private
	case sensitive:
		return e.Prefix.IsSingleIP()
	case loopback:
		return e.isLocalhost()
	default:
		return false
	}
}

func localhost() netip.Addr               { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

// lastOf returns the highest address of p.
func lastOf(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for i := p.Bits() / 8; i < len(bytes); i++ {
		bytes[i] |= 0xff >> max(0, p.Bits()-8*i)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

// embeddings returns the NAT64 and 6to4 ranges. In both, an IPv4 address comes
// right after the prefix.
func embeddings() [2]netip.Prefix {
	return [...]netip.Prefix{
		netip.PrefixFrom(netip.AddrFrom16([16]byte{0x00, 0x64, 0xff, 0x9b}), 96),
		netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 0x02}), 16),
	}
}

// embed returns the part of a NAT64 or 6to4 range that encodes one IPv4 address.
func embed(embedding netip.Prefix, v4 netip.Addr) netip.Prefix {
	bytes := embedding.Addr().As16()
	copy(bytes[embedding.Bits()/8:], v4.AsSlice())
	return netip.PrefixFrom(netip.AddrFrom16(bytes), embedding.Bits()+32)
}

// NormalizeAddr returns the address that addr is judged as: without a zone, the
// IPv4 address inside a mapped, NAT64 or 6to4 one, and 127.0.0.1 for ::1. To
// set [Request.Own], compare addresses in this form.
func NormalizeAddr(addr netip.Addr) netip.Addr { return normalizePrefix(single(addr)).Addr() }

func normalizePrefix(p netip.Prefix) netip.Prefix {
	if p == single(netip.IPv6Loopback()) {
		return single(localhost())
	}
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	for _, embedding := range embeddings() {
		if within(p, embedding) {
			bytes := p.Addr().As16()
			return netip.PrefixFrom(netip.AddrFrom4([4]byte(bytes[embedding.Bits()/8:])), min(32, p.Bits()-embedding.Bits()))
		}
	}
	return p
}

// region is a run of addresses that the guard treats alike.
type region struct {
	first, last netip.Addr
	class       class
	kind        string
}

// regions divides all addresses by their guard, in order. It leaves out the
// NAT64 and 6to4 ranges, whose addresses are judged as IPv4.
func regions(own []netip.Addr) []region {
	isOwn := make(map[netip.Addr]bool, len(own))
	var borders []netip.Prefix
	for _, addr := range own {
		if addr.IsValid() {
			addr = NormalizeAddr(addr)
			isOwn[addr] = true
			borders = append(borders, single(addr))
		}
	}
	for _, g := range guards() {
		borders = append(borders, g.prefix)
	}
	return divide(borders, func(addr netip.Addr) guard { return classify(addr, isOwn[addr]) })
}

// divide cuts both families at the edges of borders and drops the NAT64 and 6to4 ranges.
func divide(borders []netip.Prefix, guardAt func(netip.Addr) guard) []region {
	embedded := embeddings()
	starts := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	for _, p := range append(borders, embedded[:]...) {
		starts = append(starts, p.Addr())
		if after := lastOf(p).Next(); after.IsValid() {
			starts = append(starts, after)
		}
	}
	slices.SortFunc(starts, netip.Addr.Compare)
	starts = slices.Compact(starts)

	var all []region
	for i, first := range starts {
		if embedded[0].Contains(first) || embedded[1].Contains(first) {
			continue
		}
		last := lastOf(netip.PrefixFrom(first, 0))
		if i+1 < len(starts) && starts[i+1].Is4() == first.Is4() {
			last = starts[i+1].Prev()
		}
		g := guardAt(first)
		all = append(all, region{first, last, g.class, g.kind})
	}
	return all
}
