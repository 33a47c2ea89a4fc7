package resolver

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// needsSearch reports whether the resolver must complete a name, because the
// client's own attempts with each search domain may be refused. Any other name
// may have been written with a trailing dot, and is looked up as it is.
func (r *Resolver) needsSearch(network *policy.Network, l lookup) bool {
	host, dots := r.config.Host, strings.Count(l.Name, ".")
	switch {
	case len(host.Search) == 0:
		return false
	case l.marked, dots == 0:
		return true
	case dots < host.Ndots:
		// After an answer that the guard has emptied, a client ends its search
		// with the bare name. That must not lead it to a different host.
		return r.refused.has(withMarker(l.Name))
	}
	return !host.UsesMarker() && verdict.GrantsExactly(network, l.Name)
}

func withMarker(name string) string { return name + "." + hostdns.SearchMarker }

// search looks a granted name up as a program on the host would, with the search list.
// It returns the name that gave the answer.
func (r *Resolver) search(network *policy.Network, q hostdns.Question, from source) (name string, answer hostdns.Answer, err error) {
	name, answer, err = firstExisting(r.candidates(network, q.Name), q.Type, from)
	if name != q.Name {
		answer.Canonical = cmp.Or(answer.Canonical, name)
	}
	return name, answer, err
}

// candidates returns what the host tries for name, less what is denied.
func (r *Resolver) candidates(network *policy.Network, name string) []string {
	if r.dns.InHostsFile(name) {
		return []string{name}
	}
	return slices.DeleteFunc(r.config.Host.Candidates(name), func(full string) bool {
		_, valid := verdict.Normalize(full)
		return full != name && (!valid || verdict.Lookup(network, full).Reason == policy.DenyRule)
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

// recordRefusal records a refused name, unless a client made it by adding a
// search domain to a name that is granted or already recorded.
func (r *Resolver) recordRefusal(network *policy.Network, name string, reason policy.Reason) {
	if r.isKnownReverse(network, name) {
		return
	}
	suffixes := r.config.Host.Search
	granted := func(other string) bool { return reason == policy.NotGranted && verdict.Lookup(network, other).Allowed }
	explains := func(other string) bool { return other != name && (granted(other) || r.refused.has(other)) }
	for _, suffix := range suffixes {
		stem, expanded := strings.CutSuffix(name, "."+suffix)
		if expanded && (explains(stem) || slices.ContainsFunc(suffixes, func(s string) bool { return explains(stem + "." + s) })) {
			return
		}
		if full := name + "." + suffix; granted(full) && verdict.GrantsExactly(network, full) {
			return
		}
	}
	r.refused.add(name)
	r.denyLookup(name, "", reason)
}

// recordWouldDeny records, for --learn, a name that the policy as written would refuse.
// A name that does not exist is recorded too, unless a client made it by adding a search domain.
func (r *Resolver) recordWouldDeny(written *policy.Network, name string, exists bool) {
	if r.isKnownReverse(written, name) {
		return
	}
	if stem, expanded := r.cutSearch(name); expanded && !exists {
		// No list is applied twice, so a stem that has a suffix was typed that way.
		if _, typed := r.cutSearch(stem); !typed {
			return
		}
		name = stem
	}
	if v := verdict.Lookup(written, name); !v.Allowed {
		r.denyLookup(name, "", v.Reason)
	}
}

// cutSearch removes the longest search suffix that name has.
func (r *Resolver) cutSearch(name string) (stem string, found bool) {
	stem = name
	for _, suffix := range r.config.Host.Search {
		if short, ok := strings.CutSuffix(name, "."+suffix); ok && len(short) < len(stem) {
			stem = short
		}
	}
	return stem, stem != name
}

// recentNames remembers names for as long as a client takes to try every search domain.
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
