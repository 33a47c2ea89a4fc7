package authority

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
)

// Entry is one line of the audit. After a refusal, After is what was asked
// for, where that is known.
type Entry struct {
	ID        int64           `json:"id"`
	Time      string          `json:"time"`
	Actor     string          `json:"actor"`
	Action    string          `json:"action"`
	Workspace string          `json:"workspace,omitempty"`
	Subject   string          `json:"subject"`
	Before    json.RawMessage `json:"before"`
	After     json.RawMessage `json:"after"`
	// Outcome is "applied" or "refused".
	Outcome string          `json:"outcome"`
	Errors  json.RawMessage `json:"errors"`
	// Operator says that the actor spoke for the platform.
	Operator bool `json:"operator"`
}

// act is an attempt at a change, as the audit records it. The work fills in before and after.
type act struct {
	actor, action, subject string
	// workspaces each get an entry. With none, there is one that belongs to none.
	workspaces    []string
	before, after any
	// preview is undone even if it is allowed, and then not recorded.
	preview bool
}

// mostAuditedErrors keeps one bad file from filling the store.
const mostAuditedErrors = 20

// change is the only way to write. What work did is undone if it refuses, and
// either way the audit's entry is part of the same transaction.
func (s *Store) change(a *act, work func(tx) error) error {
	var refusal Refusal
	allowed := creating
	if a.preview {
		allowed = writing
	}
	err := s.orEmpty(context.Background(), allowed, func(t tx) error {
		refusal = nil
		if err := t.exec("SAVEPOINT work"); err != nil {
			return err
		}
		if err := work(t); err != nil && !errors.As(err, &refusal) {
			return err
		}
		if refusal != nil || a.preview {
			if err := t.exec("ROLLBACK TO SAVEPOINT work"); err != nil || refusal == nil {
				return err
			}
		}
		return t.record(a, refusal)
	})
	if err != nil {
		return err
	}
	return refusal.orNil()
}

func (t tx) record(a *act, refusal Refusal) error {
	outcome := "applied"
	if refusal != nil {
		outcome = "refused"
	}
	before, beforeErr := json.Marshal(a.before)
	after, afterErr := json.Marshal(a.after)
	problems, err := json.Marshal(append(Refusal{}, refusal[:min(len(refusal), mostAuditedErrors)]...))
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return err
	}
	if len(a.workspaces) == 0 {
		a.workspaces = []string{""}
	}
	at, err := t.nowText()
	if err != nil {
		return err
	}
	for _, workspace := range a.workspaces {
		id, err := t.nextID("audit")
		if err != nil {
			return err
		}
		err = t.exec(`INSERT INTO audit
			(sequence, at, actor, action, workspace, subject, before_json, after_json, errors_json, outcome, operator)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
			id, at, storable(a.actor), a.action, storable(workspace), storable(a.subject),
			string(before), string(after), string(problems), outcome, bit(t.store.operator))
		if err != nil {
			return err
		}
	}
	return nil
}

// Audit yields the entries of one workspace, or all if it is empty, in the order of their ids.
func (s *Store) Audit(workspace string, w Window) iter.Seq2[Entry, error] {
	return pages(s, w, func(t tx, w Window) (entries []Entry, last int64, err error) {
		var e Entry
		var before, after, problems string
		clauses, args, err := t.clauses(w, "sequence", "workspace", workspace)
		if err != nil {
			return nil, 0, err
		}
		err = t.each(`SELECT sequence, at, actor, action, workspace, subject, before_json, after_json, errors_json, outcome, operator = 1
			FROM audit`+clauses, args,
			[]any{&e.ID, &e.Time, &e.Actor, &e.Action, &e.Workspace, &e.Subject, &before, &after, &problems, &e.Outcome, &e.Operator},
			func() error {
				e.Before, e.After, e.Errors = []byte(before), []byte(after), []byte(problems)
				entries = append(entries, e)
				return nil
			})
		if err == nil && len(entries) == 0 {
			err = t.checkFilter("workspace", workspace)
		}
		return entries, e.ID, err
	})
}
