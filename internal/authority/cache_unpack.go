package authority

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"math"
	"os"

	"github.com/postern/postern/internal/authority/bundle"
)

// unpack writes a package's files to a new folder. It reads them in many short
// transactions, so that no change waits for this host's disk. A package is immutable.
func (s *Store) unpack(ctx context.Context, ref, dir string) error {
	data := &packageData{ctx: ctx, store: s, ref: ref}
	if err := s.transact(ctx, reading, data.list); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range data.files {
		if err := bundle.Write(root, file, io.LimitReader(data, file.Size)); err != nil {
			return err
		}
	}
	return nil
}

// packageData reads the data of all a package's files, one after another.
type packageData struct {
	ctx   context.Context
	store *Store
	ref   string
	files []bundle.File
	// next and piece say which piece of which file is the first that has not been fetched.
	next, piece int
	fetched     bytes.Buffer
}

func (d *packageData) list(t tx) error {
	d.files = nil
	var file bundle.File
	return t.each(`SELECT e.path, e.kind, f.size FROM package_entries e JOIN files f ON f.digest = e.digest
		WHERE e.ref = $1 ORDER BY e.sequence`, []any{d.ref}, []any{&file.Path, &file.Kind, &file.Size}, func() error {
		d.files = append(d.files, file)
		return nil
	})
}

func (d *packageData) Read(p []byte) (int, error) {
	for d.fetched.Len() == 0 && d.next < len(d.files) {
		if err := d.fetch(); err != nil {
			return 0, err
		}
	}
	return d.fetched.Read(p)
}

// fetch gets up to fileBatchBytes: a part of one large file, or several whole ones.
func (d *packageData) fetch() error {
	first, last, from, to := d.next, d.next, d.piece, math.MaxInt32
	size := d.files[first].Size - int64(from)*pieceSize
	for from == 0 && last+1 < len(d.files) && size+d.files[last+1].Size <= fileBatchBytes {
		last++
		size += d.files[last].Size
	}
	d.next, d.piece = last+1, 0
	if size > fileBatchBytes {
		to = from + fileBatchBytes/pieceSize
		d.next, d.piece, size = first, to, fileBatchBytes
	}
	err := d.store.transact(d.ctx, reading, func(t tx) error {
		d.fetched.Reset()
		var piece sql.RawBytes
		return t.each(`SELECT p.data FROM package_entries e JOIN file_pieces p ON p.digest = e.digest
			WHERE e.ref = $1 AND e.sequence BETWEEN $2 AND $3 AND p.piece >= $4 AND p.piece < $5 ORDER BY e.sequence, p.piece`,
			[]any{d.ref, first, last, from, to}, []any{&piece}, func() error {
				d.fetched.Write(piece)
				return nil
			})
	})
	if err == nil && int64(d.fetched.Len()) != size {
		return Package{Ref: d.ref}.damaged()
	}
	return err
}
