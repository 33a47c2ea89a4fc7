package nflog

import (
	"bytes"
	"slices"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func message(kind netlink.HeaderType, packet string) []byte {
	const attrPrefix = 10
	attributes, _ := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: attrPrefix, Data: []byte("x")}, {Type: attrPayload, Data: []byte(packet)},
	})
	m := netlink.Message{Header: netlink.Header{Type: kind}, Data: append(make([]byte, headerSize), attributes...)}
	m.Header.Length = uint32(unix.NLMSG_HDRLEN + len(m.Data))
	packed, _ := m.MarshalBinary()
	return packed
}

func TestReadingDoesNotAllocate(t *testing.T) {
	datagram, size := message(typePacket, "first"), 0
	allocations := testing.AllocsPerRun(10, func() {
		for packet := range Packets(datagram) {
			size = len(packet)
		}
	})
	if allocations != 0 || size != len("first") {
		t.Errorf("%v allocations for a packet of %d bytes", allocations, size)
	}
}

func TestPacketsOfABatch(t *testing.T) {
	batch := slices.Concat(message(typePacket, "first"), message(typeConfig, "other"),
		message(typePacket, "second"), message(typePacket, "cut")[:24])
	if got := bytes.Join(slices.Collect(Packets(batch)), []byte(" ")); string(got) != "first second" {
		t.Errorf("got %q", got)
	}
}

func FuzzPackets(f *testing.F) {
	f.Add(slices.Concat(message(typePacket, "first"), message(typePacket, "")))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		for packet := range Packets(datagram) {
			if !bytes.Contains(datagram[unix.NLMSG_HDRLEN+headerSize:], packet) {
				t.Errorf("%x is not in the datagram", packet)
			}
		}
	})
}
