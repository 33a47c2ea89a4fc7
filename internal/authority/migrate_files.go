package authority

import (
	"crypto/sha256"
	"errors"
	"io"

	"github.com/ncruces/go-sqlite3/driver"
)

// moveFiles is the step of version 2 that SQL cannot do. Version 1 had each package's
// files whole, in the table package_files. Only SQLite ever had rows there.
func (t tx) moveFiles() error {
	refs, err := t.column("SELECT DISTINCT ref FROM package_files")
	if err != nil {
		return err
	}
	for _, ref := range refs {
		if err := t.moveFilesOf(ref); err != nil {
			return err
		}
	}
	return t.exec("DROP TABLE package_files")
}

func (t tx) moveFilesOf(ref string) error {
	var files []storedFile
	var rows []int64
	var file storedFile
	var row int64
	err := t.each("SELECT rowid, path, kind FROM package_files WHERE ref = $1 ORDER BY sequence", []any{ref},
		[]any{&row, &file.Path, &file.Kind}, func() error {
			files, rows = append(files, file), append(rows, row)
			return nil
		})
	if err != nil {
		return err
	}
	// The blob is read between statements of the same connection, which nothing else uses.
	open := func(n int) (data io.ReadCloser, err error) {
		err = t.conn.Raw(func(conn any) error {
			data, err = conn.(driver.Conn).Raw().OpenBlob("main", "package_files", "content", rows[n], false)
			return err
		})
		return data, err
	}
	for n := range files {
		data, err := open(n)
		if err != nil {
			return err
		}
		sum := sha256.New()
		files[n].Size, err = io.Copy(sum, data)
		if err := errors.Join(err, data.Close()); err != nil {
			return err
		}
		files[n].digest = hexOf(sum)
	}
	if err := t.insertFiles(ref, files, open); err != nil {
		return err
	}
	return t.exec("DELETE FROM package_files WHERE ref = $1", ref) // the next package can use its pages
}
