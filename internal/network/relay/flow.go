package relay

import (
	"container/list"
	"context"
	"net/netip"
	"os"
	"time"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// state is how far a flow has come.
type state uint8

const (
	dialling  state = iota // The client's SYN waits while the server's side connects.
	accepting              // The SYN has been replayed, towards the listener.
	failing                // The dial has failed, and the client has been sent an ICMP error.
	relaying
	decrypting // The HTTP proxy has its connections.
	over
)

// flow is one TCP connection of the sandbox, from its SYN on. Its methods need
// the loop's lock, and never block.
type flow struct {
	*attempt
	relay          *Relay
	client, server end
	state          state
	// deadline is when the current state times out, or zero.
	deadline time.Time

	syn packet.Packet
	// pending is its element in the relay's dials, if it has one.
	pending *list.Element
	// icmpError is set while it is failing.
	icmpError *packet.Packet
	// fallback is the address to dial next, if any.
	fallback netip.Addr
	// cancel stops the dial through a proxy.
	cancel context.CancelFunc
	// firstBytes is set while the name check lasts.
	firstBytes *firstBytes
	// session is set once the HTTP proxy serves the flow.
	session *session
	// teardown is set once a peer is gone, and watches the other's send queue empty.
	teardown *progress
	// lastBytes is set once the client has reset the flow with bytes still to be passed on.
	lastBytes *progress
	// requeued is set while the flow is in the loop's run queue.
	requeued bool
	// answered is set if the latest bytes came from the server.
	answered bool
	// halfOpen is set if the client's socket was found open after its FIN.
	halfOpen  bool
	keepAlive keepAlive
	meter     *ledger.Meter
	// verdict is the latest one that allowed the flow.
	verdict verdict.Verdict
}

func (r *Relay) newFlow(t sock.Tuple) *flow {
	f := &flow{attempt: r.newAttempt(t, policy.TCP), relay: r}
	f.client, f.server = end{flow: f, fd: -1}, end{flow: f, fd: -1}
	r.flows[f] = struct{}{}
	return f
}

func (f *flow) become(next state) {
	if f.state == dialling {
		f.relay.dials.remove(f)
		if f.cancel != nil {
			f.cancel()
		}
	}
	f.state, f.deadline = next, time.Time{}
}

func (f *flow) expireIn(wait time.Duration) {
	f.deadline = time.Now().Add(wait)
	f.relay.loop.wakeBy(f.deadline)
}

// expire handles the deadlines that have passed. The loop calls it when its alarm is due.
func (r *Relay) expire(now time.Time) {
	for f := range r.flows {
		switch {
		case f.deadline.IsZero():
		case f.deadline.After(now):
			r.loop.wakeBy(f.deadline)
		case f.state == dialling:
			f.dialled(f.server.overdue())
		case f.state == accepting:
			f.abort()
		case f.state == failing:
			f.refuse()
		case f.teardown != nil:
			f.resetWhenSent()
		default:
			f.checkName(nil, os.ErrDeadlineExceeded)
			f.transfer(false)
		}
	}
	if !r.nextSweep.IsZero() && !r.nextSweep.After(now) {
		r.sweep()
	}
	if len(r.flows) > 0 || !r.nextSweep.IsZero() {
		r.sweepSoon()
	}
}

// review gets a verdict from the current rules and all that is known of the flow.
// A denied flow is recorded and reset, and review returns false.
func (f *flow) review() bool {
	r := f.relay
	facts := r.facts(f.attempt)
	facts.Started, facts.Previous = f.client.passed > 0, f.verdict
	v := verdict.Connection(r.config.Rules.Load(), &facts)
	if !v.Allowed {
		r.recordDenial(f.attempt, v.Decision)
		f.refuse()
		return false
	}
	f.verdict = v
	return true
}

// record puts the flow in the ledger, once. Where the name matters, this is put
// off until the client's first bytes, which may give it.
func (f *flow) record() {
	if f.meter == nil {
		f.relay.recordWouldDeny(f.attempt, verdict.WouldDeny)
		f.meter = f.relay.recordAllowed(f.attempt, f.verdict.Decision)
	}
}

func (f *flow) abort() {
	f.uncountLost()
	f.finish(true)
}

// release ends the flow with the run. A finished upload is closed with a FIN, so
// that the host's kernel goes on delivering it.
func (f *flow) release() {
	if f.relay.drained {
		f.warnIfCut(serverStalled())
	} else {
		f.warnIfCut(runCutShort())
	}
	f.uncountLost()
	f.finish(!f.client.drained || f.client.cut)
}

func (f *flow) finish(broken bool) {
	r := f.relay
	if f.state == relaying && (f.firstBytes == nil || len(f.firstBytes.seen) == 0) {
		f.record() // It was allowed, though no byte may have passed.
	}
	f.become(over)
	if f.session != nil {
		f.session.end(broken)
	}
	f.client.close(broken)
	f.server.close(broken)
	delete(r.flows, f)
	if r.waiting[f.Tuple] == f {
		delete(r.waiting, f.Tuple)
	}
}
