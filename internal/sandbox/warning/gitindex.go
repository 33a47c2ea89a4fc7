package warning

// This file reads the names in git's index, versions 2 to 4: see gitformat-index(5).

import (
	"bufio"
	"encoding/binary"
	"io"
	"iter"
)

const (
	// maxIndexSize is enough for about half a million files.
	maxIndexSize = 64 << 20
	maxNameSize  = 4096

	sha1Size, sha256Size = 20, 32
	// An entry is the file's stat data, its hash, these flags, and its name.
	statSize                          = 40
	assumeValid, extended, nameLength = 0x8000, 0x4000, 0x0fff
	// skipWorktree is in the extended flags.
	skipWorktree = 0x4000
)

// trackedIn yields the files that git compares with the working tree. The index
// does not say which hash it uses, so the second is tried if the first does not fit.
func (s Sandbox) trackedIn(index string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, hashSize := range []int{sha1Size, sha256Size} {
			file, err := s.open(index)
			if err != nil {
				return
			}
			fits := readIndex(file, hashSize, yield)
			file.Close()
			if fits {
				return
			}
		}
	}
}

// readIndex returns false at the first thing that is malformed.
func readIndex(file io.Reader, hashSize int, yield func(string) bool) bool {
	in := bufio.NewReaderSize(io.LimitReader(file, maxIndexSize), 16*maxNameSize)
	var header struct {
		Signature      [4]byte
		Version, Count uint32
	}
	err := binary.Read(in, binary.BigEndian, &header)
	if err != nil || string(header.Signature[:]) != "DIRC" || header.Version < 2 || header.Version > 4 {
		return false
	}
	reader := indexReader{in: in, fixed: make([]byte, statSize+hashSize+2), compressed: header.Version == 4}
	// Compressed names could otherwise expand a small file to gigabytes.
	budget := 2 * maxIndexSize
	for range header.Count {
		compared, ok := reader.next()
		budget -= len(reader.name)
		if !ok || budget < 0 {
			return false
		}
		if compared && !yield(string(reader.name)) {
			break
		}
	}
	return true
}

type indexReader struct {
	in *bufio.Reader
	// fixed and name are those of the latest entry.
	fixed, name []byte
	// compressed says that a name begins with a part of the previous one, and is not padded.
	compressed bool
}

// next reads an entry, and says whether git compares it with the working tree.
func (r *indexReader) next() (compared, ok bool) {
	if _, err := io.ReadFull(r.in, r.fixed); err != nil {
		return false, false
	}
	size := len(r.fixed)
	flags := binary.BigEndian.Uint16(r.fixed[size-2:])
	var more uint16
	if flags&extended != 0 {
		if binary.Read(r.in, binary.BigEndian, &more) != nil {
			return false, false
		}
		size += 2
	}
	kept := 0
	if r.compressed {
		kept = len(r.name) - r.varint()
	}
	rest, err := r.in.ReadSlice(0)
	if err != nil || kept < 0 || kept+len(rest) > maxNameSize {
		return false, false
	}
	r.name = append(r.name[:kept], rest[:len(rest)-1]...)
	if !r.compressed {
		_, err = r.in.Discard(-(size + len(rest)) & 7)
	}
	return flags&assumeValid == 0 && more&skipWorktree == 0, err == nil && int(flags&nameLength) == len(r.name)
}

// varint reads git's own encoding. After an error it returns more than any name's length.
func (r *indexReader) varint() int {
	for value := 0; value < maxNameSize; value++ {
		c, err := r.in.ReadByte()
		if err != nil {
			break
		}
		value = value<<7 | int(c&0x7f)
		if c&0x80 == 0 {
			return value
		}
	}
	return maxNameSize + 1
}
