package relay

import (
	"bytes"
	"cmp"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

const (
	// dialTime frees the slot of a dial that gets no answer. A client that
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
func (r *Relay) onSYN(syn packet.Packet) {
	t := sock.Tuple{Src: syn.Src, Dst: syn.Dst}
	f := r.waiting[t]
	if f != nil && f.syn.Sequence() == syn.Sequence() {
		if f.state == accepting {
			r.inject(syn, wire.MarkAccept)
		}
		return
	}
	if refused, found := r.answers.find(syn); found {
		if refused {
			r.inject(syn, wire.MarkReject)
		}
		return
	}
	if f != nil {
		f.abort() // The client gave up, and its port has a new owner, whose verdict may differ.
	}
	if !r.makeRoom(t.Dst) {
		// While dials are pending a slot may come free, so the client is left to send its SYN again.
		if r.dials.byAge.Len() == 0 {
			r.refuseFlow(t)
			r.reject(syn)
		}
		return
	}
	f = r.newFlow(t)
	syn.Body = bytes.Clone(syn.Body)
	f.syn, r.waiting[t] = syn, f
	r.dials.add(f)
	f.start()
}

// onAccept hands the sandbox's side to the flow that has dialled for it.
func (r *Relay) onAccept(t sock.Tuple, fd int) {
	f := r.waiting[t]
	if f == nil || f.state != accepting {
		sock.Reset(fd)
		return
	}
	delete(r.waiting, t)
	r.answers.add(f.syn, false)
	if f.client.attach(fd) != nil {
		f.abort()
		return
	}
	f.startRelay()
}

// onLoopback starts a flow to the host's loopback. The ruleset is not on that
// path and holds no SYN, so a closed port shows as a reset after connect.
func (r *Relay) onLoopback(t sock.Tuple, fd int) {
	if !r.makeRoom(t.Dst) {
		r.refuseFlow(t)
		sock.Reset(fd)
		return
	}
	f := r.newFlow(t)
	if f.client.attach(fd) != nil {
		f.abort()
		return
	}
	f.start()
}

// start dials, once the flow's owner is known if that matters. The search reads
// every descriptor in the sandbox, which would hold up the other flows, so it
// runs in a goroutine. When too many run, the loop searches itself, which slows new SYNs.
func (f *flow) start() {
	r := f.relay
	if !f.needsOwner() || !r.searches.Acquire(maxSearches) {
		f.dial()
		return
	}
	r.workers.Go(func() {
		defer r.searches.Release()
		f.seekOwner()
		r.loop.do(func() {
			if f.state == dialling {
				f.dial()
			}
		})
	})
}

// needsOwner reports whether the flow's verdict depends on its owner. If not, it keeps the verdict.
func (f *flow) needsOwner() (asked bool) {
	facts := f.relay.facts(f.attempt)
	facts.Runs = func(string) bool {
		asked = true
		return false
	}
	v := verdict.Connection(f.relay.config.Rules.Load(), &facts)
	if !asked {
		f.verdict = v
	}
	return asked
}

// dial gets the flow's verdict, and starts to connect its server side.
func (f *flow) dial() {
	if !f.review() {
		return
	}
	switch {
	case f.Dst.Addr().IsLoopback():
		// The host's service may listen on either loopback address, whichever the client used.
		f.fallback = netip.IPv6Loopback()
		f.connect(wire.Loopback4(), longDialTime)
	case f.relay.proxy != nil:
		f.tunnel()
	default:
		f.connect(f.Dst.Addr(), dialTime)
	}
}

func (f *flow) connect(to netip.Addr, timeout time.Duration) {
	fd, err := sock.Open(sock.Family(to), unix.SOCK_STREAM, 0)
	if err != nil {
		f.dialled(err)
		return
	}
	// The flow also works without these options. Keep-alive finds a dead peer, as flows have no idle timeout.
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	err = connectDirect(fd, f.relay.locate(netip.AddrPortFrom(to, f.Dst.Port())))
	if err == nil || errors.Is(err, unix.EINPROGRESS) {
		err = f.server.attach(fd)
	} else {
		_ = unix.Close(fd)
	}
	f.expireIn(timeout)
	if err != nil {
		f.dialled(err)
	}
}

// outcome returns the result of a non-blocking connect, given its epoll events.
func (e *end) outcome(events uint32) error {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) == 0 {
		return nil
	}
	code, err := unix.GetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); errno != unix.ECONNRESET && errno != unix.EPIPE {
		return cmp.Or[error](err, errno)
	}
	// It did connect, and may have sent data before the reset.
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

// dialled passes the result of the dial on to the client.
func (f *flow) dialled(err error) {
	r := f.relay
	next := f.fallback
	switch {
	case err == nil && f.client.fd >= 0:
		f.startRelay()
	case err == nil:
		f.become(accepting)
		f.expireIn(acceptTime)
		r.inject(f.syn, wire.MarkAccept)
	case next.IsValid():
		f.fallback = netip.Addr{}
		f.server.close(false)
		f.connect(next, longDialTime)
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		r.refuseExcess(f.attempt)
		r.warnOfDescriptors()
		f.refuse()
	case errors.Is(err, os.ErrDeadlineExceeded):
		r.recordWouldDeny(f.attempt, verdict.WouldDeny)
		f.abort()
	default:
		r.recordWouldDeny(f.attempt, verdict.WouldDeny)
		f.fail(err)
	}
}

// refuseFlow records a connection that the bound on flows has stopped.
func (r *Relay) refuseFlow(t sock.Tuple) {
	if r.flowLimit < maxFlows {
		r.warnOfDescriptors()
	}
	r.refuseExcess(r.newAttempt(t, policy.TCP))
}

// refuseExcess records an attempt that one of the relay's bounds has stopped.
func (r *Relay) refuseExcess(a *attempt) {
	host := ""
	if names := r.config.Resolver.Names(a.Dst.Addr()); len(names) > 0 {
		host = names[len(names)-1].Asked
	}
	r.recordDenial(a, verdict.Deny(policy.Limit, host))
}
