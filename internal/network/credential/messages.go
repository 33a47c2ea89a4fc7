package credential

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A client may wait for the whole of a message before it sends the next. So in the
// protocols here, nothing is held back past a message's end.

var errCompressedMessage = errors.New("the server sent a compressed message, in which postern cannot look for the secret")

// grpc scrubs a body in which each message has a byte of flags and four of length before it.
func (s *Set) grpc(src io.Reader) io.Reader {
	const headerSize, compressed = 5, 1
	stream := scrubber{forms: s.forms}
	var header []byte
	var left int64
	return &pieces{next: func(buffer []byte) ([]byte, error) {
		n, err := src.Read(buffer)
		for rest := buffer[:n]; len(rest) > 0; {
			if left > 0 {
				skip := min(left, int64(len(rest)))
				left, rest = left-skip, rest[skip:]
				continue
			}
			header, rest = append(header, rest[0]), rest[1:]
			if header[0]&compressed != 0 {
				return nil, errCompressedMessage
			}
			if len(header) == headerSize {
				left, header = int64(binary.BigEndian.Uint32(header[1:])), header[:0]
			}
		}
		return stream.add(buffer[:n], errors.Is(err, io.EOF) || left == 0 && len(header) == 0), err
	}}
}

// The bits of the first two bytes of a WebSocket frame.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	maskBit      = 0x80
	lengthBits   = 0x7f

	longestControl = 125
)

// maxWaitingFrames bounds the frames that are queued behind bytes that are held back.
const maxWaitingFrames = 4096

// webSocket scrubs the payloads of a server's frames as one stream, so that it finds a
// secret in a fragmented message. The frames keep their order and their lengths.
type webSocket struct {
	set    *Set
	src    *bufio.Reader
	stream scrubber
	// left is how much of the current data frame is unread, and final says that it ends its message.
	left  int64
	final bool
	// waiting has the frames that were begun and are not yet given out in full.
	waiting []frame
	out     []byte
}

// frame is a header, or a whole control frame, and the number of scrubbed bytes that follow it.
type frame struct {
	head    []byte
	payload int64
}

// WebSocket scrubs the frames that a server sends. It fails at one that is compressed or masked.
func (s *Set) WebSocket(src io.Reader) io.Reader {
	w := &webSocket{set: s, src: bufio.NewReader(src), stream: scrubber{forms: s.forms}}
	return &pieces{next: w.next}
}

func (w *webSocket) next(buffer []byte) (_ []byte, err error) {
	n := 0
	if w.left == 0 {
		err = w.readHeader()
	}
	if err == nil && w.left > 0 {
		n, err = w.src.Read(buffer[:min(w.left, int64(len(buffer)))])
		w.left -= int64(n)
	}
	clean := w.stream.add(buffer[:n], w.left == 0 && w.final)
	w.out = w.out[:0]
	for len(w.waiting) > 0 {
		first := &w.waiting[0]
		take := min(first.payload, int64(len(clean)))
		w.out = append(append(w.out, first.head...), clean[:take]...)
		first.head, first.payload, clean = nil, first.payload-take, clean[take:]
		if first.payload > 0 {
			break
		}
		w.waiting = w.waiting[1:]
	}
	return w.out, err
}

func (w *webSocket) readHeader() error {
	head := make([]byte, 2, 10)
	if _, err := io.ReadFull(w.src, head); err != nil {
		return err
	}
	length := uint64(head[1] & lengthBits)
	if length > longestControl {
		head = head[:10]
		if length == longestControl+1 {
			head = head[:4]
		}
		if _, err := io.ReadFull(w.src, head[2:]); err != nil {
			return err
		}
		length = 0
		for _, b := range head[2:] {
			length = length<<8 | uint64(b)
		}
	}
	control := head[0]&controlBit != 0
	switch {
	case head[0]&reservedBits != 0:
		return errCompressedMessage
	case head[1]&maskBit != 0, length > math.MaxInt64, control && length > longestControl:
		return errors.New("the server sent a WebSocket frame that is not valid")
	case len(w.waiting) == maxWaitingFrames:
		return errors.New("the server sent too many WebSocket frames inside what could be a secret")
	case control:
		payload := make([]byte, length)
		if _, err := io.ReadFull(w.src, payload); err != nil {
			return err
		}
		w.waiting = append(w.waiting, frame{head: append(head, w.set.Scrub(string(payload))...)})
	default:
		w.left, w.final = int64(length), head[0]&finalBit != 0
		w.waiting = append(w.waiting, frame{head, w.left})
	}
	return nil
}
