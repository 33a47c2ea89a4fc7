package gateway

import (
	"cmp"
	"net/netip"
	"strconv"
	"sync"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/policy"
)

// attempt is a connection, UDP flow or ping that wants a verdict.
type attempt struct {
	tuple
	protocol  policy.Protocol
	own       bool // The destination is one of the host's addresses.
	findOwner func(src, dst netip.AddrPort) (string, func(string) bool)
	// tunnelPort is set when the connection opens with an HTTP CONNECT request.
	tunnelPort uint16

	owner struct {
		sync.Mutex
		sought bool
		exe    string
		runs   func(binary string) bool
	}
}

func (g *Gateway) newAttempt(t tuple, protocol policy.Protocol) *attempt {
	return &attempt{tuple: t, protocol: protocol, own: g.config.Own(t.dst.Addr()), findOwner: g.config.Owner}
}

// seekOwner searches only once, as that means reading procfs.
func (a *attempt) seekOwner() (runs func(binary string) bool) {
	a.owner.Lock()
	defer a.owner.Unlock()
	if !a.owner.sought && a.findOwner != nil {
		a.owner.sought = true
		a.owner.exe, a.owner.runs = a.findOwner(a.src, a.dst)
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

// ruling is a verdict, with the name that it goes by, if there is one.
type ruling struct {
	policy.Verdict
	host string
	// port is set if the verdict is on another port than the connection's.
	port uint16
}

func refusal(reason policy.Reason, host string) ruling {
	return ruling{Verdict: policy.Verdict{Reason: reason}, host: host}
}

// decide asks the policy about an attempt under one name, or under none.
func (g *Gateway) decide(network *policy.Network, a *attempt, name string) ruling {
	request := policy.Request{Name: name, Protocol: a.protocol, Port: a.dst.Port(), Runs: a.runs}
	switch addr := a.dst.Addr(); {
	case g.proxy != nil && a.protocol != policy.TCP:
		return refusal(policy.NotGranted, name) // It would go around the proxy.
	case g.isStandIn(addr):
		if name == "" {
			return refusal(policy.NotGranted, "")
		}
	case addr.IsLoopback():
		request.Addr = loopback4()
	default:
		request.Addr, request.Own = addr, a.own
	}
	verdict := network.Decide(request)
	request.Name = g.names.completion(a.dst.Addr(), name)
	if verdict.Allowed && request.Name != "" {
		if full := network.Decide(request); full.Reason == policy.DenyRule {
			return ruling{Verdict: full, host: request.Name}
		}
	}
	return ruling{Verdict: verdict, host: name}
}

// judge rules on an attempt by its address, and by the names that the address
// was learned from, the latest first.
func (g *Gateway) judge(network *policy.Network, a *attempt) ruling {
	best := g.decide(network, a, "")
	if a.dst.Addr().IsLoopback() {
		best.host = "localhost"
		return best
	}
	names := g.names.of(a.dst.Addr())
	for i := len(names) - 1; i >= 0; i-- {
		named := g.decide(network, a, names[i])
		switch {
		case named.Allowed:
			return named
		case best.Allowed: // A denied name does not close its address.
		case best.host == "" || best.Reason == policy.NotGranted || named.Reason == policy.BinaryNotGranted:
			best = named
		}
	}
	return best
}

// judgeHost rules on the host that TLS or HTTP gave, for a connection that
// byAddress allows.
func (g *Gateway) judgeHost(network *policy.Network, a *attempt, byAddress ruling, host string) ruling {
	needsName := byAddress.ByName || g.isStandIn(a.dst.Addr())
	if a.tunnelPort != 0 {
		target, readable := g.judgeTarget(network, a, host)
		if target.Allowed || readable && !needsName && target.Reason != policy.DenyRule {
			return byAddress
		}
		return target
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		if needsName && addr.Unmap() != a.dst.Addr() {
			return refusal(policy.NameMismatch, addr.WithZone("").String())
		}
		return byAddress
	}
	name, ok := normalize(host)
	if !ok {
		return refusal(policy.NameMismatch, name)
	}
	named := g.decide(network, a, name)
	switch {
	case named.Allowed, named.Reason == policy.DenyRule:
	case !needsName:
		return byAddress
	case named.Reason != policy.BinaryNotGranted:
		if full, ok := g.expansion(network, a.dst.Addr(), name); ok {
			return g.decide(network, a, full)
		}
		named.Reason = policy.NameMismatch
	}
	return named
}

// judgeTarget rules on the host that a CONNECT request names, for the port that it names.
func (g *Gateway) judgeTarget(network *policy.Network, a *attempt, host string) (r ruling, readable bool) {
	request := policy.Request{Protocol: policy.TCP, Port: a.tunnelPort, Runs: a.runs}
	if addr, err := netip.ParseAddr(host); err == nil {
		request.Addr = addr.WithZone("")
		request.Own, r.host = g.config.Own(request.Addr), request.Addr.String()
	} else if request.Name, readable = normalize(host); readable {
		r.host = request.Name
	} else {
		return refusal(policy.NameMismatch, request.Name), false
	}
	r.Verdict, r.port = network.Decide(request), a.tunnelPort
	if !r.Allowed && r.Reason != policy.DenyRule && r.Reason != policy.BinaryNotGranted {
		r.Reason = policy.NameMismatch
		// A policy may also grant the target for the proxy's port, as for a plain request.
		request.Port = a.dst.Port()
		if verdict := network.Decide(request); verdict.Allowed && request.Name != "" {
			r.Verdict = verdict
		}
	}
	return r, true
}

// normalize accepts a name as it is on the wire, where it must be ASCII: a
// server would not map other letters as the policy does. What is no name comes
// back short and escaped, fit for the ledger.
func normalize(wire string) (string, bool) {
	const maxName = 254
	quoted := strconv.QuoteToASCII(wire[:min(len(wire), maxName)])
	escaped := quoted[1 : len(quoted)-1]
	for i := range len(wire) {
		if wire[i] <= ' ' || wire[i] > '~' {
			return escaped, false
		}
	}
	if name, ok := policy.NormalizeName(wire); ok {
		return name, true
	}
	return escaped, false
}

// address returns the destination for the ledger. A stand-in means nothing there.
func (g *Gateway) address(a *attempt, r ruling) string {
	if r.host != "" && g.isStandIn(a.dst.Addr()) {
		return ""
	}
	return a.dst.Addr().String()
}

func (g *Gateway) deny(a *attempt, r ruling) {
	g.config.Ledger.Deny(ledger.Denial{
		Host: r.host, Address: g.address(a, r), Port: int(cmp.Or(r.port, a.dst.Port())),
		Protocol: string(a.protocol), Reason: string(r.Reason), Binary: a.exe(),
	})
}

func (g *Gateway) allow(a *attempt, r ruling) *ledger.Meter {
	if !r.ByName {
		r.host = g.lookedUpAs(a.dst.Addr(), r.host)
	}
	return g.config.Ledger.Allow(ledger.Flow{
		Host: r.host, Address: g.address(a, r), Port: int(a.dst.Port()),
		Protocol: string(a.protocol), Grant: r.Entry, Binary: a.exe(),
	})
}

// rehearse records what the policy being learned, if any, would have denied.
// hosts are those that TLS or HTTP gave.
func (g *Gateway) rehearse(a *attempt, hosts []string) {
	network := g.rules.Load().Learning()
	if network == nil {
		return
	}
	if r := g.wouldRule(network, a, g.judge(network, a), hosts); !r.Allowed {
		g.deny(a, r)
	}
}

// rehearseHosts records what hosts add to an earlier rehearse without them.
func (g *Gateway) rehearseHosts(a *attempt, hosts []string) {
	network := g.rules.Load().Learning()
	if network == nil {
		return
	}
	byAddress := g.judge(network, a)
	if r := g.wouldRule(network, a, byAddress, hosts); !r.Allowed && r != byAddress {
		g.deny(a, r)
	}
}

// wouldRule applies hosts to r, the ruling by address of the policy being learned.
// It also records a host that would be refused once the name in r is granted.
func (g *Gateway) wouldRule(network *policy.Network, a *attempt, r ruling, hosts []string) ruling {
	for _, host := range hosts {
		name, valid := normalize(host)
		name = g.lookedUpAs(a.dst.Addr(), name)
		switch {
		case a.tunnelPort == 0 && g.names.has(a.dst.Addr(), name):
			r = g.decide(network, a, name)
		case r.Allowed:
			r = g.judgeHost(network, a, r, host)
		case r.host == "":
		case a.tunnelPort != 0:
			if target, _ := g.judgeTarget(network, a, host); !target.Allowed {
				g.deny(a, target)
			}
		case valid && !g.decide(network, a, name).Allowed:
			g.deny(a, refusal(policy.NameMismatch, name))
		}
		if !r.Allowed {
			break
		}
	}
	return r
}

// onDenied records a packet that the ruleset has refused.
func (g *Gateway) onDenied(p packet.Packet) {
	var protocol policy.Protocol
	switch {
	case p.IsSYN():
		protocol = policy.TCP
	case p.Protocol == packet.UDP:
		protocol = policy.UDP
	case p.IsEchoRequest():
		protocol = policy.ICMP
	case p.Protocol == packet.TCP, p.Protocol == packet.ICMP4, p.Protocol == packet.ICMP6:
		return // The sandbox's kernel, on the subject of an earlier flow.
	default:
		g.deny(g.newAttempt(tuple{p.Src, p.Dst}, policy.Protocol("ip-"+strconv.Itoa(int(p.Protocol)))), refusal(policy.NotGranted, ""))
		return
	}
	a := g.newAttempt(tuple{p.Src, p.Dst}, protocol)
	r := g.judge(g.rules.Load().Network, a)
	if r.Allowed { // The policy or the address book has changed since.
		r.Reason = policy.NotGranted
	}
	g.deny(a, r)
}
