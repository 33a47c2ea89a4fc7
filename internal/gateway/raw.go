package gateway

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/packet"
)

// injector sends a packet with one of the marks that the ruleset knows.
type injector func(p packet.Packet, mark uint32)

// sendRaw does not report failure: the packet is then lost, like any other.
func (g *Gateway) sendRaw(p packet.Packet, mark uint32) {
	raw := g.raw6
	if p.Dst.Addr().Is4() {
		raw = g.raw4
	}
	control := make([]byte, unix.CmsgSpace(4))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.SOL_SOCKET, unix.SO_MARK
	header.SetLen(unix.CmsgLen(4))
	binary.NativeEndian.PutUint32(control[unix.CmsgLen(0):], mark)
	_ = raw.control(func(fd int) error {
		return unix.Sendmsg(fd, p.Marshal(), control, sockaddr(netip.AddrPortFrom(p.Dst.Addr(), 0)), 0)
	})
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
