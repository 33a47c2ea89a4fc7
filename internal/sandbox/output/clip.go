// Package output filters what a command prints: it masks secrets, and keeps
// the head and tail of a stream that is too long.
package output

import (
	"fmt"
	"io"
	"unicode/utf8"
)

// Clipper passes on the first half of its limit at once, and the last half
// when it is flushed. Its memory does not grow with the stream.
type Clipper struct {
	dst      io.Writer
	headLeft int64
	// overrun counts the bytes by which the head may still grow in order to
	// end on a whole character.
	overrun  int
	tailSize int
	tail     Buffer // a ring once it is full
	oldest   int
	omitted  int64
}

// Clip returns a Clipper that writes about limit bytes to dst.
func Clip(dst io.Writer, limit int64) *Clipper {
	return &Clipper{dst: dst, headLeft: limit - limit/2, tailSize: int(limit / 2), overrun: utf8.UTFMax - 1}
}

func (c *Clipper) Write(p []byte) (int, error) {
	head := int(min(c.headLeft, int64(len(p))))
	c.headLeft -= int64(head)
	for head < len(p) && c.overrun > 0 {
		if utf8.RuneStart(p[head]) {
			c.overrun = 0
		} else {
			c.overrun--
			head++
		}
	}
	if head > 0 {
		if _, err := c.dst.Write(p[:head]); err != nil {
			return 0, err
		}
	}
	c.keep(p[head:])
	return len(p), nil
}

func (c *Clipper) keep(p []byte) {
	room := min(c.tailSize-c.tail.size, len(p))
	c.tail.writeAt(p[:room], c.tail.size)
	p = p[room:]
	c.omitted += int64(len(p))
	p = p[max(0, len(p)-c.tailSize):]
	for len(p) > 0 {
		n := min(len(p), c.tailSize-c.oldest)
		c.tail.writeAt(p[:n], c.oldest)
		c.oldest, p = (c.oldest+n)%c.tailSize, p[n:]
	}
}

// Flush ends the stream: it writes the tail, after a line that says how much
// is missing if anything is.
func (c *Clipper) Flush() error {
	tail := append(c.tail.pieces(c.oldest, c.tail.size), c.tail.pieces(0, c.oldest)...)
	c.tail = Buffer{}
	if c.omitted > 0 {
		for n := 1; n < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0][0]); n++ {
			c.omitted++
			tail[0] = tail[0][1:]
			if len(tail[0]) == 0 {
				tail = tail[1:]
			}
		}
		if _, err := fmt.Fprintf(c.dst, "\n[postern: %d bytes omitted]\n", c.omitted); err != nil {
			return err
		}
	}
	for _, piece := range tail {
		if _, err := c.dst.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Truncated reports whether any of the stream was left out.
func (c *Clipper) Truncated() bool { return c.omitted > 0 }
