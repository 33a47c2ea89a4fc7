package gateway

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/policy"
)

// needsSearch reports whether the resolver must complete a name, because the
// client's own attempts with each search domain may be refused. Any other name
// may have been written with a trailing dot, and is looked up as it is.
func (g *Gateway) needsSearch(network *policy.Network, l lookup) bool {
	host, dots := g.config.Host, strings.Count(l.Name, ".")
	switch {
	case len(host.Search) == 0:
		return false
	case l.marked, dots == 0:
		return true
	case dots < host.Ndots:
		// After an answer that the guard has emptied, a client ends its search
		// with the bare name. That must not lead it to a different host.
		return g.listed.has(withMarker(l.Name))
	}
	return !host.UsesMarker() && grantsExactly(network, l.Name)
}

func withMarker(name string) string { return name + "." + hostdns.SearchMarker }

// search looks a granted name up as a program on the host would, with the search list.
// It returns the name that gave the answer.
func (g *Gateway) search(network *policy.Network, q hostdns.Question, from source) (name string, answer hostdns.Answer, err error) {
	name, answer, err = firstExisting(g.candidates(network, q.Name), q.Type, from)
	if name != q.Name {
		answer.Canonical = cmp.Or(answer.Canonical, name)
	}
	return name, answer, err
}

// candidates returns what the host tries for name, less what is denied.
func (g *Gateway) candidates(network *policy.Network, name string) []string {
	if g.dns.InHostsFile(name) {
		return []string{name}
	}
	return slices.DeleteFunc(g.config.Host.Candidates(name), func(full string) bool {
		_, valid := normalize(full)
		return full != name && (!valid || lookupVerdict(network, full).Reason == policy.DenyRule)
	})
}

// firstExisting returns the first of names that has a record of this kind, or
// an address, so that every kind leads to the same host. If there is none, name
// is empty, and the answer is NXDOMAIN only if all were.
func firstExisting(names []string, kind dnsmessage.Type, from source) (name string, _ hostdns.Answer, _ error) {
	none := hostdns.Answer{Code: dnsmessage.RCodeNameError}
	for i, name := range names {
		answer, err := from(hostdns.Question{Name: name, Type: kind})
		exists := len(answer.Records) > 0
		if err == nil && !exists && answer.Code == dnsmessage.RCodeSuccess && i < len(names)-1 {
			exists, err = hasAddress(name, from)
		}
		switch {
		case err != nil:
			return "", hostdns.Answer{}, err
		case exists:
			return name, answer, nil
		case answer.Code != dnsmessage.RCodeNameError && none.Code != dnsmessage.RCodeSuccess:
			none = answer
		}
	}
	return "", none, nil
}

func hasAddress(name string, from source) (bool, error) {
	for _, kind := range [...]dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		answer, err := from(hostdns.Question{Name: name, Type: kind})
		if err != nil || len(answer.Records) > 0 || answer.Code != dnsmessage.RCodeSuccess {
			return len(answer.Records) > 0, err
		}
	}
	return false, nil
}

// listLookup records a refused name, unless it is only a client's search list
// at work on a name that is granted or already listed.
func (g *Gateway) listLookup(network *policy.Network, name string, reason policy.Reason) {
	if g.isFamiliarReverse(network, name) {
		return
	}
	suffixes := g.config.Host.Search
	granted := func(other string) bool { return reason == policy.NotGranted && lookupVerdict(network, other).Allowed }
	explains := func(other string) bool { return other != name && (granted(other) || g.listed.has(other)) }
	for _, suffix := range suffixes {
		stem, expanded := strings.CutSuffix(name, "."+suffix)
		if expanded && (explains(stem) || slices.ContainsFunc(suffixes, func(s string) bool { return explains(stem + "." + s) })) {
			return
		}
		if full := name + "." + suffix; granted(full) && grantsExactly(network, full) {
			return
		}
	}
	g.listed.add(name)
	g.denyLookup(name, "", reason)
}

// rehearseLookup records a name that the policy being learned would refuse. One
// that does not exist would be refused too, unless a search list made it.
func (g *Gateway) rehearseLookup(learning *policy.Network, name string, exists bool) {
	if g.isFamiliarReverse(learning, name) {
		return
	}
	if stem, expanded := g.cutSearch(name); expanded && !exists {
		// No list is applied twice, so a stem that has a suffix was typed that way.
		if _, typed := g.cutSearch(stem); !typed {
			return
		}
		name = stem
	}
	if verdict := lookupVerdict(learning, name); !verdict.Allowed {
		g.denyLookup(name, "", verdict.Reason)
	}
}

// cutSearch removes the longest search suffix that name has.
func (g *Gateway) cutSearch(name string) (stem string, found bool) {
	stem = name
	for _, suffix := range g.config.Host.Search {
		if short, ok := strings.CutSuffix(name, "."+suffix); ok && len(short) < len(stem) {
			stem = short
		}
	}
	return stem, stem != name
}

// lookedUpAs returns the name that a search list made of typed to get addr, or
// else typed itself.
func (g *Gateway) lookedUpAs(addr netip.Addr, typed string) string {
	for _, suffix := range g.config.Host.Search {
		if full := typed + "." + suffix; g.names.has(addr, full) && !g.names.has(addr, typed) {
			return full
		}
	}
	return typed
}

// expansion returns the granted name that a client's search list made of short,
// to get addr. TLS and HTTP carry the name as it was typed.
func (g *Gateway) expansion(network *policy.Network, addr netip.Addr, short string) (string, bool) {
	for _, suffix := range g.config.Host.Search {
		if full := short + "." + suffix; g.names.has(addr, full) && grantsExactly(network, full) {
			return full, true
		}
	}
	return "", false
}

// grantsExactly leaves wildcards out. One would cover every name with a search
// suffix added, and so proves nothing about the short one.
func grantsExactly(network *policy.Network, name string) bool {
	return slices.ContainsFunc(network.Grants(), func(e policy.Entry) bool { return e.Name == name })
}

// recentNames remembers names for as long as a walk down a search list takes.
type recentNames struct {
	mu   sync.Mutex
	next int
	ring [64]struct {
		name  string
		until time.Time
	}
}

func (r *recentNames) add(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ring[r.next].name, r.ring[r.next].until = name, time.Now().Add(5*time.Second)
	r.next = (r.next + 1) % len(r.ring)
}

func (r *recentNames) has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range &r.ring {
		if entry.name == name && time.Now().Before(entry.until) {
			return true
		}
	}
	return false
}
