// Package authority records who granted what: workspaces, packages,
// installations and the audit of their changes. It resolves an installation to
// a policy, and enforces nothing itself.
//
// The store is an SQLite file on one host, or a PostgreSQL database for many. Each runs
// one change at a time, so a change may read, decide in Go, and then write.
package authority

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// Store names a database. That is open only during each operation, so a run that
// lasts for hours holds no lock on it, and at most one run on a host holds a connection.
type Store struct {
	// path is the file, or the URL without its password.
	path string
	db   backend
	// operator says that the platform acts, and not a tenant.
	operator bool
}

// At returns the store in the SQLite file at path, which is created by the first change.
func At(path string) *Store { return &Store{path: path, db: sqlite{path}} }

// Paths lists this host's files that belong to the store, or give access to it.
func (s *Store) Paths() []string { return s.db.paths() }

// beside names something in the folder that holds this host's unpacked packages.
func (s *Store) beside(name string) string { return filepath.Join(s.db.cache(), name) }

// Refusal is the error of a request that is not allowed, as opposed to a failure of the store.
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
	ctx    context.Context
	conn   *sql.Conn
	db     backend
	store  *Store
	access access
	// file is SQLite's, locked. It is nil on PostgreSQL, and for the empty store in memory.
	file *os.File
}

// Placeholders are numbered in the order of their first use, as SQLite requires.
func (t tx) exec(query string, args ...any) error {
	_, err := t.conn.ExecContext(t.ctx, query, args...)
	return err
}

func (t tx) row(query string, args ...any) *sql.Row {
	return t.conn.QueryRowContext(t.ctx, query, args...)
}

// each scans every row into columns, and calls row after each.
func (t tx) each(query string, args, columns []any, row func() error) error {
	rows, err := t.conn.QueryContext(t.ctx, query, args...)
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
		return refuse(code.NotFound, fmt.Sprintf("`postern %s list` shows those that there are", kind), "there is no %s %q", kind, name)
	}
	return err
}
