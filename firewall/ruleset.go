// Package firewall turns a network policy into the nftables ruleset of a run's
// gateway namespace. [Compile] is pure, and the value that it returns is both
// what is printed and what [Apply] puts in force.
//
// The ruleset keeps no connection state: every packet is judged by the sets, so
// an update also applies to connections that are already open. It expects a
// resolver on port 53, a transparent relay on port 1, and readers of two NFLOG
// groups: 1 for granted packets that wait for the relay, 2 for denied ones.
package firewall

import (
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// Names of chains and counters.
const (
	tableName  = "postern"
	prerouting = "prerouting"
	replayed   = "replayed"
	granted    = "granted"
	denied     = "denied"
	refused    = "refused"
	dns        = "dns"
)

// Ruleset is a compiled policy. It does not change once it is made.
type Ruleset struct {
	network *policy.Network
	own     []netip.Addr
	sets    []set
	// generation counts the updates before this ruleset. It is part of the
	// sets' names, as the old and the new ones exist side by side for a moment.
	generation int
}

type chain struct {
	name  string
	rules []rule
}

type rule struct {
	comment string
	terms   []term
}

func newRule(comment string, terms ...term) rule { return rule{comment, terms} }

func counterNames() []string { return []string{dns, granted, denied} }

// Compile returns the ruleset that enforces network on a host whose own
// addresses are own.
func Compile(network *policy.Network, own []netip.Addr) *Ruleset {
	r := &Ruleset{network: network, own: slices.Clone(own)}
	deniedSpans, grantedSpans := network.Spans(own)
	r.addSpans(deniedKind, deniedSpans)
	r.addResolvedSets()
	r.addSpans(grantedKind, grantedSpans)
	if network.Unrestricted() {
		r.addSpans(guardedKind, policy.Guarded(own))
	}
	return r
}

// protocols lists what a set can be for. The guarded sets are for no single one.
func protocols() []policy.Protocol { return []policy.Protocol{policy.TCP, policy.UDP, policy.ICMP, ""} }

// addResolvedSets adds the empty sets that grants of names will need.
func (r *Ruleset) addResolvedSets() {
	needed := map[setKey]bool{}
	for _, grant := range r.network.Grants() {
		if grant.Name != "" {
			for _, ports := range grant.Ports {
				needed[setKey{kind: resolvedKindFor(grant.Protocol, ports), protocol: grant.Protocol}] = true
			}
		}
	}
	for _, k := range []kind{resolvedKind, resolvedRangesKind} {
		for _, p := range protocols() {
			if needed[setKey{kind: k, protocol: p}] {
				r.sets = append(r.sets, set{setKey: setKey{k, p, false}}, set{setKey: setKey{k, p, true}})
			}
		}
	}
}

// addSpans adds a set for each protocol and family that has a span.
func (r *Ruleset) addSpans(k kind, spans []policy.Span) {
	sorted := map[setKey][]policy.Span{}
	for _, span := range spans {
		key := setKey{k, span.Protocol, span.First.Is6()}
		sorted[key] = append(sorted[key], span)
	}
	for _, p := range protocols() {
		for _, key := range []setKey{{k, p, false}, {k, p, true}} {
			if len(sorted[key]) > 0 {
				r.sets = append(r.sets, set{key, sorted[key]})
			}
		}
	}
}

// find returns the position of a set in r.sets, or -1.
func (r *Ruleset) find(key setKey) int {
	return slices.IndexFunc(r.sets, func(s set) bool { return s.setKey == key })
}

// chains returns every rule.
func (r *Ruleset) chains() []chain {
	all := commonChains()
	all[0].rules = append(all[0].rules, r.decisions()...)
	return all
}

// commonChains returns the rules that every ruleset has. The first chain is the one on the hook.
func commonChains() []chain {
	return []chain{
		{prerouting, []rule{
			newRule("sent again by the relay", fromLoopback(), goTo(replayed)),
			newRule("postern answers for every DNS server", toPort(policy.UDP, wire.DNSPort), count(dns), accept()),
			newRule("postern answers for every DNS server", toPort(policy.TCP, wire.DNSPort), count(dns), accept()),
			newRule("the kernel's own messages are not denials", echoRequest(false, false), drop()),
			newRule("the kernel's own messages are not denials", echoRequest(true, false), drop()),
		}},
		{replayed, []rule{
			newRule("the destination accepted: connect to the relay", marked(wire.MarkAccept), protocol(policy.TCP), toRelay(), accept()),
			newRule("the destination or the relay refused", marked(wire.MarkReject), goTo(refused)),
		}},
		{granted, []rule{
			newRule("new connection: wait while the relay dials", opensConnection(), count(granted), logTo(wire.WaitingGroup), drop()),
			newRule("open connection", protocol(policy.TCP), count(granted), accept()),
			newRule("datagram: hand to the relay", protocol(policy.UDP), count(granted), toRelay(), accept()),
			newRule("ping: the relay sends its own", echoRequest(false, true), count(granted), logTo(wire.WaitingGroup), drop()),
			newRule("ping: the relay sends its own", echoRequest(true, true), count(granted), logTo(wire.WaitingGroup), drop()),
			newRule("no other protocol is relayed", goTo(denied)),
		}},
		{denied, []rule{
			newRule("record the denial", count(denied), logTo(wire.DeniedGroup), goTo(refused)),
		}},
		{refused, []rule{
			newRule("fail at once", protocol(policy.TCP), rejectWithReset()),
			newRule("fail at once", rejectAsUnreachable()),
		}},
	}
}

// decisions returns the rules that give a packet its verdict, in the policy's order.
func (r *Ruleset) decisions() []rule {
	var rules []rule
	for _, s := range r.sets {
		about := s.kind.about()
		rules = append(rules, newRule(about.comment, inSet(s, s.name(r.generation)), goTo(about.chain)))
	}
	if r.network.Unrestricted() {
		return append(rules, newRule("unrestricted: any public address", goTo(granted)))
	}
	return append(rules, newRule("not granted", goTo(denied)))
}
