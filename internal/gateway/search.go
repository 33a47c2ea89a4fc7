package gateway

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/hostdns"
	"github.com/postern/postern/policy"
)

// search looks a granted name up. A short one that does not exist as it is
// gets the host's suffixes, as it would for a program on the host.
func (g *Gateway) search(network *policy.Network, q hostdns.Question, from source) (hostdns.Answer, error) {
	host := g.config.Host
	answer, err := from(q)
	if err != nil || len(answer.Records) > 0 || len(host.Search) == 0 || strings.Count(q.Name, ".") >= max(host.Ndots, 1) {
		return answer, err
	}
	if answer.Code == dnsmessage.RCodeSuccess && q.Type != dnsmessage.TypeA {
		// This is a host without such a record, or a top-level domain like "build".
		if plain, err := from(hostdns.Question{Name: q.Name, Type: dnsmessage.TypeA}); err != nil || len(plain.Records) > 0 {
			return answer, err
		}
	}
	for _, suffix := range host.Search {
		name, ok := normalize(q.Name + "." + suffix)
		if !ok || lookupVerdict(network, name).Reason == policy.DenyRule {
			continue
		}
		expanded, err := from(hostdns.Question{Name: name, Type: q.Type})
		if errors.Is(err, errNotCached) || err == nil && expanded.Code == dnsmessage.RCodeSuccess {
			return expanded, err
		}
	}
	return answer, nil
}

// listLookup records a refused name, unless it is only a client's search list
// at work on a name that is granted or already listed.
func (g *Gateway) listLookup(network *policy.Network, name string, reason policy.Reason) {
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

// isFamiliarReverse reports whether name asks after an address that the
// sandbox has, or was given. Tools do that unasked, so it is no denial.
func (g *Gateway) isFamiliarReverse(current *rules, name string) bool {
	addr, ok := parseReverse(name)
	if !ok {
		return false
	}
	return addr.IsLoopback() || netip.MustParsePrefix("192.0.0.0/30").Contains(addr) ||
		netip.MustParsePrefix("fd70:6f73:7465::/126").Contains(addr) || len(g.names.of(addr)) > 0 ||
		!lookupVerdict(current.Network, name).Allowed &&
			slices.ContainsFunc(current.Grants(), func(e policy.Entry) bool { return e.Prefix.Contains(addr) })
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
