package packet

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

var (
	src4, dst4 = netip.MustParseAddrPort("192.0.0.2:4000"), netip.MustParseAddrPort("203.0.113.10:7")
	src6, dst6 = netip.MustParseAddrPort("[fd00::2]:4000"), netip.MustParseAddrPort("[2001:db8::10]:7")
)

func TestChecksumsAgreeWithAnotherImplementation(t *testing.T) {
	echo := &icmp.Echo{ID: 7, Seq: 1, Data: []byte("odd")}
	v4, _ := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: echo}).Marshal(nil)
	pseudoHeader := icmp.IPv6PseudoHeader(net.IP(src6.Addr().AsSlice()), net.IP(dst6.Addr().AsSlice()))
	v6, _ := (&icmp.Message{Type: ipv6.ICMPTypeEchoRequest, Body: echo}).Marshal(pseudoHeader)
	for _, want := range []Packet{
		{Src: src4, Dst: dst4, Protocol: ICMP4, Body: v4},
		{Src: src6, Dst: dst6, Protocol: ICMP6, Body: v6},
	} {
		spoilt := want
		spoilt.Body = bytes.Clone(want.Body)
		spoilt.Body[2]++
		if got, ok := Parse(spoilt.Marshal()); !ok || !got.IsEchoRequest() || !bytes.Equal(got.Body, want.Body) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestExtensionHeadersAndFragments(t *testing.T) {
	udp := Datagram(src6, dst6, []byte("hi")).Body
	behind := func(kind, offset byte) []byte {
		return Packet{Src: src6, Dst: dst6, Protocol: kind, Body: append([]byte{UDP, 0, offset, 7: 0}, udp...)}.Marshal()
	}
	if p, ok := Parse(behind(60, 0)); !ok || p.Protocol != UDP || p.Dst != dst6 {
		t.Errorf("behind options: got %v, %v", p, ok)
	}
	later4 := Datagram(src4, dst4, nil).Marshal()
	later4[7] = 1
	for _, fragment := range [][]byte{later4, behind(44, 1)} {
		if p, ok := Parse(fragment); ok {
			t.Errorf("a later fragment was read as %v", p)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Datagram(src4, dst4, []byte("hi")).Marshal())
	f.Add(Packet{Src: src6, Dst: dst6, Protocol: TCP, Body: []byte{13: flagSYN, 19: 0}}.Marshal())
	f.Add(Packet{Src: src4, Dst: dst4, Protocol: ICMP4, Body: []byte{8, 7: 0}}.Marshal())
	f.Fuzz(func(t *testing.T, data []byte) {
		p, ok := Parse(data)
		if !ok || !p.IsSYN() && !p.IsEchoRequest() && p.Protocol != UDP {
			return
		}
		again, ok := Parse(p.Marshal())
		if !ok || again.Src != p.Src || again.Dst != p.Dst || again.IsSYN() != p.IsSYN() || len(again.Body) != len(p.Body) {
			t.Errorf("%v was replayed as %v", p, again)
		}
	})
}
