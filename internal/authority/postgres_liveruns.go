package authority

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/policy"
)

// This file is how other commands see the leases of live runs.

// liveRuns keeps new runs from starting until a change commits.
func (p *postgres) liveRuns(t tx, ids []string) (runs []LiveRun, err error) {
	if t.access >= writing {
		if err := t.exec(excludeStarts); err != nil {
			return nil, err
		}
	}
	run := LiveRun{store: t.store}
	err = t.each(`SELECT run, token FROM leases WHERE installation = ANY($1) AND expires > clock_timestamp()
		ORDER BY installation, run`, []any{ids}, []any{&run.ID, &run.lease}, func() error {
		runs = append(runs, run)
		return nil
	})
	if len(runs) == 0 {
		return nil, err
	}
	local := p.boardIfAny()
	return slices.DeleteFunc(runs, func(run LiveRun) bool { return local.isDead(run.lease) }), err
}

func (p *postgres) sweep(s *Store) error {
	local := p.boardIfAny()
	dead := slices.DeleteFunc(local.names("marks"), func(token string) bool { return !local.isDead(token) })
	const which = " FROM leases WHERE expires <= clock_timestamp() OR token = ANY($1)"
	var found bool
	err := s.transact(context.Background(), reading, func(t tx) error {
		return t.row("SELECT EXISTS (SELECT"+which+")", dead).Scan(&found)
	})
	if errors.Is(err, errNoStore) {
		return nil
	}
	if found {
		err = s.transact(context.Background(), recording, func(t tx) error {
			notes, err := t.column("DELETE"+which+" RETURNING note", dead)
			if err != nil {
				return err
			}
			return t.recordEachLost(notes)
		})
	}
	if err == nil {
		local.remove(dead...)
	}
	return err
}

// Leased is true if the run may be on any host. It then takes a change by itself: see AwaitReloads.
func (r LiveRun) Leased() bool { return r.lease != "" }

// Reloaded is what a leased run made of a change.
type Reloaded struct {
	ID string
	// Report is nil if the run has not answered.
	Report *policy.Report
}

// AwaitReloads waits until each of the leased runs that a change returned has acknowledged
// that change or a later one, or until ctx ends. It leaves out the runs that end first.
func AwaitReloads(ctx context.Context, runs []LiveRun) (all []Reloaded) {
	waiting, reports := map[string]bool{}, map[string]*policy.Report{}
	for _, run := range runs {
		waiting[run.lease], reports[run.lease] = true, nil
	}
	var changed time.Time
	for len(waiting) > 0 && pause(ctx, keepInterval) {
		// After an error it asks again, and in the end the runs have not answered.
		_ = runs[0].store.transact(ctx, reading, func(t tx) (err error) {
			if changed.IsZero() {
				if changed, err = t.now(); err != nil {
					return err
				}
			}
			live, err := t.acknowledged(slices.Collect(maps.Keys(waiting)), changed)
			if err != nil {
				return err
			}
			for token := range waiting {
				if report, alive := live[token]; !alive {
					delete(waiting, token)
					delete(reports, token)
				} else if report != nil {
					delete(waiting, token)
					reports[token] = report
				}
			}
			return nil
		})
	}
	for _, run := range runs {
		if report, alive := reports[run.lease]; alive {
			all = append(all, Reloaded{run.ID, report})
		}
	}
	return all
}

// acknowledged has an entry for each of these leases that has not expired. It is nil unless
// the run has its installation as that is now, or as it was at some time after since.
func (t tx) acknowledged(tokens []string, since time.Time) (map[string]*policy.Report, error) {
	live := map[string]*policy.Report{}
	var token, problems string
	var current bool
	err := t.each(`SELECT token, errors_json, l.stamp = COALESCE(s.stamp, '') OR read_at >= $1
		FROM leases l LEFT JOIN stamps s USING (installation) WHERE token = ANY($2) AND expires > clock_timestamp()`,
		[]any{since, tokens}, []any{&token, &problems, &current}, func() error {
			if live[token] = nil; !current {
				return nil
			}
			report := &policy.Report{}
			err := json.Unmarshal([]byte(problems), &report.Errors)
			report.Valid, live[token] = len(report.Errors) == 0, report
			return err
		})
	return live, err
}
