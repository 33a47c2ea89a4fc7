package gateway

import (
	"math"
	"math/rand/v2"

	"github.com/postern/postern/internal/network/packet"
)

// linkMTU is that of the link to the sandbox. A raw socket sends nothing larger.
const linkMTU = 65520

// injector sends a packet with one of the marks that the ruleset knows.
type injector func(p packet.Packet, mark uint32)

// sendRaw does not report failure: the packet is then lost, like any other.
func (g *Gateway) sendRaw(p packet.Packet, mark uint32) {
	raw := g.raw6
	if p.Dst.Addr().Is4() {
		raw = g.raw4
	}
	parts := [][]byte{p.Marshal()}
	if len(parts[0]) > linkMTU {
		parts = packet.Fragments(parts[0], linkMTU, 1+rand.N[uint16](math.MaxUint16))
	}
	for _, part := range parts {
		_ = raw.control(func(fd int) error { return sendMarked(fd, part, p.Dst.Addr(), mark) })
	}
}

// onWaiting handles a packet that the ruleset has granted, logged and dropped.
func (g *Gateway) onWaiting(p packet.Packet) {
	switch {
	case p.IsSYN():
		g.onSYN(p)
	case p.IsEchoRequest():
		g.onEcho(p)
	}
}
