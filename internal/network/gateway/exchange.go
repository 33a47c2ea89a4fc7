package gateway

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/policy"
)

const (
	// evictAfter is the silence after which an exchange gives way to a new one. It
	// lasts otherwise, since nothing tells when the sandbox is done with it.
	evictAfter = 5 * time.Second
	// mostExchanges bounds UDP flows and pings together. With evictAfter, it lets a
	// client open 200 fresh sockets a second for good.
	mostExchanges = 1024
	// fewestExchanges is the bound under a low limit on descriptors.
	fewestExchanges = 256
)

// exchangeLimit gives exchanges half of the descriptors that TCP flows leave free.
func (g *Gateway) exchangeLimit() int { return min(mostExchanges, max(g.flowLimit/3, fewestExchanges)) }

type exchangeKey struct {
	tuple
	protocol policy.Protocol
	echoID   uint16
}

// exchange is a UDP flow or a series of pings, with its socket on the host.
type exchange struct {
	*attempt
	key   exchangeKey
	conn  socket
	meter *ledger.Meter
	// raw is set for a raw ICMP socket, which also hears other programs' pings.
	// wireID tells ours apart.
	raw    bool
	wireID uint16
	// active is the time of the last packet, in Unix nanoseconds.
	active atomic.Int64
}

func (g *Gateway) onDatagram(t tuple, data []byte) {
	if e := g.exchangeFor(exchangeKey{tuple: t, protocol: policy.UDP}); e == nil || errors.Is(e.send(data), unix.ECONNREFUSED) {
		g.refuseDatagram(t)
	}
}

// refuseDatagram has the kernel tell the sandbox that the port is unreachable.
func (g *Gateway) refuseDatagram(t tuple) { g.inject(packet.Datagram(t.src, t.dst, nil), markReject) }

func (g *Gateway) onEcho(p packet.Packet) {
	if p.Truncated { // The kernel logs at most 65,531 bytes of a packet.
		g.refuseExcess(g.newAttempt(tuple{p.Src, p.Dst}, policy.ICMP))
		g.inject(p, markReject)
		return
	}
	e := g.exchangeFor(exchangeKey{tuple{p.Src, p.Dst}, policy.ICMP, packet.EchoID(p.Body)})
	if e == nil {
		g.inject(p, markReject)
		return
	}
	packet.SetEcho(p.Body, e.wireID)
	_ = e.send(p.Body) // The ping goes unanswered.
}

// send drops the datagram if the socket has no room for it.
func (e *exchange) send(data []byte) error {
	e.active.Store(time.Now().UnixNano())
	e.meter.Sent.Add(int64(len(data)))
	return e.conn.control(func(fd int) error {
		_, err := unix.Write(fd, data)
		return err
	})
}

// exchangeFor finds or starts an exchange, or returns nil for a refusal. Only
// one inbox asks for any given key.
func (g *Gateway) exchangeFor(key exchangeKey) *exchange {
	g.mu.Lock()
	e := g.exchanges[key]
	g.mu.Unlock()
	if e != nil {
		return e
	}
	current := g.rules.Load()
	e = &exchange{attempt: g.newAttempt(key.tuple, key.protocol), key: key, wireID: uint16(rand.Uint32())}
	r := g.judge(current.Network, e.attempt)
	if !r.Allowed {
		g.deny(e.attempt, r)
		return nil
	}
	g.rehearse(e.attempt, nil)
	if err := e.open(sockaddr(g.locate(e.dst))); err != nil {
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			g.refuseExcess(e.attempt)
		}
		return nil
	}
	if !g.addExchange(e) {
		_ = e.conn.Close()
		g.refuseExcess(e.attempt)
		return nil
	}
	if g.rules.Load() != current { // An update may have missed it.
		g.dropExchange(e)
		return g.exchangeFor(key)
	}
	e.meter = g.allow(e.attempt, r)
	g.workers.Go(func() { g.returnReplies(e) })
	return e
}

func (e *exchange) open(to unix.Sockaddr) (err error) {
	var fd int
	if e.protocol == policy.ICMP {
		fd, e.raw, err = openPing(e.dst.Addr())
	} else {
		fd, err = newDescriptor(familyOf(e.dst.Addr()), unix.SOCK_DGRAM, 0)
	}
	if err != nil {
		return err
	}
	enlargeBuffers(fd)
	// Connected, it hears no one else.
	if err := unix.Connect(fd, to); err != nil {
		_ = unix.Close(fd)
		return err
	}
	e.conn = adopt(fd)
	e.active.Store(time.Now().UnixNano())
	return nil
}

// openPing prefers a ping socket, which a host may keep even from root.
func openPing(to netip.Addr) (fd int, raw bool, err error) {
	protocol, _, _ := packet.EchoTypes(to)
	if fd, err = newDescriptor(familyOf(to), unix.SOCK_DGRAM, int(protocol)); err == nil {
		return fd, false, nil
	}
	fd, err = newDescriptor(familyOf(to), unix.SOCK_RAW, int(protocol))
	return fd, true, err
}

func (g *Gateway) addExchange(e *exchange) bool {
	g.mu.Lock()
	var oldest *exchange
	if len(g.exchanges) >= g.exchangeLimit() {
		for _, other := range g.exchanges {
			if oldest == nil || other.active.Load() < oldest.active.Load() {
				oldest = other
			}
		}
		if time.Since(time.Unix(0, oldest.active.Load())) < evictAfter {
			g.mu.Unlock()
			return false
		}
		delete(g.exchanges, oldest.key)
	}
	g.exchanges[e.key] = e
	g.mu.Unlock()
	if oldest != nil {
		_ = oldest.conn.Close()
	}
	return true
}

func (g *Gateway) dropExchange(e *exchange) {
	g.mu.Lock()
	if g.exchanges[e.key] == e {
		delete(g.exchanges, e.key)
	}
	g.mu.Unlock()
	_ = e.conn.Close()
}

func (g *Gateway) liveExchanges() []*exchange {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.exchanges))
}

// returnReplies runs until the exchange's socket is closed.
func (g *Gateway) returnReplies(e *exchange) {
	take := func(fd int) error {
		buffer := packetBuffers.Get().(*packetBuffer)
		defer packetBuffers.Put(buffer)
		n, err := unix.Read(fd, buffer.data[:])
		if errors.Is(err, unix.ECONNREFUSED) && e.protocol == policy.UDP {
			g.refuseDatagram(e.tuple)
		}
		if err != nil {
			return err
		}
		if reply, size, ok := e.reply(buffer.data[:n]); ok {
			e.active.Store(time.Now().UnixNano())
			e.meter.Received.Add(int64(size))
			g.inject(reply, markNone)
		}
		return nil
	}
	// One packet a call, so that a flood of them cannot keep Close waiting.
	for open := true; open; {
		open = e.conn.raw.Read(func(fd uintptr) bool { return !errors.Is(take(int(fd)), unix.EAGAIN) }) == nil
	}
}

// reply turns what the host's socket has read into a packet for the sandbox.
func (e *exchange) reply(data []byte) (reply packet.Packet, size int, ok bool) {
	if e.protocol == policy.UDP {
		return packet.Datagram(e.dst, e.src, data), len(data), true
	}
	if e.raw && e.dst.Addr().Is4() { // Only there is the IP header included.
		whole, _ := packet.Parse(data)
		data = whole.Body
	}
	protocol, _, echoReply := packet.EchoTypes(e.dst.Addr())
	if len(data) < packet.EchoHeader || data[0] != echoReply || e.raw && packet.EchoID(data) != e.wireID {
		return packet.Packet{}, 0, false
	}
	packet.SetEcho(data, e.key.echoID)
	return packet.Packet{Src: e.dst, Dst: e.src, Protocol: protocol, Body: data}, len(data), true
}
