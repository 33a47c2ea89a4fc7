package gateway

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/policy"
)

// StandInRange is where names get their addresses in a run with an upstream
// proxy. It is set aside for benchmarks, so no server on the internet is in it.
func StandInRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)
}

func (g *Gateway) isStandIn(addr netip.Addr) bool {
	return g.proxy != nil && StandInRange().Contains(addr)
}

// resolveForProxy answers for a name that the upstream proxy will resolve. Its
// address is a stand-in. The host's DNS, if there is any, supplies other kinds
// of record, and says which search domain a short name is in.
func (g *Gateway) resolveForProxy(current *rules, l lookup, from source) (hostdns.Answer, error) {
	from = g.optional(from)
	names := []string{l.Name}
	if g.needsSearch(current.Network, l) {
		names = g.candidates(current.Network, l.Name)
	}
	if !isAddressType(l.Type) {
		_, answer, err := firstExisting(names, l.Type, from)
		answer.Code = dnsmessage.RCodeSuccess // The proxy may know a name that the host does not.
		return answer, err
	}
	if wrong, err := g.hasWrongSuffix(current.Network, l, from); wrong || err != nil {
		return hostdns.Answer{Code: dnsmessage.RCodeNameError}, err
	}
	if l.Type == dnsmessage.TypeAAAA {
		return hostdns.Answer{}, nil
	}
	// If the name is tried first as it is, the proxy gets it that way.
	full, err := firstWithAddress(names[:slices.Index(names, l.Name)], from)
	if err != nil {
		return hostdns.Answer{}, err
	}
	addr, err := g.names.standIn(cmp.Or(full, l.Name))
	if err == nil && full != "" {
		// The proxy is given an address's first name.
		err = cmp.Or(g.names.enter(nil, full, []netip.Addr{addr}), g.names.complete(l.Name, full, []netip.Addr{addr}))
	}
	if err == nil {
		err = g.names.learn(current, l.Name, []netip.Addr{addr}, g.config.Learn)
	}
	return hostdns.Fixed(l.Type, addr), err
}

// hasWrongSuffix reports whether a name ends in a search domain and is unknown
// to the host, which does know a name that a client's search would try later.
// A stand-in would end that search too early.
func (g *Gateway) hasWrongSuffix(network *policy.Network, l lookup, from source) (bool, error) {
	stem, expanded := g.cutSearch(l.Name)
	if !expanded || l.marked {
		return false, nil
	}
	names := g.config.Host.Candidates(stem)
	names = slices.DeleteFunc(names[slices.Index(names, l.Name):], func(name string) bool {
		verdict := lookupVerdict(network, name)
		return !verdict.Allowed && (verdict.Reason == policy.DenyRule || !lookupVerdict(network, stem).Allowed)
	})
	if len(names) < 2 {
		return false, nil
	}
	found, err := firstWithAddress(names, from)
	return found != "" && found != l.Name, err
}

func firstWithAddress(names []string, from source) (string, error) {
	for _, name := range names {
		if found, err := hasAddress(name, from); found || err != nil {
			return name, err
		}
	}
	return "", nil
}

// optional makes from give empty answers where the host has no working DNS,
// and keeps later queries from waiting for it again.
func (g *Gateway) optional(from source) source {
	return func(q hostdns.Question) (hostdns.Answer, error) {
		if g.dns.Unreachable() {
			answer, _ := g.dns.Cached(q)
			return answer, nil
		}
		answer, err := from(q)
		if errors.Is(err, hostdns.ErrNoAnswer) {
			return hostdns.Answer{}, nil
		}
		return answer, err
	}
}
