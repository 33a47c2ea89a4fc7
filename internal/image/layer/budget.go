package layer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
)

// The limits of a Budget that states none.
const (
	DefaultMaxBytes = 32 << 30
	DefaultMaxFiles = 1_000_000
)

// The limits of one path. They hold both as it is written and once its links are resolved.
const (
	maxDepth = 128
	maxPath  = 4095
)

// ErrTooLarge is wrapped by the error for an image that is past a limit.
var ErrTooLarge = errors.New("the image is too large")

// Budget bounds one image. Pass the same one for each of its layers. The zero value has the default limits.
type Budget struct {
	// MaxBytes bounds the uncompressed layers together. A sparse file counts with its holes.
	MaxBytes int64
	// MaxFiles bounds the entries of every kind, and the folders that they imply.
	MaxFiles int64

	bytes, files int64
}

// Used returns what the layers have counted against the limits so far.
func (b *Budget) Used() (bytes, files int64) { return b.bytes, b.files }

// fits fails if size more bytes would be past the limit.
func (b *Budget) fits(size int64) error {
	limit := cmp.Or(b.MaxBytes, DefaultMaxBytes)
	if size <= limit-b.bytes {
		return nil
	}
	if limit%(1<<30) == 0 {
		return fmt.Errorf("%w: it unpacks to more than %d GiB", ErrTooLarge, limit>>30)
	}
	return fmt.Errorf("%w: it unpacks to more than %d bytes", ErrTooLarge, limit)
}

func (b *Budget) countFile() error {
	limit := cmp.Or(b.MaxFiles, DefaultMaxFiles)
	if b.files++; b.files > limit {
		return fmt.Errorf("%w: it has more than %d files", ErrTooLarge, limit)
	}
	return nil
}

// meter counts a stream against a budget. Counting files' sizes would not do:
// archive/tar reads any number of extended headers before it returns an entry.
type meter struct {
	stream io.Reader
	budget *Budget
}

func (m meter) Read(p []byte) (int, error) {
	n, err := m.stream.Read(p)
	if err := m.budget.fits(int64(n)); err != nil {
		return 0, err
	}
	m.budget.bytes += int64(n)
	return n, err
}
