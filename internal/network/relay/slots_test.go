package relay

import (
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/wire"
)

// silentPort returns the port of a listener whose queue is full, so that it drops SYNs.
func (r *rig) silentPort() uint16 {
	listener := r.listener()
	equal(r.t, withDescriptor(listener, func(fd int) error { return unix.Listen(fd, 0) }), nil)
	r.keep(must(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))))
	equal(r.t, withDescriptor(listener, func(fd int) error {
		r.eventually(func() bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n == 1
		})
		return nil
	}), nil)
	return portOf(listener)
}

func TestExcessDialsWaitAndExpireInSilence(t *testing.T) {
	r := newRig(t, anyPort)
	r.flowLimit = 4
	port := r.silentPort()
	for range r.flowLimit + 2 {
		r.arrives(synOf(r.tupleTo("web.test", port)))
	}
	equal(t, len(r.liveFlows()) <= r.flowLimit, true)
	r.hurry()
	r.wantIdle()
	equal(t, len(r.packets), 0)
	r.WantDenials()
}

func TestSilentDestinationsGiveWay(t *testing.T) {
	r := newRig(t, anyPort)
	r.flowLimit = 4
	one, another := r.silentPort(), r.silentPort()
	for _, port := range []uint16{one, one, one, one, another, another} {
		r.arrives(synOf(r.tupleTo("web.test", port)))
	}
	for range r.flowLimit {
		client, server := r.pair("web.test")
		r.arrives(synOf(r.tupleTo("web.test", one)))
		carry(t, client, server, "\x00")
	}
	equal(t, r.nextPacket().mark, wire.MarkReject) // Only the last found every slot held by an open flow.
	equal(t, len(r.packets), 0)
}

func TestLateCopyOfASYNStartsNoDial(t *testing.T) {
	r := newRig(t, anyPort)
	listener := r.listener()
	accepted := r.tupleTo("web.test", portOf(listener))
	r.arrives(synOf(accepted))
	equal(t, r.nextPacket().mark, wire.MarkAccept)
	client, server := r.complete(accepted), r.keep(must(listener.AcceptTCP()))
	r.arrives(synOf(accepted))
	equal(t, len(r.liveFlows()), 1)
	_, _ = client.Close(), server.Close()
	r.wantIdle()
	r.arrives(synOf(accepted))
	equal(t, len(r.liveFlows())+len(r.packets), 0)

	for range 2 {
		r.arrives(synOf(sock.Tuple{Src: accepted.Src, Dst: netip.MustParseAddrPort("203.0.113.66:1")}))
		equal(t, r.nextPacket().mark, wire.MarkReject)
		equal(t, r.config.Ledger.Denials(), 1)
	}
}

func TestDialThatSucceededUnseenDoesNotExpire(t *testing.T) {
	r := newRig(t, anyPort)
	listener := r.listener()
	at := r.tupleTo("web.test", portOf(listener))
	r.loop.do(func() {
		r.onWaiting(synOf(at))
		r.keep(must(listener.AcceptTCP()))
		r.expire(time.Now().Add(dialTime))
	})
	equal(t, r.nextPacket().mark, wire.MarkAccept)
}

func TestClosedClientFreesItsSlot(t *testing.T) {
	var closed atomic.Bool
	r := newRig(t, anyPort, func(c *Config) { c.Closed = func(_, _ netip.AddrPort) bool { return closed.Load() } })
	r.flowLimit = 1
	client, server := r.pair("web.test")
	equal(t, client.CloseWrite(), nil)
	must(io.ReadAll(server))
	equal(t, r.connect("web.test", portOf(r.listener())), nil)
	carry(t, server, client, "a half-closed connection keeps its slot")
	closed.Store(true)
	r.wantIdle()

	client, server = r.pair("web.test")
	_ = client.Close()
	must(io.ReadAll(server))
	r.pair("web.test") // At the bound, it does not take a sweep.
}

func TestResetClientFreesItsSlotThoughTheServerReadsNothing(t *testing.T) {
	r := newRig(t, anyPort)
	client, _ := r.pair("web.test")
	go func() { _, _ = client.Write(make([]byte, 64<<20)) }()
	r.await(func(f *flow) bool { return f.client.held.size > 0 })
	_, _ = client.SetLinger(0), client.Close()
	r.wantIdle()
	equal(t, r.Warnings.List()[0].Code, code.UploadCut)
}

func TestIdlePipesAreClosed(t *testing.T) {
	r := newRig(t, anyPort)
	r.pair("web.test")
	r.loop.do(func() { r.pipes.put(r.pipes.get(), true) })
	r.eventually(func() (none bool) {
		r.loop.do(func() { none = r.pipes.open == 0 })
		return none
	})
}
