package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/policy"
)

const (
	// dialTime frees the place of a dial that gets no answer. A client that
	// still waits sends its SYN again, which starts another. It is short, as
	// clients that race two addresses leave such dials behind all the time.
	dialTime = 4 * time.Second
	// longDialTime is for a proxy, which has a look-up and a dial of its own to
	// make, and for loopback, where no SYN is sent again.
	longDialTime = 30 * time.Second
	// acceptTime is how long a dialled connection waits for a client that may
	// have given up.
	acceptTime = 5 * time.Second
)

// onSYN starts a flow. The sandbox's connect call waits meanwhile, and gets
// the outcome of the real one.
func (g *Gateway) onSYN(syn packet.Packet) {
	t := tuple{syn.Src, syn.Dst}
	f := g.waiting[t]
	if f != nil && f.syn.Sequence() == syn.Sequence() {
		if f.state == accepting {
			g.inject(syn, markAccept)
		}
		return
	}
	if refused, found := g.answers.find(syn); found {
		if refused {
			g.inject(syn, markReject)
		}
		return
	}
	if f != nil {
		f.abort() // The client gave up, and its port has a new owner, whose verdict may differ.
	}
	if !g.makeRoom(t.dst) {
		// While dials are pending a place may come free, so the client is left to send its SYN again.
		if g.dials.byAge.Len() == 0 {
			g.refuseFlow(t)
			g.reject(syn)
		}
		return
	}
	f = g.newFlow(t)
	syn.Body = bytes.Clone(syn.Body)
	f.syn, g.waiting[t] = syn, f
	g.dials.add(f)
	f.start()
}

// onAccept hands the sandbox's side to the flow that has dialled for it.
func (g *Gateway) onAccept(t tuple, fd int) {
	f := g.waiting[t]
	if f == nil || f.state != accepting {
		reset(fd)
		return
	}
	delete(g.waiting, t)
	g.answers.add(f.syn, false)
	if f.client.attach(fd) != nil {
		f.abort()
		return
	}
	f.startRelay()
}

// onLoopback starts a flow to the host's loopback. No rule lies on the way, so
// a closed port there shows as a reset after connect.
func (g *Gateway) onLoopback(t tuple, fd int) {
	if !g.makeRoom(t.dst) {
		g.refuseFlow(t)
		reset(fd)
		return
	}
	f := g.newFlow(t)
	if f.client.attach(fd) != nil {
		f.abort()
		return
	}
	f.start()
}

// start dials, once the flow's owner is known if that matters. The search reads
// every descriptor in the sandbox, which would hold up the other flows, so it
// has a goroutine. In a flood the loop does search, and so takes fewer SYNs.
func (f *flow) start() {
	g := f.gateway
	if !f.needsOwner() || !g.searches.acquire(maxSearches) {
		f.dial()
		return
	}
	g.workers.Go(func() {
		defer g.searches.release()
		f.seekOwner()
		g.loop.do(func() {
			if f.state == dialling {
				f.dial()
			}
		})
	})
}

// needsOwner judges the flow without its owner, and keeps the ruling if the
// policy did not ask for one.
func (f *flow) needsOwner() (asked bool) {
	current := f.gateway.rules.Load()
	trial := &attempt{tuple: f.tuple, protocol: f.protocol, own: f.own}
	trial.findOwner = func(_, _ netip.AddrPort) (string, func(string) bool) { return "", nil }
	r := f.gateway.judge(current.Network, trial)
	if asked = trial.owner.sought; !asked {
		f.judgedBy, f.byAddress = current, r
	}
	return asked
}

// dial judges the flow, and starts to connect its server side.
func (f *flow) dial() {
	if !f.review() {
		return
	}
	switch {
	case f.dst.Addr().IsLoopback():
		// Inside, both addresses stand for the host's service, on whichever it has.
		f.fallback = netip.IPv6Loopback()
		f.connect(loopback4(), longDialTime)
	case f.gateway.proxy != nil:
		f.tunnel()
	default:
		f.connect(f.dst.Addr(), dialTime)
	}
}

func (f *flow) connect(to netip.Addr, patience time.Duration) {
	fd, err := newDescriptor(familyOf(to), unix.SOCK_STREAM, 0)
	if err != nil {
		f.dialled(err)
		return
	}
	// These only tune. Probes find a dead peer, as no idle time ends a flow.
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	err = connectDirect(fd, f.gateway.locate(netip.AddrPortFrom(to, f.dst.Port())))
	if err == nil || errors.Is(err, unix.EINPROGRESS) {
		err = f.server.attach(fd)
	} else {
		_ = unix.Close(fd)
	}
	f.expireIn(patience)
	if err != nil {
		f.dialled(err)
	}
}

// outcome is that of a connect about which epoll has said events.
func (e *end) outcome(events uint32) error {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) == 0 {
		return nil
	}
	code, err := unix.GetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); errno != unix.ECONNRESET && errno != unix.EPIPE {
		return cmp.Or[error](err, errno)
	}
	// It did connect, and may have said something before it broke off.
	e.broke(unix.Errno(code))
	return nil
}

// overdue is the outcome of a connect whose time has run out. On a busy machine
// it may have succeeded long ago, and its event still be waiting.
func (e *end) overdue() error {
	if _, err := unix.Getpeername(e.fd); err != nil {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// dialled gives the client the outcome.
func (f *flow) dialled(err error) {
	g := f.gateway
	switch next := f.fallback; {
	case err == nil && f.client.fd >= 0:
		f.startRelay()
	case err == nil:
		f.become(accepting)
		f.expireIn(acceptTime)
		g.inject(f.syn, markAccept)
	case next.IsValid():
		f.fallback = netip.Addr{}
		f.server.close(false)
		f.connect(next, longDialTime)
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		g.refuseExcess(f.attempt)
		g.warnOfDescriptors()
		f.refuse()
	case errors.Is(err, os.ErrDeadlineExceeded):
		g.rehearse(f.attempt, nil)
		f.abort()
	default:
		g.rehearse(f.attempt, nil)
		f.fail(err)
	}
}

// refuseFlow records a connection that the bound on flows has stopped.
func (g *Gateway) refuseFlow(t tuple) {
	if g.flowLimit < maxFlows {
		g.warnOfDescriptors()
	}
	g.refuseExcess(g.newAttempt(t, policy.TCP))
}

// refuseExcess records an attempt that one of the gateway's bounds has stopped.
func (g *Gateway) refuseExcess(a *attempt) {
	host := ""
	if names := g.names.of(a.dst.Addr()); len(names) > 0 {
		host = names[len(names)-1]
	}
	g.deny(a, refusal(policy.Limit, host))
}
