package relay

import (
	"cmp"
	"net/netip"
	"strconv"
	"sync"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// attempt is a TCP connection, a UDP flow or a series of pings that needs a verdict.
type attempt struct {
	sock.Tuple
	protocol policy.Protocol
	// own holds the destination and a CONNECT request's target, if they are addresses of the host.
	own       []netip.Addr
	findOwner func(src, dst netip.AddrPort) (string, func(string) bool)

	// These are read from a TCP client's first bytes, and are as in [verdict.Facts].
	hosts      []string
	tunnelPort uint16
	unreadable bool
	opening    verdict.Opening
	site       verdict.Site

	owner struct {
		sync.Mutex
		sought bool
		exe    string
		runs   func(binary string) bool
	}
}

func (r *Relay) newAttempt(t sock.Tuple, protocol policy.Protocol) *attempt {
	a := &attempt{Tuple: t, protocol: protocol, findOwner: r.config.Owner}
	if !t.Dst.Addr().IsLoopback() {
		r.noteIfOwn(a, t.Dst.Addr())
	}
	return a
}

func (r *Relay) noteIfOwn(a *attempt, addr netip.Addr) {
	if r.config.Own(addr) {
		a.own = append(a.own, policy.NormalizeAddr(addr))
	}
}

// facts returns what is known about a at this moment.
func (r *Relay) facts(a *attempt) verdict.Facts {
	addr := a.Dst.Addr()
	if addr.IsLoopback() {
		addr = wire.Loopback4() // A grant of localhost covers the listeners of both families.
	}
	return verdict.Facts{
		Addr: addr, Port: a.Dst.Port(), Protocol: a.protocol, Names: r.config.Resolver.Names(addr),
		Hosts: a.hosts, TunnelPort: a.tunnelPort, Unreadable: a.unreadable, Opening: a.opening, Site: a.site,
		Runs: a.runs, Own: a.own, Proxied: r.proxy != nil, Search: r.config.Search,
	}
}

// decide returns the decision on an attempt that has had no verdict before.
func (r *Relay) decide(rules *verdict.Rules, a *attempt) verdict.Decision {
	facts := r.facts(a)
	return verdict.Connection(rules, &facts).Decision
}

// seekOwner searches only once, as that means reading procfs.
func (a *attempt) seekOwner() (runs func(binary string) bool) {
	a.owner.Lock()
	defer a.owner.Unlock()
	if !a.owner.sought && a.findOwner != nil {
		a.owner.sought = true
		a.owner.exe, a.owner.runs = a.findOwner(a.Src, a.Dst)
	}
	return a.owner.runs
}

func (a *attempt) runs(binary string) bool {
	runs := a.seekOwner()
	return runs != nil && runs(binary)
}

func (a *attempt) exe() string {
	a.owner.Lock()
	defer a.owner.Unlock()
	return a.owner.exe
}

// address returns the destination for the ledger. A stand-in address is left out if its name is known.
func (r *Relay) address(a *attempt, d verdict.Decision) string {
	if d.Host != "" && r.proxy != nil && wire.StandInRange().Contains(a.Dst.Addr()) {
		return ""
	}
	return a.Dst.Addr().String()
}

func (r *Relay) recordDenial(a *attempt, d verdict.Decision) { r.config.Ledger.Deny(r.denial(a, d)) }

func (r *Relay) denial(a *attempt, d verdict.Decision) ledger.Denial {
	return ledger.Denial{
		Host: d.Host, Address: r.address(a, d), Port: int(cmp.Or(d.Port, a.Dst.Port())),
		Protocol: string(a.protocol), Reason: string(d.Reason), Binary: a.exe(),
	}
}

func (r *Relay) recordAllowed(a *attempt, d verdict.Decision) *ledger.Meter {
	if !d.ByName && len(r.config.Search) > 0 {
		facts := r.facts(a)
		d.Host = facts.LookedUpAs(d.Host)
	}
	return r.config.Ledger.Allow(ledger.Flow{
		Host: d.Host, Address: r.address(a, d), Port: int(a.Dst.Port()),
		Protocol: string(a.protocol), Grant: d.Entry, Binary: a.exe(),
	})
}

// recordWouldDeny records, if the run has --learn, the denials that list finds for a.
func (r *Relay) recordWouldDeny(a *attempt, list func(*verdict.Rules, *verdict.Facts) []verdict.Decision) {
	rules := r.config.Rules.Load()
	if rules.Learning() == nil {
		return
	}
	facts := r.facts(a)
	for _, d := range list(rules, &facts) {
		r.recordDenial(a, d)
	}
}

// onDenied records a packet that the ruleset has refused.
func (r *Relay) onDenied(p packet.Packet) {
	var protocol policy.Protocol
	switch {
	case p.IsSYN():
		protocol = policy.TCP
	case p.Protocol == packet.UDP:
		protocol = policy.UDP
	case p.IsEchoRequest():
		protocol = policy.ICMP
	case p.Protocol == packet.TCP, p.Protocol == packet.ICMP4, p.Protocol == packet.ICMP6:
		return // A stray RST, ACK or ICMP error that belongs to an earlier flow.
	default:
		protocol = policy.Protocol("ip-" + strconv.Itoa(int(p.Protocol)))
		r.recordDenial(r.newAttempt(sock.Tuple{Src: p.Src, Dst: p.Dst}, protocol), verdict.Deny(policy.NotGranted, ""))
		return
	}
	a := r.newAttempt(sock.Tuple{Src: p.Src, Dst: p.Dst}, protocol)
	d := r.decide(r.config.Rules.Load(), a)
	if d.Allowed { // The policy or the resolved names have changed since the ruleset refused it.
		d.Reason = policy.NotGranted
	}
	r.recordDenial(a, d)
}
