package relay

import (
	"math"
	"math/rand/v2"

	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/wire"
)

// injector sends a packet with one of the marks that the ruleset knows.
type injector func(p packet.Packet, mark uint32)

// sendRaw does not report failure: the packet is then lost, like any other.
func (r *Relay) sendRaw(p packet.Packet, mark uint32) {
	raw := r.raw6
	if p.Dst.Addr().Is4() {
		raw = r.raw4
	}
	parts := [][]byte{p.Marshal()}
	if len(parts[0]) > wire.MTU {
		parts = packet.Fragments(parts[0], wire.MTU, 1+rand.N[uint16](math.MaxUint16))
	}
	for _, part := range parts {
		_ = raw.Control(func(fd int) error { return sendMarked(fd, part, p.Dst.Addr(), mark) })
	}
}

// onWaiting handles a packet that the ruleset has granted, logged and dropped.
func (r *Relay) onWaiting(p packet.Packet) {
	switch {
	case p.IsSYN():
		r.onSYN(p)
	case p.IsEchoRequest():
		r.onEcho(p)
	}
}
