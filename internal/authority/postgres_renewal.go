package authority

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"
)

const (
	// keepInterval is how often a keeper asks the database for changes.
	keepInterval = 100 * time.Millisecond
	// renewals is how many times a lease is renewed within its length.
	renewals = 5
)

// keeper is the one run on a host that talks to the database for all of them: it renews their
// leases, hands them changes, and passes on their acknowledgements. It compares what each
// run has acknowledged with what the database has, so any run can take over at any moment,
// and two keepers at once do no harm.
type keeper struct {
	store *Store
	board board
	token string

	// due is the time of the next renewal, since boot.
	due time.Duration
	// sent has the stamp last handed to each run. It is cleared at each renewal, so what was lost is sent again.
	sent map[string]string
}

// ack says which update a run has in force.
type ack struct {
	Stamp  string
	Read   time.Time
	Errors string
}

// serve returns when ctx ends, or another run is the keeper. Of those that stand at once, the last one stays.
func (k *keeper) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if k.board.stand(k.token) != nil || !pause(ctx, keepInterval/2) || !k.board.stay(k.token) {
		return
	}
	go func() {
		for wait := time.Duration(0); pause(ctx, wait); {
			if wait = keepInterval; k.round(ctx) != nil {
				wait, k.due = 3*keepInterval, 0
			}
		}
	}()
	for pause(ctx, keepInterval) {
		if !k.board.stay(k.token) {
			return
		}
	}
}

// round tells a run that its lease is renewed only once it has been handed every change
// until then. So whatever fails here, no run keeps a grant for longer than a lease.
func (k *keeper) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	began, tokens := sinceBoot(), k.board.names("marks")
	var renewed []string
	var length time.Duration
	if err := k.acknowledge(ctx); err != nil {
		return err
	}
	if began >= k.due {
		var err error
		if renewed, length, err = k.renew(ctx, tokens); err != nil {
			return err
		}
		k.due, k.sent = began+length/renewals, map[string]string{}
	}
	missed, err := k.deliver(ctx, tokens)
	if err != nil {
		return err
	}
	for _, token := range renewed {
		if !slices.Contains(missed, token) {
			_ = setEnd(k.board.path("marks", token), began+length) // the run may have ended
		}
	}
	return nil
}

// renew also ends the leases of killed runs, and grants expired ones again.
func (k *keeper) renew(ctx context.Context, tokens []string) (renewed []string, length time.Duration, err error) {
	var alive, dead []string
	for _, token := range tokens {
		if k.board.isDead(token) {
			dead = append(dead, token)
		} else {
			alive = append(alive, token)
		}
	}
	var seconds float64
	err = k.store.transact(ctx, starting, func(t tx) (err error) {
		if len(dead) > 0 {
			if err := t.exec("UPDATE leases SET expires = '-infinity' WHERE token = ANY($1)", dead); err != nil {
				return err
			}
		}
		renewed, err = t.column("UPDATE leases SET expires = clock_timestamp() + "+leaseLength+
			" WHERE token = ANY($1) AND expires > clock_timestamp() RETURNING token", alive)
		for _, token := range alive {
			// A mark that has not expired, and has no row, is that of a run that is starting or ending.
			if err == nil && !slices.Contains(renewed, token) && k.board.hasExpired(token) {
				var granted []string
				granted, err = k.grantAgain(t, token)
				renewed = append(renewed, granted...)
			}
		}
		if err != nil {
			return err
		}
		return t.row("SELECT extract(epoch FROM " + leaseLength + ")::float8").Scan(&seconds)
	})
	if err == nil {
		k.board.remove(dead...)
		k.board.dropOrphans()
	}
	return renewed, time.Duration(seconds * float64(time.Second)), err
}

// grantAgain returns token if the installation is still as the lease froze it. The turn
// is not given back, as another call may have saved a state meanwhile.
func (k *keeper) grantAgain(t tx, token string) ([]string, error) {
	var was terms
	if data, err := os.ReadFile(k.board.path("marks", token)); err != nil || json.Unmarshal(data, &was) != nil {
		return nil, nil //nolint:nilerr // the run has ended
	}
	return t.column(`INSERT INTO leases (token, installation, run, note, expires, turn, stamp, read_at)
		SELECT $1, id, $2, $3, clock_timestamp() + `+leaseLength+`, false, '', '-infinity'
		FROM installations WHERE id = $4 AND ref = $5 AND network_access = $6
		ON CONFLICT (token) DO UPDATE SET expires = excluded.expires, turn = false, stamp = '', read_at = excluded.read_at
		RETURNING token`, token, was.Run, was.Note, was.Installation, was.Ref, was.NetworkAccess)
}

// deliver hands each run its installation, if it has another. It returns the runs for which that failed.
func (k *keeper) deliver(ctx context.Context, tokens []string) (missed []string, err error) {
	err = k.store.transact(ctx, reading, func(t tx) error {
		behind, next := map[string][]string{}, map[string]update{}
		var token, id string
		var u update
		err := t.each(`SELECT token, installation, COALESCE(s.stamp, ''), now() FROM leases l LEFT JOIN stamps s USING (installation)
			WHERE token = ANY($1) AND l.stamp <> COALESCE(s.stamp, '') AND expires > now()`,
			[]any{tokens}, []any{&token, &id, &u.Stamp, &u.Read}, func() error {
				if stamp, sent := k.sent[token]; !sent || stamp != u.Stamp {
					behind[id], next[id] = append(behind[id], token), u
				}
				return nil
			})
		if err != nil {
			return err
		}
		for id, runs := range behind {
			u := next[id]
			if !k.board.isKeeper(k.token) { // It was suspended, and what it has read may be out of date.
				return errors.New("another run is the keeper")
			}
			if u.fill(t.installation(id)) != nil || k.board.post("updates", u, runs...) != nil {
				missed = append(missed, runs...)
				continue
			}
			for _, token := range runs {
				k.sent[token] = u.Stamp
			}
		}
		return nil
	})
	return missed, err
}

func (k *keeper) acknowledge(ctx context.Context) error {
	var tokens, stamps, problems []string
	var times []time.Time
	for _, token := range k.board.names("acks") {
		var a ack
		if k.board.collect("acks", token, &a) == nil {
			tokens, stamps, times, problems = append(tokens, token), append(stamps, a.Stamp), append(times, a.Read), append(problems, a.Errors)
		}
	}
	if len(tokens) == 0 {
		return nil
	}
	return k.store.transact(ctx, starting, func(t tx) error {
		return t.exec(`UPDATE leases l SET stamp = a.stamp, read_at = a.read_at, errors_json = a.errors_json
			FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::text[]) AS a (token, stamp, read_at, errors_json)
			WHERE l.token = a.token`, tokens, stamps, times, problems)
	})
}
