package authority

import (
	"context"
	"fmt"
	"time"
)

// Pruned counts what a prune removed.
type Pruned struct {
	Before  string `json:"before"`
	Calls   int64  `json:"calls"`
	Denials int64  `json:"denials"`
	// Files are contents that no package has.
	Files int64 `json:"files"`
	// Folders are unpacked packages on this host that nothing uses.
	Folders int `json:"folders,omitempty"`
}

// Prune removes the calls that were recorded before a time, the denials that were last seen before it, and unused files.
func (s *Store) Prune(actor string, before time.Time) (p Pruned, err error) {
	if err := s.sweep(); err != nil {
		return p, err
	}
	a := &act{actor: actor, action: "store.prune", subject: "store"}
	err = s.change(a, func(t tx) (err error) {
		p = Pruned{Before: timeText(before)}
		if err := t.checkOperator("prune the store"); err != nil {
			return err
		}
		if p.Denials, err = t.remove("DELETE FROM denials WHERE last_seen < $1 AND count > 0", p.Before); err != nil {
			return err
		}
		if p.Calls, err = t.remove("DELETE FROM calls WHERE at < $1", p.Before); err != nil {
			return err
		}
		p.Files, err = t.pruneFiles()
		a.after = p
		return err
	})
	if err != nil {
		return p, err
	}
	if p.Folders, err = s.pruneCache(context.Background()); err != nil {
		return p, fmt.Errorf("the store is pruned, but not this host's unpacked packages: %w", err)
	}
	return p, nil
}

// remove runs a DELETE, and counts its rows.
func (t tx) remove(query string, args ...any) (count int64, err error) {
	err = t.each(query+" RETURNING 1", args, []any{new(int)}, func() error {
		count++
		return nil
	})
	return count, err
}
