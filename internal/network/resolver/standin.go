package resolver

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// resolveForProxy answers for a name that the upstream proxy will resolve. Its
// address is a stand-in. The host's DNS, if there is any, supplies other kinds
// of record, and says which search domain a short name is in.
func (r *Resolver) resolveForProxy(current *verdict.Rules, l lookup, from source) (hostdns.Answer, error) {
	from = r.optional(from)
	names := []string{l.Name}
	if r.needsSearch(current.Network, l) {
		names = r.candidates(current.Network, l.Name)
	}
	if !isAddressType(l.Type) {
		_, answer, err := firstExisting(names, l.Type, from)
		answer.Code = dnsmessage.RCodeSuccess // The proxy may know a name that the host does not.
		return answer, err
	}
	if wrong, err := r.hasWrongSuffix(current.Network, l, from); wrong || err != nil {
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
	addr, err := r.names.standIn(cmp.Or(full, l.Name))
	if err == nil && full != "" {
		// The relay gives the proxy an address's first name, which must be the full one.
		err = r.names.record(nil, verdict.Name{Asked: full}, []netip.Addr{addr})
	}
	if err == nil {
		err = r.names.add(current, verdict.Name{Asked: l.Name, Full: full}, []netip.Addr{addr}, r.config.AddToRuleset)
	}
	return hostdns.Fixed(l.Type, addr), err
}

// hasWrongSuffix reports whether a name ends in a search domain and is unknown
// to the host, which does know a name that a client's search would try later.
// A stand-in would end that search too early.
func (r *Resolver) hasWrongSuffix(network *policy.Network, l lookup, from source) (bool, error) {
	stem, expanded := r.cutSearch(l.Name)
	if !expanded || l.marked {
		return false, nil
	}
	names := r.config.Host.Candidates(stem)
	names = slices.DeleteFunc(names[slices.Index(names, l.Name):], func(name string) bool {
		v := verdict.Lookup(network, name)
		return !v.Allowed && (v.Reason == policy.DenyRule || !verdict.Lookup(network, stem).Allowed)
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
func (r *Resolver) optional(from source) source {
	return func(q hostdns.Question) (hostdns.Answer, error) {
		if r.dns.Unreachable() {
			answer, _ := r.dns.Cached(q)
			return answer, nil
		}
		answer, err := from(q)
		if errors.Is(err, hostdns.ErrNoAnswer) {
			return hostdns.Answer{}, nil
		}
		return answer, err
	}
}
