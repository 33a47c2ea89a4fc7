package gateway

import "github.com/postern/postern/internal/packet"

// injector sends a packet with one of the marks that the ruleset knows.
type injector func(p packet.Packet, mark uint32)

// sendRaw does not report failure: the packet is then lost, like any other.
func (g *Gateway) sendRaw(p packet.Packet, mark uint32) {
	raw := g.raw6
	if p.Dst.Addr().Is4() {
		raw = g.raw4
	}
	_ = raw.control(func(fd int) error { return sendMarked(fd, p.Marshal(), p.Dst.Addr(), mark) })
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
