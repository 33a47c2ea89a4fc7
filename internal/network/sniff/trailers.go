package sniff

import (
	"errors"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// frameHeaderSize is that of a frame's length, type, flags and stream.
const frameHeaderSize = 9

var (
	errTrailers = errors.New("a request announces too many trailers")
	errHeaders  = errors.New("a frame of headers is malformed or too large")
)

// Trailers is given all that a client sends, and fails on an HTTP/2 request that announces too many trailers.
// It lets every other protocol pass. It holds one frame of headers at most, and no data.
type Trailers struct {
	// MaxNames bounds the names that one request announces, MaxFrame a frame of headers, and MaxField one name or value.
	MaxNames, MaxFrame, MaxField int

	isOther bool
	// pending is the start of the preface or of a frame, and skip the rest of a frame that has no headers.
	pending []byte
	skip    int
	// decoder is nil until the preface is complete.
	decoder *hpack.Decoder
	names   int
}

// Scan takes the next bytes. After an error, no server may get these or later ones.
func (t *Trailers) Scan(data []byte) error {
	for len(data) > 0 && !t.isOther {
		skipped := min(t.skip, len(data))
		t.skip, data = t.skip-skipped, data[skipped:]
		taken := min(t.wanted()-len(t.pending), len(data))
		t.pending, data = append(t.pending, data[:taken]...), data[taken:]
		if t.decoder == nil {
			t.readPreface()
		} else if err := t.readFrame(); err != nil {
			return err
		}
	}
	return nil
}

// wanted is the size that pending must reach next.
func (t *Trailers) wanted() int {
	switch {
	case t.decoder == nil:
		return len(preface)
	case len(t.pending) < frameHeaderSize:
		return frameHeaderSize
	}
	return frameHeaderSize + int(t.pending[0])<<16 + int(t.pending[1])<<8 + int(t.pending[2])
}

func (t *Trailers) readPreface() {
	t.isOther = !hasPreface(t.pending)
	if IsHTTP2(t.pending) {
		t.pending, t.decoder = t.pending[:0], hpack.NewDecoder(tableSize, func(field hpack.HeaderField) {
			if field.Name == "trailer" {
				t.names += 1 + strings.Count(field.Value, ",")
			}
		})
		t.decoder.SetMaxStringLength(t.MaxField)
	}
}

func (t *Trailers) readFrame() error {
	if len(t.pending) < frameHeaderSize {
		return nil
	}
	size, kind, flags, payload := t.wanted()-frameHeaderSize, t.pending[3], t.pending[4], t.pending[frameHeaderSize:]
	switch {
	case kind != frameHeaders && kind != frameContinuation:
		t.pending, t.skip = t.pending[:0], size
		return nil
	case size > t.MaxFrame:
		return errHeaders
	case len(payload) < size:
		return nil
	case kind == frameHeaders:
		var ok bool
		if payload, ok = headerFragment(payload, flags); !ok {
			return errHeaders
		}
	}
	t.pending = t.pending[:0]
	if _, err := t.decoder.Write(payload); err != nil {
		return err
	}
	if t.names > t.MaxNames {
		return errTrailers
	}
	if flags&flagEndHeaders == 0 {
		return nil
	}
	t.names = 0
	return t.decoder.Close()
}
