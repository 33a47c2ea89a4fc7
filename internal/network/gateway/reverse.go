package gateway

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// isLocalReverse reports whether name is the reverse name of an address that
// has its meaning only inside the sandbox.
func (g *Gateway) isLocalReverse(name string) bool {
	addr, ok := parseReverse(name)
	return ok && (addr.IsLoopback() || g.isStandIn(addr) ||
		netip.MustParsePrefix("192.0.0.0/30").Contains(addr) || netip.MustParsePrefix("fd70:6f73:7465::/126").Contains(addr))
}

// isFamiliarReverse reports whether name is the reverse name of an address that
// is learned or granted. Tools look those up unasked, so a refusal is no denial.
func (g *Gateway) isFamiliarReverse(network *policy.Network, name string) bool {
	addr, ok := parseReverse(name)
	return ok && (len(g.names.of(addr)) > 0 ||
		slices.ContainsFunc(network.Grants(), func(e policy.Entry) bool { return e.Prefix.Contains(addr) }))
}

func parseReverse(name string) (netip.Addr, bool) {
	digits, v4 := strings.CutSuffix(name, ".in-addr.arpa")
	digits, v6 := strings.CutSuffix(digits, ".ip6.arpa")
	if v4 == v6 {
		return netip.Addr{}, false
	}
	labels := strings.Split(digits, ".")
	slices.Reverse(labels)
	text := strings.Join(labels, ".")
	if v6 {
		var groups []string
		for group := range slices.Chunk(labels, 4) {
			groups = append(groups, strings.Join(group, ""))
		}
		text = strings.Join(groups, ":")
	}
	addr, err := netip.ParseAddr(text)
	return addr, err == nil
}
