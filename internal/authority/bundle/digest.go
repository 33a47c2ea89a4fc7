package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Digest accumulates a package's digest: SHA-256 over one record for the
// manifest and one for each file, each "KIND PATHLENGTH DATALENGTH\nPATHDATA".
type Digest struct {
	records hash.Hash
	buffer  []byte
}

// NewDigest begins with the manifest, byte for byte.
func NewDigest(manifest []byte) *Digest {
	d := &Digest{records: sha256.New()}
	_, _ = d.Begin(File{Kind: "manifest", Size: int64(len(manifest))}).Write(manifest) // writing to a hash never fails
	return d
}

// Begin starts the record of the next file in Walk's order, and returns where its data goes.
func (d *Digest) Begin(file File) io.Writer {
	fmt.Fprintf(d.records, "%s %d %d\n%s", file.Kind, len(file.Path), file.Size, file.Path)
	return d.records
}

// Add takes a whole record.
func (d *Digest) Add(file File, data io.Reader) error {
	if d.buffer == nil {
		d.buffer = make([]byte, 64<<10)
	}
	n, err := io.CopyBuffer(d.Begin(file), io.LimitReader(data, file.Size), d.buffer)
	if err == nil && n < file.Size {
		return unfitError("it shrank while it was being read")
	}
	return err
}

func (d *Digest) String() string { return "sha256:" + hex.EncodeToString(d.records.Sum(nil)) }

// Matches reports whether dir holds exactly the files that digest names. An
// error means that it could not find out, as when descriptors have run out.
// The seal is nil if the files changed too recently for their ctimes to show a further change.
func Matches(dir string, manifest []byte, digest string) (bool, Seal, error) {
	found := NewDigest(manifest)
	var paths strings.Builder
	var since int64
	// The slash makes the kernel refuse anything but a folder, without opening it.
	root, err := os.OpenRoot(dir + "/")
	if err == nil {
		defer root.Close()
		since = nextTick(filepath.Dir(dir))
		err = Walk(root, func(file File, data io.Reader) error {
			paths.WriteString(file.Path + "\x00")
			return found.Add(file, data)
		})
	}
	_, unfit := errors.AsType[unfitError](err)
	if unfit || errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return false, nil, nil
	}
	if err != nil || found.String() != digest {
		return false, nil, err
	}
	return true, newSeal(dir, manifest, digest, paths.String(), since), nil
}
