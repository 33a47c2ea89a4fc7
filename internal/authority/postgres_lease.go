package authority

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

// On PostgreSQL a live run freezes its installation, and has the turn at its state, by a
// lease: a row that expires unless the run's host renews it. The run itself holds no
// connection. It exchanges files with its host's keeper.

// leaseLength is in SQL, as the server's setting postern.lease replaces it.
const leaseLength = "COALESCE(NULLIF(current_setting('postern.lease', true), ''), '15s')::interval"

const (
	// followInterval is how often a run looks for an update, and whether its host has a keeper.
	followInterval = 200 * time.Millisecond
	// turnInterval is how often the first call in a host's queue asks for the turn.
	turnInterval = 50 * time.Millisecond
	// releaseTimeout bounds the end of a run while the database is away.
	releaseTimeout = 2 * time.Second
)

// terms are what a lease is for. An expired one is granted again only on the same terms.
type terms struct{ Installation, Run, Ref, NetworkAccess, Note string }

// lease is the hold of one call.
type lease struct {
	db    *postgres
	store *Store
	token string
	terms terms

	board board
	// queue is held by the one call on this host that asks the database for the turn.
	queue flock.Lock
	mark  flock.Lock
	stop  context.CancelFunc
	// keeping is set while this run is, or stands to be, its host's keeper.
	keeping atomic.Bool

	// received is the latest update, until its outcome has been reported.
	received atomic.Pointer[update]
	// unreadable is set from an update that could not be read until the next.
	unreadable error
}

func (p *postgres) newHold(s *Store, id, run string) hold {
	return &lease{db: p, store: s, token: rand.Text(), terms: terms{Installation: id, Run: run}, stop: func() {}}
}

func (l *lease) awaitTurn(ctx context.Context) (err error) {
	if l.queue.File == nil {
		l.queue, err = lockFile(ctx, l.board.path("turns", fileName(l.terms.Installation)), unix.LOCK_EX)
	}
	if err == nil && !pause(ctx, turnInterval) {
		return ctx.Err()
	}
	return err
}

func (l *lease) take(t tx, i Installation, note string) (taken bool, err error) {
	if l.board, err = l.db.board(); err != nil {
		return false, err
	}
	turn := i.pkg.State != nil
	if turn {
		if free, err := l.freeTurn(t); !free {
			return false, err
		}
	}
	l.terms.Ref, l.terms.NetworkAccess, l.terms.Note = i.Ref, i.NetworkAccess, note
	asked := sinceBoot()
	var seconds float64
	err = t.row(`INSERT INTO leases (token, installation, run, note, expires, turn, stamp, read_at)
		SELECT $1, installation, $2, $3, clock_timestamp() + `+leaseLength+`, $4, stamp, clock_timestamp()
		FROM stamps WHERE installation = $5 ON CONFLICT DO NOTHING RETURNING extract(epoch FROM `+leaseLength+`)::float8`,
		l.token, l.terms.Run, note, turn, i.ID).Scan(&seconds)
	if errors.Is(err, sql.ErrNoRows) { // Another call was quicker to the turn.
		return false, nil
	} else if err != nil {
		return false, err
	}
	l.mark.Release()                    // of a transaction that was run again
	content, _ := json.Marshal(l.terms) //nolint:errchkjson // it is plain data
	l.mark, err = createMark(l.board.path("marks", l.token), content, asked+time.Duration(seconds*float64(time.Second)))
	return err == nil, err
}

// freeTurn takes the turn from a holder that is dead, and reports whether nobody has it.
func (l *lease) freeTurn(t tx) (bool, error) {
	holders, err := t.column("SELECT token FROM leases WHERE installation = $1 AND turn", l.terms.Installation)
	if err != nil || len(holders) == 0 {
		return err == nil, err
	}
	freed, err := t.column("UPDATE leases SET turn = false WHERE token = $1 AND (expires <= clock_timestamp() OR $2) RETURNING token",
		holders[0], l.board.isDead(holders[0]))
	return err == nil && len(freed) > 0, err
}

// follow does all of a run's polling on one timer, as waking is what an idle run costs.
func (l *lease) follow() <-chan struct{} {
	l.queue.Release()
	l.queue = flock.Lock{}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = func() {
		stop()
		l.board.resign(l.token)
	}
	news := make(chan struct{}, 1)
	go func() {
		for wasExpired := false; pause(ctx, followInterval); {
			expired := l.expired()
			if expired != wasExpired || l.board.has("updates", l.token) {
				select {
				case news <- struct{}{}:
				default:
				}
			}
			wasExpired = expired
			if l.board.hasNoKeeper() && l.keeping.CompareAndSwap(false, true) {
				go func() {
					defer l.keeping.Store(false)
					(&keeper{store: l.store, board: l.board, token: l.token}).serve(ctx)
				}()
			}
		}
	}()
	return news
}

func (l *lease) expired() bool { return l.board.hasExpired(l.token) }

func (l *lease) lost(consequence string) Refusal {
	return refuse(code.LeaseLost, "", "the run's lease in the store %s could not be renewed in time, so %s", l.db.name, consequence)
}

// changed looks at the lease before the update, as the keeper writes them in the opposite order.
func (l *lease) changed() (*Installation, error) {
	if l.expired() {
		return nil, suspension{l.lost("its network was cut")}
	}
	var next update
	err := l.board.collect("updates", l.token, &next)
	if errors.Is(err, os.ErrNotExist) {
		return nil, l.unreadable
	} else if err != nil {
		// The keeper sends it again, as it is not acknowledged.
		l.unreadable = suspension{refuse(code.HostUnsupported, "", "cannot read the installation's change: %v", err)}
		return nil, l.unreadable
	}
	l.received.Store(&next)
	l.unreadable = nil
	return next.installation()
}

func (l *lease) reloaded(report policy.Report) {
	if u := l.received.Swap(nil); u != nil {
		problems, _ := json.Marshal(append([]policy.Problem{}, report.Errors...)) //nolint:errchkjson // it is plain data
		// If this fails, the keeper sends the update again.
		_ = l.board.post("acks", ack{u.Stamp, u.Read, string(problems)}, l.token)
	}
}

// save tries for as long as the lease lasts, so that a restart of the database loses no state.
func (l *lease) save(write func(tx) error) error {
	var unknown error
	for {
		err := l.store.transact(context.Background(), recording, func(t tx) error {
			// The first check is for an installation that has been removed meanwhile.
			if err := l.checkTurn(t, ""); err != nil {
				return err
			}
			if err := write(t); err != nil {
				return err
			}
			// With these locks, neither a change nor the next call comes between the check and the commit.
			if err := t.exec(joinStarts); err != nil {
				return err
			}
			return l.checkTurn(t, " FOR UPDATE")
		})
		if failedWith(err, code.OutcomeUnknown) {
			unknown = err
		}
		switch {
		case worthRetrying(err) && !l.expired():
			time.Sleep(followInterval)
		case err != nil && unknown != nil:
			return unknown
		case worthRetrying(err):
			return fmt.Errorf("%w: %w", l.turnLost(), err)
		default:
			return err
		}
	}
}

func (l *lease) checkTurn(t tx, locking string) error {
	held, err := t.column("SELECT token FROM leases WHERE token = $1 AND turn AND expires > clock_timestamp()"+locking, l.token)
	if err == nil && len(held) == 0 {
		return l.turnLost()
	}
	return err
}

func (l *lease) turnLost() policy.Problem {
	return l.lost("its state was not saved: another call may have had the turn")[0]
}

// release leaves the mark, unlocked, if the row stays. This host then knows that the lease is dead.
func (l *lease) release(forget bool) {
	l.stop()
	l.queue.Release()
	if l.mark.File == nil {
		return
	}
	defer l.mark.Release()
	if !forget {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	if l.store.transact(ctx, starting, func(t tx) error { return t.exec("DELETE FROM leases WHERE token = $1", l.token) }) == nil {
		l.board.remove(l.token)
	}
}
