package authority

import (
	"iter"
	"strings"
	"time"
)

// This file has what the audit and the record of calls share: their ids, and reading them in pages.

// Window picks a part of the audit or of the calls. The zero value picks all.
type Window struct {
	// Since leaves out the rows that were written before it.
	Since time.Time
	// After leaves out the rows up to and including that id.
	After int64
	// Limit, if not 0, keeps only the first rows.
	Limit int64
}

// nextID locks the counter's row until the transaction ends. So rows become visible in the
// order of their ids, which a sequence would not ensure. Call it as late as possible.
func (t tx) nextID(counter string) (id int64, err error) {
	err = t.row("UPDATE counters SET value = value + 1 WHERE name = $1 RETURNING value", counter).Scan(&id)
	return id, err
}

// pageSize bounds the rows in memory, and how long a reader holds up SQLite's writers.
const pageSize = 200

// pages yields the rows of w, each page from a transaction of its own. page returns
// the rows of a window that has a limit, and the id of the last. An error ends the sequence.
func pages[T any](s *Store, w Window, page func(tx, Window) ([]T, int64, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for next, count := w, int64(0); w.Limit == 0 || count < w.Limit; count += pageSize {
			next.Limit = pageSize
			if w.Limit > 0 {
				next.Limit = min(pageSize, w.Limit-count)
			}
			var rows []T
			var last int64
			if err := s.read(func(t tx) (err error) { rows, last, err = page(t, next); return err }); err != nil {
				yield(*new(T), err)
				return
			}
			for _, row := range rows {
				if !yield(row, nil) {
					return
				}
			}
			if len(rows) < pageSize {
				return
			}
			next.After = last
		}
	}
}

// clauses ends a query for the rows of w, in a table whose time is in "at". If name is not
// empty, they are those of that "workspace" or "installation".
func (t tx) clauses(w Window, id, kind, name string) (string, []any, error) {
	where, args := " WHERE "+id+" > $1 AND at >= $2", []any{w.After, timeText(w.Since)}
	if name == "" {
		return where + " ORDER BY " + id + " LIMIT $3", append(args, w.Limit), nil
	}
	// A new tenant with a removed one's name does not get that one's rows.
	workspace, _, _ := strings.Cut(storable(name), "/")
	since, err := t.since(workspace)
	return where + " AND " + kind + " = $3 AND at > $4 ORDER BY " + id + " LIMIT $5", append(args, storable(name), since, w.Limit), err
}

// checkFilter keeps a misspelt filter from looking like an empty list. Something that
// was removed is still known, from the audit.
func (t tx) checkFilter(kind, name string) error {
	if name == "" {
		return nil
	}
	workspace, _, _ := strings.Cut(storable(name), "/")
	var id int64
	err := t.row("SELECT sequence FROM audit WHERE workspace = $1 AND subject = $2 AND action = $3 AND outcome = 'applied' LIMIT 1",
		workspace, storable(name), kind+".add").Scan(&id)
	return notFound(err, kind, name)
}

// timeText is a time as the store has it. These sort as the times do.
func timeText(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

func (t tx) nowText() (string, error) {
	at, err := t.now()
	return timeText(at), err
}

// storable replaces what PostgreSQL's text cannot hold: NUL, and bytes that are not UTF-8.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
