package service

import (
	"iter"
	"time"

	"github.com/postern/postern/internal/authoring/suggest"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

type (
	// CallRecord is a call of an installation that ran.
	CallRecord = authority.Call
	// Denial is what an installation's calls were denied at one destination.
	Denial = authority.Denial
	// Pruned counts what a prune removed.
	Pruned = authority.Pruned
)

// Window picks a part of the audit or of the calls. The zero value picks all.
type Window struct {
	// Since is a time, a date or an age, or empty.
	Since string
	// After is the last id that the reader has.
	After int64
	// Limit is nil for no limit.
	Limit *int64
}

func (w Window) parse() (window authority.Window, err error) {
	window.After = w.After
	if w.After < 0 {
		return window, Usagef("--after takes the id of a row, or 0")
	}
	if w.Limit != nil {
		if window.Limit = *w.Limit; window.Limit < 1 {
			return window, Usagef("--limit takes a number from 1 up")
		}
	}
	if w.Since != "" {
		window.Since, err = parseTime("--since", w.Since, time.Now())
	}
	return window, err
}

// Audit yields the entries of one workspace, or of all if it is empty. The oldest is first.
func (s Store) Audit(workspace string, w Window) iter.Seq2[AuditEntry, error] {
	return rowsIn(w, func(window authority.Window) iter.Seq2[AuditEntry, error] { return s.db.Audit(workspace, window) })
}

// Calls yields those of a workspace or an installation, or all if both are empty. The first to be recorded is first.
func (s Store) Calls(workspace, installation string, w Window) iter.Seq2[CallRecord, error] {
	return rowsIn(w, func(window authority.Window) iter.Seq2[CallRecord, error] {
		return s.db.Calls(workspace, installation, window)
	})
}

// rowsIn is answer for a sequence. An error ends it.
func rowsIn[T any](w Window, read func(authority.Window) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		window, err := w.parse()
		if err != nil {
			yield(*new(T), err)
			return
		}
		read(window)(func(row T, err error) bool { return yield(answer(row, err)) })
	}
}

// Denials lists an installation's, oldest first.
func (s Store) Denials(installation string) ([]Denial, error) {
	if installation == "" {
		return nil, Usagef("--installation is missing")
	}
	return answer(s.db.Denials(installation))
}

// Decision is a denial that was approved or rejected, and what became of its installation's live runs.
type Decision struct {
	authority.Decision
	LiveRuns []LiveRun `json:"liveRuns"`
}

// Approve turns a denial into an addition.
func (s Store) Approve(denial string) (Decision, error) {
	own, err := ownAddress()
	if err != nil {
		return Decision{}, err
	}
	decision, live, err := s.db.Approve(s.actor, denial, func(base *policy.Network, d runner.Denial) (*policy.Entry, error) {
		return suggest.ForDenial(base, d, own)
	})
	if err != nil {
		return Decision{}, asRefusal(err, nil)
	}
	return Decision{decision, reload(live)}, nil
}

// Reject takes a denial out of review.
func (s Store) Reject(denial string) (Decision, error) {
	decision, err := s.db.Reject(s.actor, denial)
	return Decision{decision, []LiveRun{}}, asRefusal(err, nil)
}

// Prune removes the calls and denials from before a time, and unused files.
func (s Store) Prune(before string) (Pruned, error) {
	if before == "" {
		return Pruned{}, Usagef("--before is missing")
	}
	at, err := parseTime("--before", before, time.Now())
	if err != nil {
		return Pruned{}, err
	}
	return answer(s.db.Prune(s.actor, at))
}
