package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/code"
)

// Copied says what a backup or a copy holds.
type Copied struct {
	// To is the new store's path, or its URL without the password.
	To string `json:"to"`
	// Rows has the number of rows in each table.
	Rows map[string]int64 `json:"rows"`
}

// CopyTo fills an empty store with one snapshot of s, in one transaction. It changes nothing in s.
func (s *Store) CopyTo(ctx context.Context, target *Store) (Copied, error) {
	if err := s.checkCopy(ctx, "copy the store"); err != nil {
		return Copied{}, err
	}
	return s.copyTo(ctx, target)
}

// Backup writes one snapshot of s to a new file, as an SQLite store. The file appears only once it is whole.
func (s *Store) Backup(ctx context.Context, file string) (Copied, error) {
	if err := s.checkCopy(ctx, "back up the store"); err != nil {
		return Copied{}, err
	}
	taken := func(name string) error {
		return refuse(code.InvalidValue, "name a new file", "%s exists, and a backup replaces nothing", name)
	}
	// SQLite would apply another store's journal to the backup.
	for _, name := range []string{file, file + "-journal", file + "-wal"} {
		if _, err := os.Lstat(name); err == nil {
			return Copied{}, taken(name)
		}
	}
	scratch, err := os.MkdirTemp(filepath.Dir(file), ".postern-backup-")
	if err != nil {
		return Copied{}, refuse(code.PathNotFound, "", "cannot write in %s: %v", filepath.Dir(file), errors.Unwrap(err))
	}
	defer os.RemoveAll(scratch)
	whole := filepath.Join(scratch, "store.db")
	copied, err := s.copyTo(ctx, At(whole))
	if err != nil {
		return Copied{}, err
	}
	// Unlike a rename, a link fails if the name was taken meanwhile.
	if err := os.Link(whole, file); errors.Is(err, os.ErrExist) {
		return Copied{}, taken(file)
	} else if err != nil {
		return Copied{}, err
	}
	copied.To = file
	return copied, syncFolder(filepath.Dir(file))
}

func syncFolder(name string) error {
	folder, err := os.Open(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// checkCopy refuses a store that does not exist: after a mistyped name, an empty backup would pass for a good one.
func (s *Store) checkCopy(ctx context.Context, what string) error {
	if err := (tx{store: s}).checkOperator(what); err != nil {
		return err
	}
	err := s.transact(ctx, reading, func(tx) error { return nil })
	if errors.Is(err, errNoStore) {
		return refuse(code.NotFound, storeRemedy, "%v", err)
	}
	return err
}

// errOtherStore ends the transaction on one store after a failure of the other, which is reported in its place.
var errOtherStore = errors.New("the other store failed")

// copyTo opens the target first. If both are one store, that is then refused as not empty before it is locked twice.
func (s *Store) copyTo(ctx context.Context, target *Store) (Copied, error) {
	tables, err := s.tables(ctx)
	if err != nil {
		return Copied{}, err
	}
	copied := Copied{To: target.path, Rows: map[string]int64{}}
	var readErr error
	err = target.transact(ctx, creating, func(to tx) error {
		if err := to.makeEmpty(tables); err != nil {
			return err
		}
		if err := to.exec("SAVEPOINT empty"); err != nil {
			return err
		}
		c := copier{to: to, rows: copied.Rows}
		readErr = s.transact(ctx, reading, func(from tx) error { return c.copyAll(from, tables) })
		if c.writeErr != nil {
			readErr = nil
			return c.writeErr
		} else if readErr != nil {
			return errOtherStore
		}
		return nil
	})
	return copied, cmp.Or(readErr, err)
}

// makeEmpty removes the rows that a new store starts with, and refuses a store that has others.
func (t tx) makeEmpty(tables []table) error {
	for _, b := range tables {
		if b.seeded {
			if err := t.exec("DELETE FROM " + b.name); err != nil {
				return err
			}
		} else if used, err := t.hasRows(b.name); err != nil {
			return err
		} else if used {
			return refuse(code.InvalidValue, "name a new file, or an empty database",
				"the store %s is not empty: its table %s has rows", t.store.path, b.name)
		}
	}
	return nil
}

// copier writes to the target from inside the source's transaction.
type copier struct {
	to       tx
	rows     map[string]int64
	writeErr error
}

// wrote keeps the target's error from the source, which would take it for its own.
func (c *copier) wrote(err error) error {
	if c.writeErr = err; err != nil {
		return errOtherStore
	}
	return nil
}

func (c *copier) copyAll(from tx, tables []table) error {
	// The source's transaction may be tried again.
	if err := c.wrote(c.to.exec("ROLLBACK TO SAVEPOINT empty")); err != nil {
		return err
	}
	for _, b := range tables {
		pending := batch{table: b, into: c.to}
		c.rows[b.name] = 0
		err := b.each(from, func(row []any) error {
			c.rows[b.name]++
			return c.wrote(pending.add(row))
		})
		if err != nil {
			return fmt.Errorf("cannot read the table %s: %w", b.name, err)
		}
		if err := c.wrote(pending.flush()); err != nil {
			return err
		}
	}
	return nil
}
