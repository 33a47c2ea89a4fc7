package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/hostdns"
	"github.com/postern/postern/internal/ledger"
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

func (q *query) name() (string, bool) {
	return normalize(strings.TrimSuffix(q.question.Name.String(), "."))
}

func lookupVerdict(network *policy.Network, name string) policy.Verdict {
	return network.Decide(policy.Request{Name: name, Protocol: policy.DNS})
}

// resolve answers a query. Its only error is errNotCached, and then it has
// recorded nothing.
func (g *Gateway) resolve(q *query, from source) (hostdns.Answer, error) {
	noSuchName := hostdns.Answer{Code: dnsmessage.RCodeNameError}
	current := g.rules.Load()
	name, valid := q.name()
	switch {
	case q.problem != dnsmessage.RCodeSuccess:
		return hostdns.Answer{Code: q.problem}, nil
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return hostdns.Fixed(q.question.Type, loopback4(), netip.IPv6Loopback()), nil
	case name == "" || g.isFamiliarReverse(current, name):
		return noSuchName, nil
	case !valid:
		g.denyLookup(name, "", policy.NotGranted)
		return noSuchName, nil
	}
	if verdict := lookupVerdict(current.Network, name); !verdict.Allowed {
		g.listLookup(current.Network, name, verdict.Reason)
		return noSuchName, nil
	}

	answer, err := g.resolveGranted(current, hostdns.Question{Name: name, Type: q.question.Type}, from)
	switch {
	case errors.Is(err, errNotCached):
		return answer, err
	case errors.Is(err, hostdns.ErrNoAnswer):
		g.warn(fmt.Sprintf("a granted name did not resolve: %v (asked: %v)", err, g.config.Host.Servers), "check the host's /etc/resolv.conf, or use --upstream-proxy")
		answer = hostdns.Answer{Code: dnsmessage.RCodeServerFailure}
	case err != nil:
		answer = g.overLimit(name)
	}
	if learning := current.Learning(); learning != nil {
		g.rehearseLookup(learning, name, answer.Code != dnsmessage.RCodeNameError)
	}
	return answer, nil
}

func (g *Gateway) resolveGranted(current *rules, q hostdns.Question, from source) (hostdns.Answer, error) {
	const typeIXFR = 251 // From here to ANY, a type asks for more than one kind of record.
	switch {
	case q.Type == dnsmessage.TypeHTTPS, q.Type == dnsmessage.TypeSVCB, q.Type >= typeIXFR && q.Type <= dnsmessage.TypeALL:
		// These would bring addresses past the guard, and keys that hide a hello's name.
		return hostdns.Answer{}, nil
	case g.proxy != nil && q.Type == dnsmessage.TypeA:
		addr, err := g.names.standIn(q.Name)
		if err == nil {
			err = g.names.learn(current, q.Name, []netip.Addr{addr}, g.config.Learn)
		}
		return hostdns.Fixed(q.Type, addr), err
	case g.proxy != nil:
		return hostdns.Answer{}, nil
	}
	answer, err := g.search(current.Network, q, from)
	if err != nil || q.Type != dnsmessage.TypeA && q.Type != dnsmessage.TypeAAAA {
		return answer, err
	}
	kept := g.sift(current.Network, q.Name, answer)
	if len(kept.addrs) == 0 && kept.removed.IsValid() {
		return kept.answer, g.listRemoved(current.Network, q, kept, from)
	}
	return kept.answer, g.names.learn(current, q.Name, kept.addrs, g.config.Learn)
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
	s := sifted{answer: hostdns.Answer{Code: answer.Code, Expires: answer.Expires}}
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
	answer, err := g.search(network, sibling, from)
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
