package authority

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/authority/bundle"
)

// A package's entries name their content by its digest, so the store has each content
// once. It is cut into pieces, as not every database can stream one value.
const (
	pieceSize = 256 << 10
	// fileBatchRows and fileBatchBytes bound one statement.
	fileBatchRows  = 128
	fileBatchBytes = 4 << 20
)

// storedFile is an entry of a package, with the SHA-256 of its data.
type storedFile struct {
	bundle.File
	digest string
}

func hexOf(sum hash.Hash) string { return hex.EncodeToString(sum.Sum(nil)) }

var errChanged = errors.New("they changed while they were being added; try again")

// insertFiles gives a package its entries. It opens only those whose content the
// store lacks, and returns errChanged if one no longer has its digest.
func (t tx) insertFiles(ref string, files []storedFile, open func(n int) (io.ReadCloser, error)) error {
	pieces := pieceWriter{t: t, buffer: make([]byte, pieceSize)}
	n := 0
	for batch := range slices.Chunk(files, fileBatchRows) {
		var contents, entries []any
		for i, file := range batch {
			contents = append(contents, file.digest, file.Size)
			entries = append(entries, ref, n+i, file.Path, string(file.Kind), file.digest)
		}
		lacking, err := t.column("INSERT INTO files (digest, size) VALUES "+placeholders(len(batch), 2)+
			" ON CONFLICT DO NOTHING RETURNING digest", contents...)
		if err != nil {
			return err
		}
		for _, digest := range lacking {
			i := slices.IndexFunc(batch, func(file storedFile) bool { return file.digest == digest })
			data, err := open(n + i)
			if err != nil {
				return err
			}
			if err := errors.Join(pieces.add(batch[i], data), data.Close()); err != nil {
				return err
			}
		}
		err = t.exec("INSERT INTO package_entries (ref, sequence, path, kind, digest) VALUES "+placeholders(len(batch), 5), entries...)
		if err != nil {
			return err
		}
		n += len(batch)
	}
	return pieces.flush()
}

// placeholders returns "($1, $2), ($3, $4)" for two rows of two columns.
func placeholders(rows, columns int) string {
	all, row := make([]string, rows), make([]string, columns)
	for r := range all {
		for c := range row {
			row[c] = "$" + strconv.Itoa(r*columns+c+1)
		}
		all[r] = "(" + strings.Join(row, ", ") + ")"
	}
	return strings.Join(all, ", ")
}

// pieceWriter inserts many pieces with each statement.
type pieceWriter struct {
	t           tx
	buffer      []byte
	args        []any
	rows, bytes int
}

func (w *pieceWriter) add(file storedFile, data io.Reader) error {
	sum := sha256.New()
	for piece, left := 0, file.Size; left > 0; piece, left = piece+1, left-pieceSize {
		part := w.buffer[:min(left, pieceSize)]
		if _, err := io.ReadFull(data, part); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errChanged
		} else if err != nil {
			return err
		}
		sum.Write(part)
		w.args, w.rows, w.bytes = append(w.args, file.digest, piece, slices.Clone(part)), w.rows+1, w.bytes+len(part)
		if w.rows == fileBatchRows || w.bytes >= fileBatchBytes/4 { // a driver makes several copies of what it sends
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	if hexOf(sum) != file.digest {
		return errChanged
	}
	return nil
}

func (w *pieceWriter) flush() error {
	if w.rows == 0 {
		return nil
	}
	err := w.t.exec("INSERT INTO file_pieces (digest, piece, data) VALUES "+placeholders(w.rows, 3), w.args...)
	w.args, w.rows, w.bytes = nil, 0, 0
	return err
}
