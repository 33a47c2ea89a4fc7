// Package packet reads the IP packets that the ruleset logs, and builds those
// that the relay sends through its raw sockets.
package packet

import (
	"encoding/binary"
	"net/netip"
)

// IP protocol numbers.
const (
	ICMP4 = 1
	TCP   = 6
	UDP   = 17
	ICMP6 = 58
)

const (
	header4, header6 = 20, 40
	// EchoHeader is the size of an echo message without its data.
	EchoHeader = 8
	udpHeader  = 8
	tcpHeader  = 20

	flagFIN, flagSYN, flagRST, flagACK = 0x01, 0x02, 0x04, 0x10
)

// Packet is an IPv4 or IPv6 packet.
type Packet struct {
	// Src and Dst have ports for TCP and UDP only.
	Src, Dst netip.AddrPort
	Protocol uint8
	// Body starts with the protocol's own header.
	Body []byte
	// Truncated says that Body is shorter than the IP header claims.
	Truncated bool
}

// Parse reads a packet, which may be cut short after its headers. It refuses
// fragments other than the first. Body shares the memory of b.
func Parse(b []byte) (Packet, bool) {
	var p Packet
	var src, dst netip.Addr
	switch {
	case len(b) >= header4 && b[0]>>4 == 4:
		start, end := int(b[0]&15)*4, min(int(binary.BigEndian.Uint16(b[2:])), len(b))
		if start < header4 || start > end || binary.BigEndian.Uint16(b[6:])&0x1fff != 0 {
			return Packet{}, false
		}
		src, dst = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		p.Protocol, p.Body = b[9], b[start:end]
		p.Truncated = int(binary.BigEndian.Uint16(b[2:])) > len(b)
	case len(b) >= header6 && b[0]>>4 == 6:
		src, dst = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		p.Protocol, p.Body = b[6], b[header6:min(header6+int(binary.BigEndian.Uint16(b[4:])), len(b))]
		p.Truncated = header6+int(binary.BigEndian.Uint16(b[4:])) > len(b)
		if !p.skipExtensions() {
			return Packet{}, false
		}
	default:
		return Packet{}, false
	}
	var srcPort, dstPort uint16
	if p.Protocol == TCP || p.Protocol == UDP {
		if len(p.Body) < udpHeader || p.Protocol == TCP && len(p.Body) < tcpHeader {
			return Packet{}, false
		}
		srcPort, dstPort = binary.BigEndian.Uint16(p.Body), binary.BigEndian.Uint16(p.Body[2:])
	}
	p.Src, p.Dst = netip.AddrPortFrom(src, srcPort), netip.AddrPortFrom(dst, dstPort)
	return p, true
}

func (p *Packet) skipExtensions() bool {
	const hopByHop, routing, fragment, options = 0, 43, protocolFragment, 60
	for p.Protocol == hopByHop || p.Protocol == routing || p.Protocol == fragment || p.Protocol == options {
		size := 8
		if len(p.Body) < size {
			return false
		}
		if p.Protocol != fragment {
			size += 8 * int(p.Body[1])
		} else if binary.BigEndian.Uint16(p.Body[2:])>>3 != 0 {
			return false
		}
		if len(p.Body) < size {
			return false
		}
		p.Protocol, p.Body = p.Body[0], p.Body[size:]
	}
	return true
}

// IsSYN reports whether the packet opens a TCP connection.
func (p Packet) IsSYN() bool {
	return p.Protocol == TCP && p.Body[13]&(flagFIN|flagSYN|flagRST|flagACK) == flagSYN
}

// Sequence returns a TCP packet's sequence number. A SYN that is sent again has the same.
func (p Packet) Sequence() uint32 { return binary.BigEndian.Uint32(p.Body[4:]) }

// IsEchoRequest reports whether the packet is a ping.
func (p Packet) IsEchoRequest() bool {
	protocol, request, _ := EchoTypes(p.Dst.Addr())
	return p.Protocol == protocol && len(p.Body) >= EchoHeader && p.Body[0] == request
}

// EchoTypes returns the numbers that a ping has in the family of addr.
func EchoTypes(addr netip.Addr) (protocol, request, reply uint8) {
	if addr.Is4() {
		return ICMP4, 8, 0
	}
	return ICMP6, 128, 129
}

// Datagram returns a UDP packet.
func Datagram(src, dst netip.AddrPort, data []byte) Packet {
	body := make([]byte, udpHeader, udpHeader+len(data))
	binary.BigEndian.PutUint16(body, src.Port())
	binary.BigEndian.PutUint16(body[2:], dst.Port())
	binary.BigEndian.PutUint16(body[4:], uint16(udpHeader+len(data)))
	return Packet{Src: src, Dst: dst, Protocol: UDP, Body: append(body, data...)}
}

// Marshal returns the packet under a fresh IP header, without options. It
// computes the checksum anew, since a veth leaves that unfinished. The kernel
// fills in the IPv4 header's own.
func (p Packet) Marshal() []byte {
	const hopLimit = 64
	b := make([]byte, 0, header6+len(p.Body))
	var addresses int
	if src, dst := p.Src.Addr(), p.Dst.Addr(); dst.Is4() {
		b = binary.BigEndian.AppendUint16(append(b, 0x45, 0), uint16(header4+len(p.Body)))
		b = append(b, 0, 0, 0, 0, hopLimit, p.Protocol, 0, 0)
		addresses = len(b)
		from, to := src.As4(), dst.As4()
		b = append(append(b, from[:]...), to[:]...)
	} else {
		b = binary.BigEndian.AppendUint16(append(b, 0x60, 0, 0, 0), uint16(len(p.Body)))
		b = append(b, p.Protocol, hopLimit)
		addresses = len(b)
		from, to := src.As16(), dst.As16()
		b = append(append(b, from[:]...), to[:]...)
	}
	pseudoHeader := sum(b[addresses:]) + uint32(p.Protocol) + uint32(len(p.Body))
	b = append(b, p.Body...)
	body := b[len(b)-len(p.Body):]
	switch p.Protocol {
	case TCP:
		putChecksum(body, 16, pseudoHeader)
	case UDP:
		putChecksum(body, 6, pseudoHeader)
		if body[6]|body[7] == 0 { // Zero would mean that there is no checksum.
			body[6], body[7] = 0xff, 0xff
		}
	case ICMP6:
		putChecksum(body, 2, pseudoHeader)
	case ICMP4:
		putChecksum(body, 2, 0)
	}
	return b
}

// SetEcho rewrites the identifier of an echo message, with the checksum that
// IPv4 wants. An ICMPv6 socket replaces that checksum by itself.
func SetEcho(message []byte, id uint16) {
	binary.BigEndian.PutUint16(message[4:], id)
	putChecksum(message, 2, 0)
}

// EchoID returns the identifier of an echo message.
func EchoID(message []byte) uint16 { return binary.BigEndian.Uint16(message[4:]) }

// putChecksum writes the internet checksum of body at the given offset.
func putChecksum(body []byte, at int, total uint32) {
	body[at], body[at+1] = 0, 0
	for total += sum(body); total > 0xffff; {
		total = total>>16 + total&0xffff
	}
	binary.BigEndian.PutUint16(body[at:], ^uint16(total))
}

func sum(b []byte) (total uint32) {
	for ; len(b) >= 2; b = b[2:] {
		total += uint32(binary.BigEndian.Uint16(b))
	}
	if len(b) == 1 {
		total += uint32(b[0]) << 8
	}
	return total
}
