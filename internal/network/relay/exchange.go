package relay

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

const (
	// evictAfter is the idle time after which an exchange can be evicted for a new one.
	// Otherwise it stays, since nothing tells when the sandbox is done with it.
	evictAfter = 5 * time.Second
	// mostExchanges bounds UDP flows and pings together. With evictAfter, it lets a
	// client open 200 new sockets a second indefinitely.
	mostExchanges = 1024
	// fewestExchanges is the bound under a low limit on descriptors.
	fewestExchanges = 256
)

// exchangeLimit gives exchanges half of the descriptors that TCP flows leave free.
func (r *Relay) exchangeLimit() int {
	return shared(min(mostExchanges, max(r.flowLimit/3, fewestExchanges)))
}

type exchangeKey struct {
	sock.Tuple
	protocol policy.Protocol
	echoID   uint16
}

// exchange is a UDP flow or a series of pings, with its socket on the host.
type exchange struct {
	*attempt
	key   exchangeKey
	conn  sock.Socket
	meter *ledger.Meter
	// raw is set for a raw ICMP socket, which also receives other programs' pings.
	// wireID tells ours apart.
	raw    bool
	wireID uint16
	// active is the time of the last packet, in Unix nanoseconds.
	active atomic.Int64
}

func (r *Relay) onDatagram(t sock.Tuple, data []byte) {
	e := r.exchangeFor(exchangeKey{Tuple: t, protocol: policy.UDP})
	if e == nil || errors.Is(e.send(data), unix.ECONNREFUSED) {
		r.refuseDatagram(t)
	}
}

// refuseDatagram has the kernel tell the sandbox that the port is unreachable.
func (r *Relay) refuseDatagram(t sock.Tuple) {
	r.inject(packet.Datagram(t.Src, t.Dst, nil), wire.MarkReject)
}

func (r *Relay) onEcho(p packet.Packet) {
	if p.Truncated { // The kernel logs at most 65,531 bytes of a packet.
		r.refuseExcess(r.newAttempt(sock.Tuple{Src: p.Src, Dst: p.Dst}, policy.ICMP))
		r.inject(p, wire.MarkReject)
		return
	}
	e := r.exchangeFor(exchangeKey{sock.Tuple{Src: p.Src, Dst: p.Dst}, policy.ICMP, packet.EchoID(p.Body)})
	if e == nil {
		r.inject(p, wire.MarkReject)
		return
	}
	packet.SetEcho(p.Body, e.wireID)
	_ = e.send(p.Body) // The ping goes unanswered.
}

// send drops the datagram if the socket has no room for it.
func (e *exchange) send(data []byte) error {
	e.active.Store(time.Now().UnixNano())
	e.meter.Sent.Add(int64(len(data)))
	return e.conn.Control(func(fd int) error {
		_, err := unix.Write(fd, data)
		return err
	})
}

// exchangeFor finds or starts an exchange, or returns nil for a refusal. Only
// one inbox asks for any given key.
func (r *Relay) exchangeFor(key exchangeKey) *exchange {
	r.mu.Lock()
	e := r.exchanges[key]
	r.mu.Unlock()
	if e != nil {
		return e
	}
	current := r.config.Rules.Load()
	e = &exchange{attempt: r.newAttempt(key.Tuple, key.protocol), key: key, wireID: uint16(rand.Uint32())}
	d := r.decide(current, e.attempt)
	if !d.Allowed {
		r.recordDenial(e.attempt, d)
		return nil
	}
	r.recordWouldDeny(e.attempt, verdict.WouldDeny)
	if err := e.open(sock.Sockaddr(r.locate(e.Dst))); err != nil {
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, os.ErrNoDeadline) {
			r.refuseExcess(e.attempt)
		}
		return nil
	}
	if !r.addExchange(e) {
		_ = e.conn.Close()
		r.refuseExcess(e.attempt)
		return nil
	}
	if r.config.Rules.Load() != current { // An update may have missed it.
		r.dropExchange(e)
		return r.exchangeFor(key)
	}
	e.meter = r.recordAllowed(e.attempt, d)
	r.workers.Go(func() { r.returnReplies(e) })
	return e
}

func (e *exchange) open(to unix.Sockaddr) (err error) {
	var fd int
	if e.protocol == policy.ICMP {
		fd, e.raw, err = openPing(e.Dst.Addr())
	} else {
		fd, err = sock.Open(sock.Family(e.Dst.Addr()), unix.SOCK_DGRAM, 0)
	}
	if err != nil {
		return err
	}
	sock.EnlargeBuffers(fd)
	// A connected socket receives only from its peer.
	if err := unix.Connect(fd, to); err != nil {
		_ = unix.Close(fd)
		return err
	}
	e.conn = sock.Adopt(fd)
	if err := descriptor.CheckPolled(e.conn.File); err != nil {
		_ = e.conn.Close()
		return err
	}
	e.active.Store(time.Now().UnixNano())
	return nil
}

// openPing prefers a ping socket, which a host may keep even from root.
func openPing(to netip.Addr) (fd int, raw bool, err error) {
	protocol, _, _ := packet.EchoTypes(to)
	if fd, err = sock.Open(sock.Family(to), unix.SOCK_DGRAM, int(protocol)); err == nil {
		return fd, false, nil
	}
	fd, err = sock.Open(sock.Family(to), unix.SOCK_RAW, int(protocol))
	return fd, true, err
}

func (r *Relay) addExchange(e *exchange) bool {
	r.mu.Lock()
	var oldest *exchange
	if len(r.exchanges) >= r.exchangeLimit() {
		for _, other := range r.exchanges {
			if oldest == nil || other.active.Load() < oldest.active.Load() {
				oldest = other
			}
		}
		if time.Since(time.Unix(0, oldest.active.Load())) < evictAfter {
			r.mu.Unlock()
			return false
		}
		delete(r.exchanges, oldest.key)
	}
	r.exchanges[e.key] = e
	r.mu.Unlock()
	if oldest != nil {
		_ = oldest.conn.Close()
	}
	return true
}

func (r *Relay) dropExchange(e *exchange) {
	r.mu.Lock()
	if r.exchanges[e.key] == e {
		delete(r.exchanges, e.key)
	}
	r.mu.Unlock()
	_ = e.conn.Close()
}

func (r *Relay) liveExchanges() []*exchange {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.exchanges))
}

// returnReplies runs until the exchange's socket is closed.
func (r *Relay) returnReplies(e *exchange) {
	deliver := func(data []byte) {
		if reply, size, ok := e.reply(data); ok {
			e.active.Store(time.Now().UnixNano())
			e.meter.Received.Add(int64(size))
			r.inject(reply, wire.MarkNone)
		}
	}
	take := func(fd int) error {
		err := sock.Read(fd, deliver)
		if errors.Is(err, unix.ECONNREFUSED) && e.protocol == policy.UDP {
			r.refuseDatagram(e.Tuple)
		}
		return err
	}
	// One packet a call, so that a flood of them cannot keep Close waiting.
	for open := true; open; {
		open = e.conn.Raw.Read(func(fd uintptr) bool { return !errors.Is(take(int(fd)), unix.EAGAIN) }) == nil
	}
}

// reply turns what the host's socket has read into a packet for the sandbox.
func (e *exchange) reply(data []byte) (reply packet.Packet, size int, ok bool) {
	if e.protocol == policy.UDP {
		return packet.Datagram(e.Dst, e.Src, data), len(data), true
	}
	if e.raw && e.Dst.Addr().Is4() { // Only there is the IP header included.
		whole, _ := packet.Parse(data)
		data = whole.Body
	}
	protocol, _, echoReply := packet.EchoTypes(e.Dst.Addr())
	if len(data) < packet.EchoHeader || data[0] != echoReply || e.raw && packet.EchoID(data) != e.wireID {
		return packet.Packet{}, 0, false
	}
	packet.SetEcho(data, e.key.echoID)
	return packet.Packet{Src: e.Dst, Dst: e.Src, Protocol: protocol, Body: data}, len(data), true
}
