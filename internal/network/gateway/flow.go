package gateway

import (
	"container/list"
	"context"
	"net/netip"
	"os"
	"time"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/policy"
)

// state is how far a flow has come.
type state uint8

const (
	dialling  state = iota // The client's SYN waits while the server's side connects.
	accepting              // The SYN has been sent again, towards the listener.
	failing                // The dial has failed, and the client has been sent an ICMP error.
	relaying
	over
)

// flow is one TCP connection of the sandbox, from its SYN on. Its methods need
// the loop's lock, and never wait.
type flow struct {
	*attempt
	gateway        *Gateway
	client, server end
	state          state
	// deadline is when the wait that it is in runs out, or zero.
	deadline time.Time

	syn packet.Packet
	// pending is its element in the gateway's dials, if it has one.
	pending *list.Element
	// icmpError is set while it is failing.
	icmpError *packet.Packet
	// fallback is the address to dial next, if any.
	fallback netip.Addr
	// cancel stops the dial through a proxy.
	cancel context.CancelFunc
	// greeting is set while the name check lasts.
	greeting *greeting
	// collapse is set once a peer is gone.
	collapse *progress
	// lastBytes is set once the client has reset the flow with bytes still to be passed on.
	lastBytes *progress
	// inLine is set while it waits for another turn.
	inLine bool
	// answered is set if the latest bytes came from the server.
	answered bool
	// halfOpen is set if the client's socket was found open after its FIN.
	halfOpen  bool
	keepAlive keepAlive
	meter     *ledger.Meter

	// hosts are those that TLS or HTTP gave.
	hosts []string
	// unreadable is set for TLS or HTTP whose hosts could not be told.
	unreadable bool
	// byAddress is what judgedBy says before any host is known.
	judgedBy  *rules
	byAddress ruling
	ruling    ruling
	// strict is set when the verdict depends on hosts.
	strict bool
}

func (g *Gateway) newFlow(t tuple) *flow {
	f := &flow{attempt: g.newAttempt(t, policy.TCP), gateway: g}
	f.client, f.server = end{flow: f, fd: -1}, end{flow: f, fd: -1}
	g.flows[f] = struct{}{}
	return f
}

func (f *flow) become(next state) {
	if f.state == dialling {
		f.gateway.dials.remove(f)
		if f.cancel != nil {
			f.cancel()
		}
	}
	f.state, f.deadline = next, time.Time{}
}

func (f *flow) expireIn(wait time.Duration) {
	f.deadline = time.Now().Add(wait)
	f.gateway.loop.wakeBy(f.deadline)
}

// expire is the loop's alarm.
func (g *Gateway) expire(now time.Time) {
	for f := range g.flows {
		switch {
		case f.deadline.IsZero():
		case f.deadline.After(now):
			g.loop.wakeBy(f.deadline)
		case f.state == dialling:
			f.dialled(f.server.overdue())
		case f.state == accepting:
			f.abort()
		case f.state == failing:
			f.refuse()
		case f.collapse != nil:
			f.settle()
		default:
			f.checkName(nil, os.ErrDeadlineExceeded)
			f.relay(false)
		}
	}
	if !g.nextSweep.IsZero() && !g.nextSweep.After(now) {
		g.sweep()
	}
	if len(g.flows) > 0 || !g.nextSweep.IsZero() {
		g.sweepSoon()
	}
}

// review judges the flow by the current rules and all that is known of it. If
// they deny it, it is recorded and reset.
func (f *flow) review() bool {
	g := f.gateway
	current := g.rules.Load()
	if f.judgedBy != current {
		f.judgedBy, f.byAddress = current, g.judge(current.Network, f.attempt)
	}
	byAddress := f.byAddress
	r := byAddress
	for i := 0; i < len(f.hosts) && r.Allowed; i++ {
		r = g.judgeHost(current.Network, f.attempt, byAddress, f.hosts[i])
	}
	if f.hosts == nil && f.ruling.host != "" && r.Allowed && f.client.passed > 0 && !f.strict {
		// Its first bytes named no host, so the name that it went by must do.
		if named := g.decide(current.Network, f.attempt, f.ruling.host); named.Reason == policy.DenyRule {
			r = named
		}
	}
	f.strict = byAddress.ByName || current.deniesNames
	if r.Allowed && f.unreadable && f.strict {
		// No name is recorded, as a grant of one would not help.
		r = refusal(policy.NameMismatch, "")
	}
	if !r.Allowed && byAddress.Allowed && !f.strict {
		r = byAddress // The host was read only to be reported.
	}
	if !r.Allowed {
		g.deny(f.attempt, r)
		f.refuse()
		return false
	}
	f.ruling = r
	return true
}

// enter puts the flow in the ledger. That waits for its first bytes, which may
// tell its real name.
func (f *flow) enter() *ledger.Meter {
	if f.meter == nil {
		f.gateway.rehearse(f.attempt, f.hosts)
		f.meter = f.gateway.allow(f.attempt, f.ruling)
	}
	return f.meter
}

func (f *flow) abort() {
	f.discount()
	f.finish(true)
}

// release ends the flow with the run. A finished upload is closed gently, so
// that the host's kernel goes on delivering it.
func (f *flow) release() {
	if f.gateway.drained {
		f.giveUp(serverStalled())
	} else {
		f.giveUp(runCutShort())
	}
	f.discount()
	f.finish(!f.client.drained || f.client.cut)
}

func (f *flow) finish(broken bool) {
	g := f.gateway
	if f.state == relaying && (f.greeting == nil || len(f.greeting.seen) == 0) {
		f.enter() // It was allowed, though no byte may have passed.
	}
	f.become(over)
	f.client.close(broken)
	f.server.close(broken)
	delete(g.flows, f)
	if g.waiting[f.tuple] == f {
		delete(g.waiting, f.tuple)
	}
}
