package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/policy"
)

// errNotCached makes a look-up start again where it may wait.
var errNotCached = errors.New("not cached")

// source is where answers come from: [Gateway.cached] or [Gateway.upstream].
type source func(hostdns.Question) (hostdns.Answer, error)

func (g *Gateway) cached(q hostdns.Question) (hostdns.Answer, error) {
	if answer, ok := g.dns.Cached(q); ok {
		return answer, nil
	}
	return hostdns.Answer{}, errNotCached
}

func (g *Gateway) upstream(q hostdns.Question) (hostdns.Answer, error) {
	return g.dns.Lookup(g.ctx, q)
}

// lookup is what a query asks about.
type lookup struct {
	hostdns.Question
	valid bool
	// marked says that the name came with [hostdns.SearchMarker], which is cut off.
	marked bool
}

func (g *Gateway) readLookup(q *query) lookup {
	l := lookup{Question: hostdns.Question{Type: q.question.Type}}
	l.Name, l.valid = normalize(strings.TrimSuffix(q.question.Name.String(), "."))
	if g.config.Host.UsesMarker() {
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

func lookupVerdict(network *policy.Network, name string) policy.Verdict {
	return network.Decide(policy.Request{Name: name, Protocol: policy.DNS})
}

// resolve answers a query. Its only error is errNotCached, and then it has
// recorded nothing.
func (g *Gateway) resolve(q *query, from source) (hostdns.Answer, error) {
	noSuchName := hostdns.Answer{Code: dnsmessage.RCodeNameError}
	current, l := g.rules.Load(), g.readLookup(q)
	name := l.Name
	switch {
	case q.problem != dnsmessage.RCodeSuccess:
		return hostdns.Answer{Code: q.problem}, nil
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return hostdns.Fixed(q.question.Type, loopback4(), netip.IPv6Loopback()), nil
	case l.marked && !strings.Contains(name, "."):
		return noSuchName, nil // The client goes on down its list, as it does where there is no marker.
	case name == "" || g.isLocalReverse(name):
		return noSuchName, nil
	case !l.valid:
		g.denyLookup(name, "", policy.NotGranted)
		return noSuchName, nil
	}
	if verdict := lookupVerdict(current.Network, name); !verdict.Allowed {
		g.listLookup(current.Network, name, verdict.Reason)
		return noSuchName, nil
	}

	answer, err := g.resolveGranted(current, l, from)
	switch {
	case errors.Is(err, errNotCached):
		return answer, err
	case errors.Is(err, hostdns.ErrNoAnswer):
		g.warnOfServers()
		answer = hostdns.Answer{Code: dnsmessage.RCodeServerFailure}
	case err != nil:
		answer = g.overLimit(name)
	}
	if learning := current.Learning(); learning != nil {
		g.rehearseLookup(learning, name, answer.Code != dnsmessage.RCodeNameError)
	}
	if l.marked {
		answer.Canonical = cmp.Or(answer.Canonical, name)
	}
	return answer, nil
}

func (g *Gateway) warnOfServers() {
	cause := fmt.Sprintf("%v (asked: %v)", hostdns.ErrNoAnswer, g.config.Host.Servers)
	if g.config.Host.Defaulted {
		cause = "there is no upstream DNS server: /etc/resolv.conf is missing or names none, and 127.0.0.1 did not answer"
	}
	g.warn("a granted name did not resolve: "+cause, "check the host's /etc/resolv.conf, or use --upstream-proxy")
}

func (g *Gateway) resolveGranted(current *rules, l lookup, from source) (hostdns.Answer, error) {
	const typeIXFR = 251 // From here to ANY, a type asks for more than one kind of record.
	q := l.Question
	if q.Type == dnsmessage.TypeHTTPS || q.Type == dnsmessage.TypeSVCB || q.Type >= typeIXFR && q.Type <= dnsmessage.TypeALL {
		// These would bring addresses past the guard, and keys that hide a hello's name.
		return hostdns.Answer{}, nil
	}
	if g.proxy != nil {
		return g.resolveForProxy(current, l, from)
	}
	ask, full := from, ""
	if g.needsSearch(current.Network, l) {
		ask = func(q hostdns.Question) (answer hostdns.Answer, err error) {
			full, answer, err = g.search(current.Network, q, from)
			return answer, err
		}
	}
	answer, err := ask(q)
	if err != nil || !isAddressType(q.Type) {
		return answer, err
	}
	kept := g.sift(current.Network, q.Name, answer)
	if len(kept.addrs) == 0 && kept.removed.IsValid() {
		if l.marked {
			g.listed.add(withMarker(q.Name))
		}
		return kept.answer, g.listRemoved(current.Network, q, kept, ask)
	}
	if err := g.names.complete(q.Name, full, kept.addrs); err != nil {
		return hostdns.Answer{}, err
	}
	return kept.answer, g.names.learn(current, q.Name, kept.addrs, g.config.Learn)
}

func isAddressType(kind dnsmessage.Type) bool {
	return kind == dnsmessage.TypeA || kind == dnsmessage.TypeAAAA
}

// sifted is an answer without the addresses that are guarded or denied.
type sifted struct {
	answer hostdns.Answer
	addrs  []netip.Addr
	// removed is the lowest of those, so that a rotating answer gives one entry.
	removed netip.Addr
	reason  policy.Reason
}

func (g *Gateway) sift(network *policy.Network, name string, answer hostdns.Answer) sifted {
	s := sifted{answer: hostdns.Answer{Code: answer.Code, Canonical: answer.Canonical, Expires: answer.Expires}}
	for _, record := range answer.Records {
		addr, _ := hostdns.Address(record)
		addr = addr.Unmap() // That is where a client's packets would go.
		verdict := network.Decide(policy.Request{Name: name, Addr: addr, Protocol: policy.DNS, Own: g.config.Own(addr)})
		switch {
		case verdict.Allowed:
			s.answer.Records, s.addrs = append(s.answer.Records, record), append(s.addrs, addr)
		case !s.removed.IsValid() || addr.Less(s.removed):
			s.removed, s.reason = addr, verdict.Reason
		}
	}
	return s
}

// listRemoved records an emptied answer, unless the other family is usable.
func (g *Gateway) listRemoved(network *policy.Network, q hostdns.Question, emptied sifted, from source) error {
	sibling := hostdns.Question{Name: q.Name, Type: dnsmessage.TypeA + dnsmessage.TypeAAAA - q.Type}
	answer, err := from(sibling)
	if errors.Is(err, errNotCached) {
		return err
	}
	other := g.sift(network, q.Name, answer)
	if other.removed.IsValid() && other.removed.Less(emptied.removed) {
		emptied = other
	}
	if len(other.addrs) == 0 {
		g.denyLookup(q.Name, emptied.removed.String(), emptied.reason)
	}
	return nil
}

func (g *Gateway) overLimit(name string) hostdns.Answer {
	if g.ctx.Err() == nil {
		g.denyLookup(name, "", policy.Limit)
	}
	return hostdns.Answer{Code: dnsmessage.RCodeServerFailure}
}

func (g *Gateway) denyLookup(name, address string, reason policy.Reason) {
	g.config.Ledger.Deny(ledger.Denial{Host: name, Address: address, Protocol: string(policy.DNS), Reason: string(reason)})
}
