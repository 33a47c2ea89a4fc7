package output

import (
	"bytes"
	"iter"
	"runtime/debug"
	"strings"
	"unicode/utf8"
)

const blockSize = 32 << 10

// Buffer holds bytes in blocks. Unlike a bytes.Buffer it copies nothing as it
// grows, so it takes no more memory than its content. The zero value is empty.
type Buffer struct {
	blocks [][]byte
	size   int
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.writeAt(p, b.size)
	return len(p), nil
}

// writeAt overwrites or appends. The offset must not be past the end.
func (b *Buffer) writeAt(p []byte, offset int) {
	for len(p) > 0 {
		if offset == len(b.blocks)*blockSize {
			b.blocks = append(b.blocks, make([]byte, blockSize))
		}
		n := copy(b.blocks[offset/blockSize][offset%blockSize:], p)
		offset, p = offset+n, p[n:]
	}
	b.size = max(b.size, offset)
}

// pieces returns the content between two offsets, without copying it.
func (b *Buffer) pieces(from, to int) (all [][]byte) {
	for from < to {
		piece := b.blocks[from/blockSize][from%blockSize:]
		piece = piece[:min(len(piece), to-from)]
		all, from = append(all, piece), from+len(piece)
	}
	return all
}

// Take empties the buffer. It returns the content as text, in which each run of
// bytes that are not UTF-8 is one U+FFFD, and the exact bytes if there is such a run.
func (b *Buffer) Take() (text string, exact []byte) {
	exact = bytes.Join(b.pieces(0, b.size), nil)
	*b = Buffer{}
	if len(exact) > 4<<20 {
		debug.FreeOSMemory() // Otherwise the blocks stay resident beside two more copies.
	}
	if utf8.Valid(exact) {
		return string(exact), nil
	}
	// bytes.ToValidUTF8 would grow its result several times over.
	size := 0
	for piece := range validPieces(exact) {
		size += len(piece)
	}
	var valid strings.Builder
	valid.Grow(size)
	for piece := range validPieces(exact) {
		valid.Write(piece)
	}
	return valid.String(), exact
}

func validPieces(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		replacement, replaced := []byte("\uFFFD"), false
		for rest := data; len(rest) > 0; {
			r, size := utf8.DecodeRune(rest)
			invalid := r == utf8.RuneError && size == 1
			if !invalid && !yield(rest[:size]) || invalid && !replaced && !yield(replacement) {
				return
			}
			replaced, rest = invalid, rest[size:]
		}
	}
}
