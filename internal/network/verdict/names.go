package verdict

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/postern/postern/policy"
)

// Lookup decides whether name may be looked up.
func Lookup(network *policy.Network, name string) policy.Verdict {
	return Answer(network, name, netip.Addr{}, false)
}

// Answer decides whether addr may stay in the DNS answer for name. own says that it is one of the host's addresses.
func Answer(network *policy.Network, name string, addr netip.Addr, own bool) policy.Verdict {
	return network.Decide(policy.Request{Name: name, Addr: addr, Protocol: policy.DNS, Own: own})
}

// GrantsExactly reports whether a grant without a wildcard names name. A wildcard
// over a search domain would cover every short name, and so proves nothing about one.
func GrantsExactly(network *policy.Network, name string) bool {
	return slices.ContainsFunc(network.Grants(), func(e policy.Entry) bool { return e.Name == name })
}

// Normalize normalises a name from DNS, TLS or HTTP. It must be ASCII, as a server
// would not map other letters as the policy does. An invalid name is returned
// shortened and escaped, so that it is safe to record.
func Normalize(sent string) (name string, valid bool) {
	const maxName = 254
	quoted := strconv.QuoteToASCII(sent[:min(len(sent), maxName)])
	escaped := quoted[1 : len(quoted)-1]
	for i := range len(sent) {
		if sent[i] <= ' ' || sent[i] > '~' {
			return escaped, false
		}
	}
	if name, ok := policy.NormalizeName(sent); ok {
		return name, true
	}
	return escaped, false
}
