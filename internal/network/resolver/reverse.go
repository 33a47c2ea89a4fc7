package resolver

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// isLocalReverse reports whether name is the reverse name of an address that
// has its meaning only inside the sandbox.
func (r *Resolver) isLocalReverse(name string) bool {
	addr, ok := parseReverse(name)
	return ok && (addr.IsLoopback() || wire.OnLink(addr) || r.config.Proxied && wire.StandInRange().Contains(addr))
}

// isKnownReverse reports whether name is the reverse name of an address that
// is resolved or granted. Tools look those up by themselves, so the refusal is not recorded.
func (r *Resolver) isKnownReverse(network *policy.Network, name string) bool {
	addr, ok := parseReverse(name)
	return ok && (len(r.names.of(addr)) > 0 ||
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
