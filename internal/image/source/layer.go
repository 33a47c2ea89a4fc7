package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"syscall"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/reference"
)

// maxPadding bounds what follows the end of a layer's tar archive.
const maxPadding = 16 << 20

// Layer is one tar archive of an image.
type Layer struct {
	// DiffID is the digest of the uncompressed archive.
	DiffID string
	// Size counts the bytes as they are stored.
	Size int64

	open func(context.Context) (io.ReadCloser, error)
	// digest is that of the stored bytes. An old docker save records none.
	digest string
	// foreign says that the manifest gives URLs for the layer. They are never requested.
	foreign  bool
	ref      reference.Reference
	number   int
	maxBytes int64
}

func (l Layer) name() string { return fmt.Sprintf("layer %d", l.number) }

// Read passes the uncompressed archive to use, and then verifies it. So what
// use made of it must be discarded unless Read returns nil. If the layer is
// damaged, that is the error, whatever use returned; otherwise use's error is
// returned as it is. progress, which may be nil, gets the number of stored bytes of each read.
func (l Layer) Read(ctx context.Context, progress func(n int64), use func(tar io.Reader) error) error {
	var useErr error
	err := l.read(ctx, progress, func(tar io.Reader) error {
		useErr = use(tar)
		return useErr
	})
	if err != nil {
		return about(ctx, l.ref, err)
	}
	return useErr
}

// read returns the source's own error, which is nil if only use failed.
func (l Layer) read(ctx context.Context, progress func(int64), use func(io.Reader) error) error {
	body, err := l.open(ctx)
	if l.foreign && hasCode(err, code.ImageNotFound) {
		return problem(code.ImageNotFound, "push the image with all its layers",
			"%s is kept at another URL, and postern fetches no foreign layer", l.name())
	}
	if err != nil {
		return err
	}
	defer body.Close()
	stored := &meter{ctx: ctx, from: body, limit: l.Size, hash: sha256.New(), progress: progress}
	plain, compressed, err := decompress(stored)
	content := &meter{ctx: ctx, from: plain, limit: l.maxBytes, err: err}
	if compressed {
		content.hash = sha256.New()
	}
	var useErr error
	if err == nil {
		defer plain.Close()
		if useErr = use(content); useErr == nil {
			if n, _ := io.CopyN(io.Discard, content, maxPadding+1); n > maxPadding {
				return tooLarge("what follows the archive in "+l.name(), maxPadding)
			}
		}
	}
	switch {
	case content.count > content.limit:
		return tooLarge(l.name(), l.maxBytes)
	case hasCode(useErr, code.TooLarge), errors.Is(useErr, syscall.ENOSPC), errors.Is(useErr, syscall.EDQUOT):
		return nil // damage is not the cause, so the rest need not be downloaded
	}
	_, _ = io.Copy(io.Discard, stored) // the meter keeps the error
	return l.verify(stored, content)
}

// verify checks stored, which has ended, and content, which has no hash if the layer is not compressed.
func (l Layer) verify(stored, content *meter) error {
	switch {
	case errors.Is(stored.err, errPastLimit):
		return mismatch("%s has more than the %d bytes that it should have", l.name(), l.Size)
	case stored.failed():
		return stored.err
	case stored.count != l.Size:
		return mismatch("%s has %d bytes, and should have %d", l.name(), stored.count, l.Size)
	case l.digest != "" && stored.digest() != l.digest:
		return mismatch("%s does not match its digest, %s", l.name(), l.digest)
	case content.failed() && l.digest == "":
		return mismatch("%s cannot be decompressed: %v", l.name(), content.err)
	case content.failed():
		return invalid("%s cannot be decompressed: %v", l.name(), content.err)
	case content.hash == nil && stored.digest() != l.DiffID,
		content.hash != nil && content.err != nil && content.digest() != l.DiffID:
		return mismatch("the content of %s does not match its digest, %s", l.name(), l.DiffID)
	}
	return nil
}

var errPastLimit = errors.New("the stream is longer than its limit")

// meter counts, bounds and hashes a stream, and keeps the error that ended it.
type meter struct {
	ctx      context.Context
	from     io.Reader
	limit    int64
	hash     hash.Hash
	progress func(int64)

	count int64
	err   error
}

func (m *meter) Read(p []byte) (n int, err error) {
	if m.err == nil {
		m.err = m.ctx.Err()
	}
	if m.err != nil {
		return 0, m.err
	}
	n, m.err = m.from.Read(p)
	if m.count += int64(n); m.count > m.limit {
		n, m.err = 0, errPastLimit
	}
	if m.hash != nil {
		m.hash.Write(p[:n])
	}
	if m.progress != nil {
		m.progress(int64(n))
	}
	return n, m.err
}

func (m *meter) failed() bool { return m.err != nil && !errors.Is(m.err, io.EOF) }

func (m *meter) digest() string { return fmt.Sprintf("sha256:%x", m.hash.Sum(nil)) }
