package authority

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/code"
)

// table is a table that a copy of the store has too.
type table struct {
	name           string
	columns, types []string
	// seeded says that a new store has rows in it.
	seeded bool
}

// tables reads the schema from a new store in memory, so a migration cannot add something
// that a copy leaves out. They are in the order of their creation, which suits the foreign keys.
func (s *Store) tables(ctx context.Context) (all []table, err error) {
	err = tx{ctx: ctx, store: s, access: creating}.run("file::memory:?", func(t tx) error {
		names, err := t.column("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid")
		if err != nil {
			return err
		}
		for _, name := range names {
			if name == "schema_version" {
				continue
			}
			next := table{name: name}
			var column, kind string
			err := t.each("SELECT name, type FROM pragma_table_info($1)", []any{name}, []any{&column, &kind}, func() error {
				next.columns, next.types = append(next.columns, column), append(next.types, kind)
				return nil
			})
			if err != nil {
				return err
			}
			if next.seeded, err = t.hasRows(name); err != nil {
				return err
			}
			all = append(all, next)
		}
		return nil
	})
	return all, err
}

func (t tx) hasRows(table string) (bool, error) {
	found, err := t.column("SELECT 'row' FROM " + table + " LIMIT 1")
	return len(found) > 0, err
}

// each calls row with the values of each row: nil, or an int64, a string or a []byte.
func (b table) each(t tx, row func(values []any) error) error {
	cells := make([]any, len(b.types))
	for n, kind := range b.types {
		switch kind {
		case "TEXT":
			cells[n] = new(sql.NullString)
		case "BYTEA":
			cells[n] = new(sql.Null[[]byte])
		default:
			cells[n] = new(sql.NullInt64)
		}
	}
	return t.each("SELECT "+strings.Join(b.columns, ", ")+" FROM "+b.name, nil, cells, func() error {
		values := make([]any, len(cells))
		for n, cell := range cells {
			values[n] = valueOf(cell)
		}
		return row(values)
	})
}

func valueOf(cell any) any {
	switch cell := cell.(type) {
	case *sql.NullString:
		if cell.Valid {
			return cell.String
		}
	case *sql.NullInt64:
		if cell.Valid {
			return cell.Int64
		}
	case *sql.Null[[]byte]:
		if cell.Valid && cell.V == nil {
			return []byte{} // a driver would write nil as NULL
		} else if cell.Valid {
			return cell.V
		}
	}
	return nil
}

// A batch is inserted once it reaches either bound, so a copy's memory depends only on the largest row.
const (
	batchValues = 500
	batchBytes  = 1 << 20
)

// batch inserts many rows with each statement, as each costs a round trip to a server.
type batch struct {
	table
	into   tx
	values []any
	size   int
}

func (b *batch) add(row []any) error {
	for n, value := range row {
		switch value := value.(type) {
		case string:
			b.size += len(value)
			if b.into.store.isFile() || utf8.ValidString(value) && !strings.ContainsRune(value, 0) {
				continue
			}
			// An entry of the audit cannot be changed or removed, so it must not block a copy.
			if b.name != "audit" {
				return refuse(code.InvalidValue, "change or remove it, and copy again",
					"PostgreSQL cannot hold the %s %.100q of %.100q in %s: it is not UTF-8, or has a NUL byte in it",
					b.columns[n], value, fmt.Sprint(row[0]), b.name)
			}
			row[n] = strings.ReplaceAll(string([]rune(value)), "\x00", "\uFFFD")
		case []byte:
			b.size += len(value)
		}
	}
	b.values = append(b.values, row...)
	if len(b.values) < batchValues && b.size < batchBytes {
		return nil
	}
	return b.flush()
}

func (b *batch) flush() error {
	if len(b.values) == 0 {
		return nil
	}
	var rows strings.Builder
	for n := range b.values {
		switch {
		case n%len(b.columns) > 0:
			rows.WriteString(", ")
		case n > 0:
			rows.WriteString("), (")
		}
		fmt.Fprint(&rows, "$", n+1)
	}
	values := b.values
	b.values, b.size = nil, 0
	if err := b.into.exec("INSERT INTO "+b.name+" ("+strings.Join(b.columns, ", ")+") VALUES ("+rows.String()+")", values...); err != nil {
		return fmt.Errorf("cannot copy the table %s: %w", b.name, err)
	}
	return nil
}
