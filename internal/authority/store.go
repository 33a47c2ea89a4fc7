// Package authority records who granted what: workspaces, packages,
// installations and the audit of their changes. It resolves an installation to
// a policy, and enforces nothing itself.
//
// The SQL is the part that SQLite and PostgreSQL share. What is particular to
// SQLite is in this file and migrate.go, and the locks of one host in live.go.
package authority

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // registers "sqlite3"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/flock"
	"github.com/postern/postern/policy"
)

// Store is a store's place. It is open only during each operation, so a run that
// lasts for hours holds nothing of it.
type Store struct{ path string }

// At returns the store at path, which is created on first use.
func At(path string) *Store { return &Store{path} }

// Paths lists all that belongs to the store, whether or not it exists.
func (s *Store) Paths() []string {
	return []string{s.path, s.resolved() + "-journal", s.beside("")}
}

func (s *Store) resolved() string {
	if path, err := filepath.EvalSymlinks(s.path); err == nil {
		return path
	}
	return s.path
}

// beside names something in the folder that holds this host's locks and unpacked packages.
func (s *Store) beside(name string) string { return filepath.Join(s.resolved()+".d", name) }

// Refusal is a no, as opposed to a failure to answer.
type Refusal []policy.Problem

func (r Refusal) Error() string { return r[0].Message }

func (r Refusal) orNil() error {
	if len(r) == 0 {
		return nil
	}
	return r
}

func refuse(code, hint, format string, args ...any) Refusal {
	return Refusal{{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint}}
}

// tx is one transaction.
type tx struct {
	*sql.Tx
	store *Store
}

func (s *Store) read(work func(tx) error) error { return s.transact(context.Background(), unix.LOCK_SH, work) }

// errOutdated sends a reader back for the lock that a migration needs.
var errOutdated = errors.New("the store needs migrating")

// transact holds a flock throughout. Unlike SQLite's own locks, that one is
// waited for rather than polled, so no crowd makes anyone give up. It also
// covers the folder beside the store.
func (s *Store) transact(ctx context.Context, lock int, work func(tx) error) error {
	err := s.attempt(ctx, lock, work)
	if errors.Is(err, errOutdated) {
		err = s.attempt(ctx, unix.LOCK_EX, work)
	}
	if _, refused := errors.AsType[Refusal](err); err != nil && !refused {
		return fmt.Errorf("the store %s: %w", s.path, err)
	}
	return err
}

func (s *Store) attempt(ctx context.Context, lock int, work func(tx) error) error {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	held, err := flock.OpenContext(ctx, s.path, os.O_CREATE, lock)
	if err != nil {
		return err
	}
	defer held.Release()

	// The timeout is for other programs, such as a backup, which know only SQLite's locks.
	const options = "?mode=rw&_pragma=busy_timeout(60000)&_pragma=foreign_keys(1)&_pragma=secure_delete(1)&_txlock="
	mode := map[int]string{unix.LOCK_SH: "deferred", unix.LOCK_EX: "immediate"}[lock]
	db, err := sql.Open("sqlite3", "file:"+(&url.URL{Path: s.path}).EscapedPath()+options+mode)
	if err != nil {
		return err
	}
	defer db.Close()
	begun, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer begun.Rollback() //nolint:errcheck // it has nothing to do after a commit
	t := tx{begun, s}
	if err := t.migrate(lock == unix.LOCK_EX); err != nil {
		return err
	}
	if err := work(t); err != nil {
		return err
	}
	return t.Commit()
}

// Placeholders are numbered in the order of their first use, as SQLite requires.
func (t tx) exec(query string, args ...any) error {
	_, err := t.Exec(query, args...)
	return err
}

// each scans every row into columns, and calls row after each.
func (t tx) each(query string, args, columns []any, row func() error) error {
	rows, err := t.Query(query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := row(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// column returns a query's one column. It is never nil.
func (t tx) column(query string, args ...any) ([]string, error) {
	values := []string{}
	var value string
	err := t.each(query, args, []any{&value}, func() error {
		values = append(values, value)
		return nil
	})
	return values, err
}

// list loads each thing whose key the query returns.
func list[T any](s *Store, load func(tx, string) (T, error), query string, args ...any) ([]T, error) {
	all := []T{}
	err := s.read(func(t tx) error {
		keys, err := t.column(query, args...)
		if err != nil {
			return err
		}
		for _, key := range keys {
			one, err := load(t, key)
			if err != nil {
				return err
			}
			all = append(all, one)
		}
		return nil
	})
	return all, err
}

// notFound turns a missing row into a refusal.
func notFound(err error, kind, name string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return refuse("NOT_FOUND", fmt.Sprintf("`postern %s list` shows those that there are", kind), "there is no %s %q", kind, name)
	}
	return err
}
