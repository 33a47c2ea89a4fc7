package authority

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// access is what a transaction may do to the store.
type access int

const (
	// reading sees one snapshot.
	reading access = iota
	// starting reads an installation and freezes it. No change commits meanwhile.
	starting
	// recording writes what grants nothing, such as a call's record, and need not wait for changes.
	recording
	// writing is for changes, of which the database runs one at a time.
	writing
	// creating is writing, which also makes the store if there is none.
	creating
)

// backend is what differs between SQLite and PostgreSQL. All other SQL runs on both.
type backend interface {
	// transact connects t, migrates, and commits if work succeeds. It may run work again.
	transact(t tx, work func(tx) error) error
	// version is 0 for an empty database.
	version(t tx) (int, error)
	// upgrade applies the migrations after version from.
	upgrade(t tx, from int) error
	now(t tx) (time.Time, error)
	putState(t tx, id string, data []byte) error
	state(t tx, id string) ([]byte, error)

	// paths lists this host's files that no run may see, and cache is its folder for packages.
	paths() []string
	cache() string

	newHold(s *Store, id, run string) hold
	liveRuns(t tx, ids []string) ([]LiveRun, error)
	// sweep gives the note of each run that died to tx.recordLost, and forgets the run.
	sweep(s *Store) error
}

// hold is one call's claim on its installation: the freeze, and the turn at its state.
type hold interface {
	// awaitTurn returns when it is worth trying take again.
	awaitTurn(ctx context.Context) error
	// take freezes i, in the transaction that read it. It returns false if the call has to await its turn.
	take(t tx, i Installation, note string) (bool, error)
	// follow is called once the transaction of take has committed. Its channel, which may
	// be nil, says that changed has something new.
	follow() <-chan struct{}
	// changed returns the installation if it may differ from the last one returned, and else nil.
	changed() (*Installation, error)
	// reloaded reports what the run made of that.
	reloaded(policy.Report)
	// save commits write if the call still has its turn.
	save(write func(tx) error) error
	// release ends the hold. Unless forget is set, sweep finds the run dead.
	release(forget bool)
}

var (
	errNoStore = errors.New("it is missing or empty")
	// errOutdated makes a transaction retry as a change, which a migration needs.
	errOutdated = errors.New("the store needs migrating")
)

const storeRemedy = "name another with --store or POSTERN_STORE"

func (s *Store) read(work func(tx) error) error {
	return s.orEmpty(context.Background(), reading, work)
}

// orEmpty is transact, but if there is no store it runs work on an empty one in memory.
func (s *Store) orEmpty(ctx context.Context, a access, work func(tx) error) error {
	err := s.transact(ctx, a, work)
	if errors.Is(err, errNoStore) {
		return tx{ctx: ctx, store: s, access: creating}.run("file::memory:?", work)
	}
	return err
}

// transact runs work in one transaction. It may run it twice, so work must have no effect outside it.
func (s *Store) transact(ctx context.Context, a access, work func(tx) error) error {
	err := s.db.transact(tx{ctx: ctx, db: s.db, store: s, access: a}, work)
	if errors.Is(err, errOutdated) {
		err = s.db.transact(tx{ctx: ctx, db: s.db, store: s, access: writing}, work)
	}
	if _, refused := errors.AsType[Refusal](err); err != nil && !refused {
		return fmt.Errorf("the store %s: %w", s.path, err)
	}
	return err
}

// isFile tells SQLite from PostgreSQL.
func (s *Store) isFile() bool {
	_, is := s.db.(sqlite)
	return is
}

// now is the store's clock, which all hosts share.
func (t tx) now() (time.Time, error) { return t.db.now(t) }

// failedWith reports whether err is a failure of the store that has one's code.
func failedWith(err error, code string) bool {
	problem, ok := errors.AsType[policy.Problem](err)
	return ok && problem.Code == code
}

// worthRetrying is true if the database was away. The work may have been applied, so it must be safe to repeat.
func worthRetrying(err error) bool {
	return failedWith(err, code.StoreUnavailable) || failedWith(err, code.OutcomeUnknown)
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
