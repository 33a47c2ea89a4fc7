package relay

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/wire"
)

// repeatTime is how long after an ICMP error the refusal is sent again.
const repeatTime = 20 * time.Millisecond

// recentAnswers remembers how the latest SYNs were answered. A client that waits
// sends its SYN again, and that copy can be read after the answer, or even after
// the connection has ended. It must not cause a second dial.
type recentAnswers struct {
	// The values are true for a refusal. older is dropped when newer is full.
	newer, older map[uint64]bool
}

// fingerprint leaves out the addresses, as the kernel hashes them into the sequence number.
func fingerprint(syn packet.Packet) uint64 {
	return uint64(syn.Src.Port())<<48 | uint64(syn.Dst.Port())<<32 | uint64(syn.Sequence())
}

func (a *recentAnswers) add(syn packet.Packet, refused bool) {
	if a.newer == nil || len(a.newer) == maxFlows {
		a.newer, a.older = map[uint64]bool{}, a.newer
	}
	a.newer[fingerprint(syn)] = refused
}

func (a *recentAnswers) find(syn packet.Packet) (refused, found bool) {
	refused, found = a.newer[fingerprint(syn)]
	if !found {
		refused, found = a.older[fingerprint(syn)]
	}
	return refused, found
}

// reject fails the client's connect with ECONNREFUSED.
func (r *Relay) reject(syn packet.Packet) {
	r.answers.add(syn, true)
	r.inject(syn, wire.MarkReject)
}

// refuse ends the flow, and fails the client's connect if that still waits.
func (f *flow) refuse() {
	waits := f.relay.waiting[f.Tuple] == f
	f.abort()
	if f.icmpError != nil {
		f.relay.inject(*f.icmpError, wire.MarkNone)
	}
	if waits {
		f.relay.reject(f.syn)
	}
}

// fail passes on the error of a dial. TCP does not act on an ICMP error that
// arrives while the client is inside a system call on its socket, so the flow
// stays for a moment, and then repeats the error and follows it with a reset.
func (f *flow) fail(err error) {
	if f.client.fd < 0 {
		f.icmpError = unreachable(f.syn, err)
	}
	if f.icmpError == nil {
		f.refuse()
		return
	}
	f.server.close(false)
	f.become(failing)
	f.expireIn(repeatTime)
	f.relay.inject(*f.icmpError, wire.MarkNone)
}

// unreachable returns the ICMP message that makes the connect behind syn fail
// with err, or nil if there is none.
func unreachable(syn packet.Packet, err error) *packet.Packet {
	// The type and code of "destination unreachable", in RFC 792 and RFC 4443.
	protocol, kind, noRoute, noHost := uint8(packet.ICMP4), byte(3), byte(0), byte(1)
	if syn.Dst.Addr().Is6() {
		protocol, kind, noRoute, noHost = packet.ICMP6, 1, 0, 3
	}
	const prohibited6 = 1
	header := []byte{0: kind, 7: 0}
	switch {
	case errors.Is(err, unix.ENETUNREACH):
		header[1] = noRoute
	case errors.Is(err, unix.EHOSTUNREACH):
		header[1] = noHost
	case errors.Is(err, unix.EACCES) && protocol == packet.ICMP6:
		header[1] = prohibited6
	default:
		return nil
	}
	return &packet.Packet{
		Src: netip.AddrPortFrom(syn.Dst.Addr(), 0), Dst: netip.AddrPortFrom(syn.Src.Addr(), 0),
		Protocol: protocol, Body: append(header, syn.Marshal()...),
	}
}
