package gateway

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/ledger"
	"github.com/postern/postern/internal/packet"
	"github.com/postern/postern/policy"
)

// end is one of a flow's two connections.
type end struct {
	socket // Set under the flow's lock, before the relay starts.
	// drained is set once all that this peer sent has been passed on.
	drained atomic.Bool
	// cut is set if the peer broke off, so that what it sent may be incomplete.
	cut atomic.Bool
	// dead is set once the peer can take no more.
	dead atomic.Bool
	// holding is set while bytes from this peer wait in the gateway.
	holding atomic.Bool
	// passed counts the bytes from this peer.
	passed atomic.Int64
}

// flow is one TCP connection of the sandbox, from its SYN on.
type flow struct {
	*attempt
	gateway        *Gateway
	client, server end
	syn            packet.Packet
	// replayed is set once the SYN's turn has come.
	replayed atomic.Bool
	// accepted is closed when the client's end is there.
	accepted chan struct{}
	// helpers are the goroutines beside the flow's own.
	helpers  sync.WaitGroup
	collapse sync.Once
	entered  sync.Once
	meter    *ledger.Meter

	mu   sync.Mutex
	over bool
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

// admit makes a flow, holding a place among the dials, unless that would
// exceed a bound.
func (g *Gateway) admit(t tuple) *flow {
	f := &flow{attempt: g.newAttempt(t, policy.TCP), gateway: g}
	g.mu.Lock()
	full := len(g.flows) >= g.flowLimit
	fits := !full && g.dials.acquire(maxDials)
	if fits {
		g.flows[f] = struct{}{}
	}
	g.mu.Unlock()
	if full && g.flowLimit < maxFlows {
		g.warnOfDescriptors()
	}
	if !fits {
		g.refuseExcess(f.attempt)
		return nil
	}
	return f
}

func (g *Gateway) retire(f *flow) {
	g.stopWaiting(f)
	f.finish(false)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.flows, f)
}

func (g *Gateway) liveFlows() []*flow {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.flows))
}

// attach gives the flow a connection, which is reset if the flow is over.
func (f *flow) attach(e *end, conn socket) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.socket = conn; f.over {
		conn.reset()
	}
}

// review judges the flow by the current rules and all that is known of it. If
// they deny it, it is recorded and reset.
func (f *flow) review() bool {
	g := f.gateway
	f.mu.Lock()
	if f.over {
		f.mu.Unlock()
		return false
	}
	current := g.rules.Load()
	if f.judgedBy != current {
		f.judgedBy, f.byAddress = current, g.judge(current.Network, f.attempt)
	}
	byAddress := f.byAddress
	r := byAddress
	for i := 0; i < len(f.hosts) && r.Allowed; i++ {
		r = g.judgeHost(current.Network, f.attempt, byAddress, f.hosts[i])
	}
	if f.hosts == nil && f.ruling.host != "" && r.Allowed && f.client.passed.Load() > 0 && !f.strict {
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
	if r.Allowed {
		f.ruling = r
	}
	f.mu.Unlock()
	if !r.Allowed {
		g.deny(f.attempt, r)
		f.abort()
	}
	return r.Allowed
}

// enter puts the flow in the ledger. That waits for its first bytes, which may
// tell its real name.
func (f *flow) enter() *ledger.Meter {
	f.entered.Do(func() {
		f.mu.Lock()
		r, hosts := f.ruling, f.hosts
		f.mu.Unlock()
		f.gateway.rehearse(f.attempt, hosts)
		f.meter = f.gateway.allow(f.attempt, r)
	})
	return f.meter
}

func (f *flow) abort() { f.finish(true) }

// release ends the flow with the run. A finished upload is closed gently, so
// that the host's kernel goes on delivering it.
func (f *flow) release() { f.finish(!f.client.drained.Load() || f.client.cut.Load()) }

// finish closes both ends, which interrupts the flow's goroutines.
func (f *flow) finish(reset bool) {
	f.mu.Lock()
	over, ends := f.over, [...]socket{f.client.socket, f.server.socket}
	f.over = true
	f.mu.Unlock()
	for _, conn := range ends {
		switch {
		case over || conn.File == nil:
		case reset:
			conn.reset()
		default:
			_ = conn.Close()
		}
	}
}
