package resolver

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// errNotCached makes a look-up start again in a goroutine that may block.
var errNotCached = errors.New("not cached")

// source is where answers come from: [Resolver.cached] or [Resolver.upstream].
type source func(hostdns.Question) (hostdns.Answer, error)

func (r *Resolver) cached(q hostdns.Question) (hostdns.Answer, error) {
	if answer, ok := r.dns.Cached(q); ok {
		return answer, nil
	}
	return hostdns.Answer{}, errNotCached
}

func (r *Resolver) upstream(q hostdns.Question) (hostdns.Answer, error) {
	return r.dns.Lookup(r.ctx, q)
}

// lookup is what a query asks about.
type lookup struct {
	hostdns.Question
	valid bool
	// marked says that the name came with [hostdns.SearchMarker], which is cut off.
	marked bool
}

func (r *Resolver) readLookup(q *query) lookup {
	l := lookup{Question: hostdns.Question{Type: q.question.Type}}
	l.Name, l.valid = verdict.Normalize(strings.TrimSuffix(q.question.Name.String(), "."))
	if r.config.Host.UsesMarker() {
		l.Name, l.marked = strings.CutSuffix(l.Name, "."+hostdns.SearchMarker)
	}
	if l.Type == dnsmessage.TypeHTTPS || l.Type == dnsmessage.TypeSVCB {
		l.Name = withoutPortPrefix(l.Name)
	}
	return l
}

// withoutPortPrefix returns the host in "_8443._https.HOST", which is how a
// browser asks for the HTTPS record of a port other than 443 (RFC 9460).
func withoutPortPrefix(name string) string {
	labels := strings.SplitN(name, ".", 3)
	if len(labels) == 3 && strings.HasPrefix(labels[1], "_") && strings.TrimRight(labels[0], "0123456789") == "_" {
		return labels[2]
	}
	return name
}

// resolve answers a query. Its only error is errNotCached, and then it has
// recorded nothing.
func (r *Resolver) resolve(q *query, from source) (hostdns.Answer, error) {
	noSuchName := hostdns.Answer{Code: dnsmessage.RCodeNameError}
	current, l := r.config.Rules.Load(), r.readLookup(q)
	name := l.Name
	switch {
	case q.problem != dnsmessage.RCodeSuccess:
		return hostdns.Answer{Code: q.problem}, nil
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return hostdns.Fixed(q.question.Type, wire.Loopback4(), netip.IPv6Loopback()), nil
	case l.marked && !strings.Contains(name, "."):
		return noSuchName, nil // The client then tries its next search domain, as it would without the marker.
	case name == "" || r.isLocalReverse(name):
		return noSuchName, nil
	case !l.valid:
		r.denyLookup(name, "", policy.NotGranted)
		return noSuchName, nil
	}
	if v := verdict.Lookup(current.Network, name); !v.Allowed {
		r.recordRefusal(current.Network, name, v.Reason)
		return noSuchName, nil
	}

	answer, err := r.resolveGranted(current, l, from)
	switch {
	case errors.Is(err, errNotCached):
		return answer, err
	case errors.Is(err, hostdns.ErrNoAnswer):
		r.warnOfServers()
		answer = hostdns.Answer{Code: dnsmessage.RCodeServerFailure}
	case err != nil:
		answer = r.overLimit(name)
	}
	if written := current.Learning(); written != nil {
		r.recordWouldDeny(written, name, answer.Code != dnsmessage.RCodeNameError)
	}
	if l.marked {
		answer.Canonical = cmp.Or(answer.Canonical, name)
	}
	return answer, nil
}

func (r *Resolver) warnOfServers() {
	cause := fmt.Sprintf("%v (asked: %v)", hostdns.ErrNoAnswer, r.config.Host.Servers)
	if r.config.Host.Defaulted {
		cause = "there is no upstream DNS server: /etc/resolv.conf is missing or names none, and 127.0.0.1 did not answer"
	}
	if r.ctx.Err() == nil {
		r.config.Warnings.Add(policy.Problem{
			Code: code.HostUnsupported, Message: "a granted name did not resolve: " + cause,
			Hint: "check the host's /etc/resolv.conf, or use --upstream-proxy",
		})
	}
}

func (r *Resolver) resolveGranted(current *verdict.Rules, l lookup, from source) (hostdns.Answer, error) {
	const typeIXFR = 251 // From here to ANY, a type asks for more than one kind of record.
	q := l.Question
	if q.Type == dnsmessage.TypeHTTPS || q.Type == dnsmessage.TypeSVCB || q.Type >= typeIXFR && q.Type <= dnsmessage.TypeALL {
		// These records could carry guarded addresses, or ECH keys that encrypt the TLS server name.
		return hostdns.Answer{}, nil
	}
	if r.config.Proxied {
		return r.resolveForProxy(current, l, from)
	}
	ask, full := from, ""
	if r.needsSearch(current.Network, l) {
		ask = func(q hostdns.Question) (answer hostdns.Answer, err error) {
			full, answer, err = r.search(current.Network, q, from)
			return answer, err
		}
	}
	answer, err := ask(q)
	if err != nil || !isAddressType(q.Type) {
		return answer, err
	}
	kept := r.filter(current.Network, q.Name, answer)
	if len(kept.addrs) == 0 && kept.removed.IsValid() {
		if l.marked {
			r.refused.add(withMarker(q.Name))
		}
		return kept.answer, r.recordEmptied(current.Network, q, kept, ask)
	}
	return kept.answer, r.names.add(current, verdict.Name{Asked: q.Name, Full: full}, kept.addrs, r.config.AddToRuleset)
}

func isAddressType(kind dnsmessage.Type) bool {
	return kind == dnsmessage.TypeA || kind == dnsmessage.TypeAAAA
}

// filtered is an answer without the addresses that are guarded or denied.
type filtered struct {
	answer hostdns.Answer
	addrs  []netip.Addr
	// removed is the lowest address that was taken out, so that a rotating answer gives one denial.
	removed netip.Addr
	reason  policy.Reason
}

func (r *Resolver) filter(network *policy.Network, name string, answer hostdns.Answer) filtered {
	s := filtered{answer: hostdns.Answer{Code: answer.Code, Canonical: answer.Canonical, Expires: answer.Expires}}
	for _, record := range answer.Records {
		addr, _ := hostdns.Address(record)
		addr = addr.Unmap() // That is where a client's packets would go.
		v := verdict.Answer(network, name, addr, r.config.Own(addr))
		switch {
		case v.Allowed:
			s.answer.Records, s.addrs = append(s.answer.Records, record), append(s.addrs, addr)
		case !s.removed.IsValid() || addr.Less(s.removed):
			s.removed, s.reason = addr, v.Reason
		}
	}
	return s
}

// recordEmptied records a denial for an answer that lost all its addresses, unless the other address family has one left.
func (r *Resolver) recordEmptied(network *policy.Network, q hostdns.Question, emptied filtered, from source) error {
	sibling := hostdns.Question{Name: q.Name, Type: dnsmessage.TypeA + dnsmessage.TypeAAAA - q.Type}
	answer, err := from(sibling)
	if errors.Is(err, errNotCached) {
		return err
	}
	other := r.filter(network, q.Name, answer)
	if other.removed.IsValid() && other.removed.Less(emptied.removed) {
		emptied = other
	}
	if len(other.addrs) == 0 {
		r.denyLookup(q.Name, emptied.removed.String(), emptied.reason)
	}
	return nil
}

func (r *Resolver) overLimit(name string) hostdns.Answer {
	if r.ctx.Err() == nil {
		r.denyLookup(name, "", policy.Limit)
	}
	return hostdns.Answer{Code: dnsmessage.RCodeServerFailure}
}

func (r *Resolver) denyLookup(name, address string, reason policy.Reason) {
	r.config.Ledger.Deny(ledger.Denial{Host: name, Address: address, Protocol: string(policy.DNS), Reason: string(reason)})
}
