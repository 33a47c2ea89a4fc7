package sniff

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func TestTrailersAreCountedHoweverTheyAreSent(t *testing.T) {
	framed := func(kind, flags byte, payload ...byte) []byte {
		return append([]byte{0, byte(len(payload) >> 8), byte(len(payload)), kind, flags, 0, 0, 0, 1}, payload...)
	}
	// The encoder's table outlasts a request, so a repeated field is one byte.
	requests := func(all ...[]string) []byte {
		var block bytes.Buffer
		sent, encoder := []byte(preface), hpack.NewEncoder(&block)
		for _, values := range all {
			for _, value := range values {
				_ = encoder.WriteField(hpack.HeaderField{Name: "trailer", Value: value})
			}
			first := slices.Concat([]byte{2}, make([]byte, prioritySize), block.Next(block.Len()/2), []byte{0xff, 0xff})
			sent = slices.Concat(sent, framed(frameHeaders, flagPadded|flagPriority, first...), framed(frameContinuation, 0),
				framed(frameContinuation, flagEndHeaders, block.Next(block.Len())...),
				framed(0, 0, framed(frameHeaders, 0, 0xff)...), framed(0, 0))
		}
		return sent
	}
	for name, c := range map[string]struct {
		sent []byte
		want error
	}{
		"each at the limit":   {requests([]string{"a,b,c"}, []string{"a,b,c"}, []string{"a", "b,c"}), nil},
		"one field":           {requests([]string{"a,b,c,d"}), errTrailers},
		"fields in the table": {requests([]string{"a,b"}, []string{"c,d"}, []string{"a,b", "c,d"}), errTrailers},
		"a large frame":       {append(requests(), framed(frameHeaders, 0, make([]byte, 101)...)...), errHeaders},
		"too much padding":    {append(requests(), framed(frameHeaders, flagPadded, 1)...), errHeaders},
		"another protocol":    {append([]byte("PUT / HTTP/1.1\r\n\r\n"), requests([]string{"a,b,c,d"})...), nil},
	} {
		for size := 1; size <= len(c.sent); size++ {
			var err error
			trailers := Trailers{MaxNames: 3, MaxFrame: 100, MaxField: 100}
			for piece := range slices.Chunk(c.sent, size) {
				if err = trailers.Scan(piece); err != nil {
					break
				}
			}
			if !errors.Is(err, c.want) {
				t.Fatalf("%s, in pieces of %d bytes: got %v, want %v", name, size, err, c.want)
			}
		}
	}
}
