// Package output filters what a command prints: it masks secrets, and keeps
// the head and tail of a stream that is too long.
package output

import (
	"fmt"
	"io"
	"slices"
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
	tail     []byte // a ring once it is full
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
	room := min(c.tailSize-len(c.tail), len(p))
	c.tail, p = append(c.tail, p[:room]...), p[room:]
	c.omitted += int64(len(p))
	p = p[max(0, len(p)-c.tailSize):]
	for len(p) > 0 {
		n := copy(c.tail[c.oldest:], p)
		c.oldest, p = (c.oldest+n)%c.tailSize, p[n:]
	}
}

// Flush ends the stream: it writes the tail, after a line that says how much
// is missing if anything is.
func (c *Clipper) Flush() error {
	tail := slices.Concat(c.tail[c.oldest:], c.tail[:c.oldest])
	if c.omitted > 0 {
		for n := 1; n < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); n++ {
			tail = tail[1:]
			c.omitted++
		}
		if _, err := fmt.Fprintf(c.dst, "\n[postern: %d bytes omitted]\n", c.omitted); err != nil {
			return err
		}
	}
	if len(tail) == 0 {
		return nil
	}
	_, err := c.dst.Write(tail)
	return err
}

// Truncated reports whether any of the stream was left out.
func (c *Clipper) Truncated() bool { return c.omitted > 0 }
