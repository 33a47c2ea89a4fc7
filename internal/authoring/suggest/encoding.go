package suggest

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// decode returns a file's text without its byte order mark, and a function
// that saves text the way that the file was saved.
func decode(data []byte) (text string, encode func(string) []byte) {
	var order interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
	switch {
	case len(data) < 2 || len(data)%2 != 0:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	whole := string(data)
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		whole = string(utf16.Decode(units))
	}
	text = strings.TrimLeft(whole, "\ufeff")
	mark := whole[:len(whole)-len(text)]
	return text, func(text string) (saved []byte) {
		if order == nil {
			return []byte(mark + text)
		}
		for _, unit := range utf16.Encode([]rune(mark + text)) {
			saved = order.AppendUint16(saved, unit)
		}
		return saved
	}
}
