package packet

import (
	"encoding/binary"
	"slices"
)

const (
	protocolFragment = 44
	fragmentHeader   = 8
)

// Fragments splits the result of [Packet.Marshal] into packets of at most mtu
// bytes. They share id, which must not be 0: the kernel would replace that in each.
func Fragments(whole []byte, mtu int, id uint16) (fragments [][]byte) {
	ipv4 := whole[0]>>4 == 4
	header := whole[:header4]
	if !ipv4 {
		header = whole[:header6]
	}
	body := whole[len(header):]
	offset := 0
	for part := range slices.Chunk(body, (mtu-len(header)-fragmentHeader)&^7) {
		var more uint16
		if offset+len(part) < len(body) {
			more = 1
		}
		b := slices.Clone(header)
		if ipv4 {
			binary.BigEndian.PutUint16(b[2:], uint16(header4+len(part)))
			binary.BigEndian.PutUint16(b[4:], id)
			binary.BigEndian.PutUint16(b[6:], more<<13|uint16(offset/8))
		} else {
			binary.BigEndian.PutUint16(b[4:], uint16(fragmentHeader+len(part)))
			b[6] = protocolFragment
			b = binary.BigEndian.AppendUint16(append(b, header[6], 0), uint16(offset)|more)
			b = binary.BigEndian.AppendUint32(b, uint32(id))
		}
		fragments = append(fragments, append(b, part...))
		offset += len(part)
	}
	return fragments
}
