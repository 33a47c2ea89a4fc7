package gateway

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/packet"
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
	// keepAliveSeconds is below the idle time of common NAT devices.
	keepAliveSeconds = 60
)

// onSYN starts a flow. The sandbox's connect call waits meanwhile, and gets
// the outcome of the real one.
func (g *Gateway) onSYN(syn packet.Packet) {
	syn.Body = bytes.Clone(syn.Body)
	t := tuple{syn.Src, syn.Dst}
	g.mu.Lock()
	f := g.waiting[t]
	g.mu.Unlock()
	if f != nil && f.syn.Sequence() == syn.Sequence() {
		if f.replayed.Load() {
			g.inject(syn, markAccept)
		}
		return
	}
	if f != nil {
		// The client gave up, and its port has a new owner, whose verdict may differ.
		g.stopWaiting(f)
		f.abort()
	}
	if f = g.admit(t); f == nil {
		g.inject(syn, markReject)
		return
	}
	f.syn, f.accepted = syn, make(chan struct{})
	g.mu.Lock()
	g.waiting[t] = f
	g.mu.Unlock()
	g.workers.Go(func() {
		growStack()
		defer g.retire(f)
		if f.handshake() {
			f.relay()
		}
	})
}

func (f *flow) handshake() bool {
	g := f.gateway
	err := f.dial()
	g.mu.Lock()
	wanted := g.waiting[f.tuple] == f
	g.mu.Unlock()
	if !wanted {
		f.abort()
		return false
	}
	if err != nil {
		g.stopWaiting(f) // The client may use this port again at once.
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			g.inject(f.syn, markReject)
		}
		return false
	}
	f.replayed.Store(true)
	g.inject(f.syn, markAccept)
	timeout := time.NewTimer(acceptTime)
	defer timeout.Stop()
	select {
	case <-f.accepted:
		return true
	case <-timeout.C:
	case <-g.ctx.Done():
	}
	f.abort()
	return false
}

func (g *Gateway) stopWaiting(f *flow) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting[f.tuple] == f {
		delete(g.waiting, f.tuple)
	}
}

// onAccept hands the sandbox's side to the flow that has dialled for it.
func (g *Gateway) onAccept(t tuple, conn socket) {
	g.mu.Lock()
	f := g.waiting[t]
	delete(g.waiting, t)
	g.mu.Unlock()
	if f == nil {
		conn.reset()
		return
	}
	f.attach(&f.client, conn)
	close(f.accepted)
}

// onLoopback starts a flow to the host's loopback. No rule lies on the way, so
// a closed port there shows as a reset after connect.
func (g *Gateway) onLoopback(t tuple, conn socket) {
	f := g.admit(t)
	if f == nil {
		conn.reset()
		return
	}
	f.attach(&f.client, conn)
	g.workers.Go(func() {
		defer g.retire(f)
		if f.dial() != nil {
			f.abort()
			return
		}
		f.relay()
	})
}

var errRefused = errors.New("refused by the policy")

// dial judges the flow, connects its server side, and gives up the place among
// the dials that admit took.
func (f *flow) dial() (err error) {
	g := f.gateway
	defer g.dials.release()
	if !f.review() {
		return errRefused
	}
	deadline := time.Now().Add(longDialTime)
	switch {
	case f.dst.Addr().IsLoopback():
		// Inside, both addresses stand for the host's service, on whichever it has.
		if err = f.connect(netip.AddrPortFrom(loopback4(), f.dst.Port()), deadline); err != nil {
			err = f.connect(netip.AddrPortFrom(netip.IPv6Loopback(), f.dst.Port()), deadline)
		}
	case g.proxy != nil:
		err = f.tunnel(deadline)
	default:
		err = f.connect(f.dst, time.Now().Add(dialTime))
	}
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		g.refuseExcess(f.attempt)
		g.warnOfDescriptors()
	} else if err != nil {
		g.rehearse(f.attempt, nil)
	}
	return err
}

func (f *flow) connect(to netip.AddrPort, deadline time.Time) error {
	fd, err := newDescriptor(familyOf(to.Addr()), unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	// These only tune. Probes find a dead peer, as no idle time ends a flow.
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	address := f.gateway.locate(to)
	if err = unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return err
	}
	conn := adopt(fd)
	f.attach(&f.server, conn)
	waited := false
	if interrupted := conn.raw.Write(func(fd uintptr) bool {
		if err = unix.Connect(int(fd), address); !errors.Is(err, unix.EALREADY) { // Asking again gives the outcome.
			return true
		}
		waited = conn.SetWriteDeadline(deadline) == nil
		return false
	}); interrupted != nil {
		err = interrupted
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		_ = conn.Close()
		return err
	}
	if waited {
		return conn.SetWriteDeadline(time.Time{})
	}
	return nil
}

// refuseExcess records an attempt that one of the gateway's bounds has stopped.
func (g *Gateway) refuseExcess(a *attempt) {
	host := ""
	if names := g.names.of(a.dst.Addr()); len(names) > 0 {
		host = names[len(names)-1]
	}
	g.deny(a, refusal(policy.Limit, host))
}
