package authority

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	random "math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// This file runs a transaction on PostgreSQL.

// Two advisory locks order the transactions of all hosts. A change holds the first
// throughout. It holds the second only from when it looks for live runs, or else just
// for its commit. Starts share that one, so a change either sees a start's lease or
// commits before the start reads. The first key spells "post".
const (
	lockChanges   = "SELECT pg_advisory_xact_lock(1886352244, 1);"
	excludeStarts = "SELECT pg_advisory_xact_lock(1886352244, 2);"
	joinStarts    = "SELECT pg_advisory_xact_lock_shared(1886352244, 2);"
)

// beginWrite has the server end the session of a host that falls silent, which frees its locks.
// The keepalives find those of its sessions that are still waiting for one.
const beginWrite = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';
	SET LOCAL tcp_user_timeout = '5s'; SET LOCAL tcp_keepalives_idle = 1; SET LOCAL tcp_keepalives_interval = 1;
	SET LOCAL lock_timeout = '60s';`

const (
	// busyTimeout bounds the retries on a server that has no connection to spare.
	busyTimeout = 30 * time.Second
	// startTimeout bounds a start's transaction on a server that has stopped answering.
	startTimeout = 20 * time.Second
	// settleTimeout bounds the search for the outcome of a commit whose answer was lost.
	settleTimeout = 10 * time.Second
)

// postgres is the backend for many hosts.
type postgres struct {
	location
	connect func() (*pool, error)
	// exists is set once the store's tables have been seen.
	exists atomic.Bool
}

// errDisconnected marks the failure of a transaction that is known not to have committed.
var errDisconnected = errors.New("the connection was lost")

func (p *postgres) transact(t tx, work func(tx) error) error {
	connections, err := p.connect()
	if err != nil {
		return err
	}
	asked := t.ctx
	if t.access == starting {
		var cancel context.CancelFunc
		t.ctx, cancel = context.WithTimeout(t.ctx, startTimeout)
		defer cancel()
	}
	giveUp := time.Now().Add(busyTimeout)
	for wait := 20 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		err = p.attempt(connections, t, work)
		// These are too many connections, a deadlock, and a conflict with recovery.
		if !hasState(err, "53300", "40P01", "40001") || time.Now().After(giveUp) || !pause(t.ctx, random.N(wait)) {
			break
		}
	}
	if err != nil && asked.Err() != nil && !failedWith(err, code.OutcomeUnknown) {
		return fmt.Errorf("%w: %w", asked.Err(), p.explain(err))
	}
	return p.explain(err)
}

func (p *postgres) attempt(connections *pool, t tx, work func(tx) error) error {
	// A row in commits shows that this transaction committed, if the answer is lost.
	var receipt string
	if t.access >= recording {
		receipt = rand.Text()
	}
	sent := false
	err := connections.with(t.ctx, func(conn *sql.Conn) error {
		t.conn = conn
		if err := p.prepare(t, receipt, work); err != nil {
			return err
		}
		sent = true
		return t.exec("COMMIT")
	})
	if sent && receipt != "" && errors.Is(err, errDisconnected) {
		return p.settle(connections, receipt, err)
	}
	return err
}

// prepare does all but commit.
func (p *postgres) prepare(t tx, receipt string, work func(tx) error) error {
	begin, finish := beginWrite, ""
	switch t.access {
	case reading:
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	case starting:
		begin += joinStarts
	case writing, creating:
		begin, finish = begin+lockChanges, excludeStarts
	}
	if err := t.exec(begin); err != nil {
		return err
	}
	if err := t.migrate(); err != nil {
		return err
	}
	if err := work(t); err != nil || receipt == "" {
		return err
	}
	return t.exec(`INSERT INTO commits (receipt) VALUES ('` + receipt + `'); DELETE FROM commits WHERE receipt IN
		(SELECT receipt FROM commits WHERE at < now() - interval '1 hour' ORDER BY at LIMIT 10 FOR UPDATE SKIP LOCKED);` + finish)
}

// settle returns nil if the transaction with that receipt committed, and lost if it did not.
// Inserting the receipt again waits for that transaction to end, which a SELECT would not.
func (p *postgres) settle(connections *pool, receipt string, lost error) error {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	for {
		err := connections.with(ctx, func(conn *sql.Conn) error {
			_, err := conn.ExecContext(ctx, beginWrite+"INSERT INTO commits (receipt) VALUES ('"+receipt+"'); ROLLBACK")
			return err
		})
		switch {
		case hasState(err, "23505"): // a duplicate
			return nil
		case err == nil:
			return lost
		case !pause(ctx, 200*time.Millisecond):
			return policy.Problem{
				Code: code.OutcomeUnknown, Hint: "once it is back, look in `postern audit` before you try again",
				Message: fmt.Sprintf("the store %s went away during the commit, so it is unknown whether that was applied", p.name),
			}
		}
	}
}

// hasState reports whether err is the server's, with an SQLSTATE that begins with one of these.
func hasState(err error, prefixes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(failure.Code, prefix) })
}

// explain gives STORE_UNAVAILABLE to the failures that may pass by themselves.
func (p *postgres) explain(err error) error {
	_, unreached := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case hasState(err, "22021"):
		return refuse(code.InvalidValue, "", "a name or value is not UTF-8, or has a NUL byte in it, which the store cannot hold")
	case hasState(err, "28", "3D", "42"): // a wrong password, database or privilege
		if cause, ok := errors.AsType[*pgconn.PgError](err); ok && unreached {
			return cause // err has a line for each attempt, with and without TLS
		}
		return err
	case unreached, errors.Is(err, errDisconnected), errors.Is(err, context.DeadlineExceeded),
		hasState(err, "08", "40", "53", "57", "55P03", "25006"): // also a lock timeout, and a standby
		return policy.Problem{
			Code: code.StoreUnavailable, Hint: "nothing was changed: try again",
			Message: fmt.Sprintf("the store %s is unavailable: %s", p.name, strings.Join(strings.Fields(err.Error()), " ")),
		}
	}
	return err
}

func (p *postgres) version(t tx) (version int, err error) {
	if !p.exists.Load() {
		tables, err := t.column(`SELECT relname FROM pg_class
			WHERE relkind = 'r' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())`)
		if err != nil || len(tables) == 0 {
			return 0, err
		}
		if !slices.Contains(tables, "schema_version") || !slices.Contains(tables, "installations") {
			return 0, errForeign
		}
		p.exists.Store(true)
	}
	err = t.row("SELECT version FROM schema_version").Scan(&version)
	return version, err
}

// upgrade makes text sort by its bytes, as in SQLite, whatever the database's collation.
func (p *postgres) upgrade(t tx, from int) error {
	text := regexp.MustCompile(`\bTEXT\b`)
	return t.applyMigrations(from, "postgres", func(script string) string { return text.ReplaceAllString(script, `TEXT COLLATE "C"`) })
}

func (p *postgres) now(t tx) (now time.Time, err error) {
	err = t.row("SELECT clock_timestamp()").Scan(&now)
	return now, err
}

func (p *postgres) putState(t tx, id string, data []byte) error {
	if data == nil {
		data = []byte{} // nil would be NULL
	}
	return t.exec(`INSERT INTO states (installation, content) VALUES ($1, $2)
		ON CONFLICT (installation) DO UPDATE SET content = excluded.content`, id, data)
}

func (p *postgres) state(t tx, id string) (state []byte, err error) {
	err = t.row("SELECT content FROM states WHERE installation = $1", id).Scan(&state)
	if err == nil && state == nil {
		state = []byte{}
	}
	return state, err
}
