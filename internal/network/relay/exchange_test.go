package relay

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/wire"
)

func udpServer(t *testing.T) (*net.UDPConn, uint16) {
	server := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	_ = server.SetDeadline(time.Now().Add(fixture.Timeout))
	t.Cleanup(func() { _ = server.Close() })
	return server, server.LocalAddr().(*net.UDPAddr).AddrPort().Port()
}

func TestUDP(t *testing.T) {
	r := newRig(t, `grants: ["udp://web.test:*"]`)
	server, port := udpServer(t)
	flow := r.tupleTo("web.test", port)
	r.onDatagram(flow, []byte("hi"))
	data := make([]byte, 8)
	n, peer, err := server.ReadFrom(data)
	equal(t, string(data[:must(n, err)]), "hi")
	must(server.WriteTo([]byte("hello"), peer))
	equal(t, r.nextPacket().Packet, packet.Datagram(flow.Dst, flow.Src, []byte("hello")))
	equal(t, r.allowed()[0].BytesReceived, 5)

	_ = server.Close()
	r.onDatagram(flow, []byte("anyone?"))
	equal(t, r.nextPacket().mark, wire.MarkReject)

	equal(t, r.update(fixture.Network(t, anyPort)), nil)
	equal(t, len(r.liveExchanges()), 0)
	r.onDatagram(flow, []byte("again"))
	equal(t, r.nextPacket().mark, wire.MarkReject)
	r.WantDenials("web.test 203.0.113.10 udp port-not-granted")
}

func TestUDPLimit(t *testing.T) {
	r := newRig(t, `grants: ["udp://203.0.113.10:*"]`)
	_, port := udpServer(t)
	for range mostExchanges + 1 {
		r.onDatagram(r.tupleTo("203.0.113.10", port), nil)
	}
	equal(t, r.nextPacket().Src.Port(), mostExchanges+1)

	r.liveExchanges()[0].active.Add(-int64(evictAfter))
	r.onDatagram(r.tupleTo("203.0.113.10", port), nil)
	equal(t, r.allowed()[0].Connections, mostExchanges+1)
	equal(t, len(r.liveExchanges()), mostExchanges)
	r.WantDenials("203.0.113.10 udp limit")
}

func TestRawSocketPassesOnlyOurEchoReplies(t *testing.T) {
	pinged := sock.Tuple{Src: netip.MustParseAddrPort("192.0.0.2:0"), Dst: netip.MustParseAddrPort("203.0.113.10:0")}
	e := &exchange{attempt: &attempt{Tuple: pinged}, key: exchangeKey{echoID: 7}, raw: true, wireID: 9}
	heard := func(kind, id byte) (packet.Packet, bool) {
		sent := packet.Packet{Src: pinged.Dst, Dst: pinged.Src, Protocol: packet.ICMP4, Body: []byte{kind, 5: id, 8: 'x'}}
		reply, _, ok := e.reply(sent.Marshal())
		return reply, ok
	}
	if reply, ok := heard(0, 9); !ok || packet.EchoID(reply.Body) != 7 || reply.Dst != pinged.Src {
		t.Errorf("our reply became %v, %v", reply, ok)
	}
	_, otherProgram := heard(0, 8)
	_, request := heard(8, 9)
	equal(t, otherProgram || request, false)
}
