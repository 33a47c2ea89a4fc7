package source

import (
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	readBuffer = 256 << 10
	// maxWindow bounds the memory that a zstd stream can ask for. The zstd command has the same default.
	maxWindow = 128 << 20
	// headSize covers each magic number, including tar's.
	headSize = 262
)

type decompressor func(io.Reader) (io.ReadCloser, error)

// decompressorFor returns nil for a stream that is not compressed. It goes by
// the first bytes, as archives record no type and manifests often record a wrong one.
func decompressorFor(head string) decompressor {
	switch {
	case len(head) == headSize && strings.HasSuffix(head, "ustar"): // a file's name comes first, and can be anything
		return nil
	case strings.HasPrefix(head, "\x1f\x8b"):
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case strings.HasPrefix(head, "\x28\xb5\x2f\xfd"), len(head) > 3 && head[0]&0xf0 == 0x50 && head[1:4] == "\x2a\x4d\x18":
		return newZstd
	case strings.HasPrefix(head, "BZh"):
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }
	case strings.HasPrefix(head, "\xfd7zXZ\x00"):
		return func(io.Reader) (io.ReadCloser, error) {
			return nil, errors.New("xz is not supported, only gzip, zstd and bzip2")
		}
	}
	return nil
}

func newZstd(r io.Reader) (io.ReadCloser, error) {
	// With a concurrency of 1 it starts no goroutine, so r is read only during a Read.
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// decompress returns the content of r, which must repeat its error once it has one.
func decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(r, readBuffer)
	head, _ := buffered.Peek(headSize)
	open := decompressorFor(string(head))
	if open == nil {
		return io.NopCloser(buffered), false, nil
	}
	plain, err = open(buffered)
	return plain, true, err
}
