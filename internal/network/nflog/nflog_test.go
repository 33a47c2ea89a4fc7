package nflog

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

func message(kind uint16, packet string) []byte {
	const attrPrefix = 10
	b := appendAttribute(make([]byte, headerSize), attrPrefix, 'x')
	b = appendAttribute(b, attrPayload, []byte(packet)...)
	binary.NativeEndian.PutUint32(b, uint32(len(b)))
	binary.NativeEndian.PutUint16(b[4:], kind)
	return b
}

func TestPacketsOfABatch(t *testing.T) {
	batch := slices.Concat(message(typePacket, "first"), message(typeConfig, "other"), message(typePacket, "second"), message(typePacket, "cut")[:24])
	if got := bytes.Join(slices.Collect(Packets(batch)), []byte(" ")); string(got) != "first second" {
		t.Errorf("got %q", got)
	}
}

func FuzzPackets(f *testing.F) {
	f.Add(slices.Concat(message(typePacket, "first"), message(typePacket, "")))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		for packet := range Packets(datagram) {
			if !bytes.Contains(datagram[headerSize:], packet) {
				t.Errorf("%x is not in the datagram", packet)
			}
		}
	})
}
