//go:build integration

package authority

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/authority/pgtest"
	"github.com/postern/postern/internal/code"
)

func TestManyHostsCreateAndChangeAStoreAtOnce(t *testing.T) {
	db := pgtest.Fresh(t)
	var all sync.WaitGroup
	failures := make([]error, 10)
	for n := range failures {
		store := onNewHost(t, db.URL)
		all.Go(func() { _, failures[n] = store.AddWorkspace("root", fmt.Sprint("w", n/2), []string{admin}, nil, nil) })
	}
	all.Wait()
	for _, err := range failures {
		if refusal, _ := errors.AsType[Refusal](err); err != nil && (refusal == nil || refusal[0].Code != code.NameInUse) {
			t.Error(err)
		}
	}
	got := must(db.SQL("SELECT count(*), max(sequence), count(*) FILTER (WHERE outcome = 'applied') FROM audit"))
	if strings.TrimSpace(got) != "10|10|5" {
		t.Error(got)
	}
}

func TestPostgreSQLKeepsTheAuditAndSortsByBytes(t *testing.T) {
	db := pgtest.Fresh(t)
	fixtureOn(t, onNewHost(t, db.URL))
	if out, err := db.SQL("TRUNCATE audit"); !strings.Contains(fmt.Sprint(out, err), "append-only") {
		t.Error(out, err)
	}
	got := must(db.SQL(`SELECT DISTINCT collation_name FROM information_schema.columns JOIN information_schema.tables
		USING (table_schema, table_name) WHERE table_schema = 'public' AND data_type = 'text' AND table_type = 'BASE TABLE'`))
	if got != "C" && got != "C\n" {
		t.Errorf("%q", got)
	}
}

func TestADatabaseThatIsNotOursIsRefused(t *testing.T) {
	db := pgtest.Fresh(t)
	must(db.SQL("CREATE TABLE schema_version (version INTEGER)"))
	if _, err := onNewHost(t, db.URL).AddWorkspace("root", "acme", []string{admin}, nil, nil); !errors.Is(err, errForeign) {
		t.Error(err)
	}
	_, err := onNewHost(t, strings.Replace(db.URL, pgtest.Password, "wrong", 1)).Workspaces()
	if err == nil || worthRetrying(err) {
		t.Errorf("a wrong password: %v", err)
	}
}

func TestACommitWhoseAnswerIsLost(t *testing.T) {
	t.Parallel()
	near, far, cable := twoHosts(t, eligible, "15s")
	for _, c := range []struct {
		name    string
		instead func(send func())
		code    string
		version int64
	}{
		{"it never arrives", func(func()) {}, code.StoreUnavailable, 1},
		{"it arrives late", func(send func()) { time.Sleep(300 * time.Millisecond); send() }, "", 2},
		{"the server stays away", func(send func()) { send() }, code.OutcomeUnknown, 3},
	} {
		instead := func(send func()) {
			cable.down.Store(c.code == code.OutcomeUnknown)
			c.instead(send)
		}
		cable.atCommit.Store(&instead)
		err := far.set(Change{Additions: source("")})
		if version := must(near.Installation(id)).Version; version != c.version || (err != nil || c.code != "") && !failedWith(err, c.code) {
			t.Errorf("%s: version %d, and %v", c.name, version, err)
		}
	}
	if _, err := far.start(); !failedWith(err, code.StoreUnavailable) {
		t.Error(err)
	}
}

func TestASilentChangeHoldsUpNoCallAndLosesItsLock(t *testing.T) {
	t.Parallel()
	near, far, _ := twoHosts(t, withState, "15s")
	locked, resume, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- far.transact(context.Background(), writing, func(t tx) error {
			err := t.exec("DELETE FROM admins")
			close(locked)
			<-resume
			return err
		})
	}()
	<-locked
	call := must(near.start())
	must(0, call.SaveState([]byte("state")))
	call.Close()
	var holders int
	must(0, near.read(func(t tx) error {
		return t.row(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`).Scan(&holders)
	}))
	if holders != 1 {
		t.Error("the call came only after the change")
	}
	near.refused(near.set(Change{Additions: source("")}))
	if near.Failed() || must(near.Installation(id)).Version != 2 {
		t.Error("the next change was not applied")
	}
	close(resume)
	if err := <-ended; !failedWith(err, code.StoreUnavailable) {
		t.Error(err)
	}
}

func TestNoCallStartsBetweenAChangesCheckAndItsCommit(t *testing.T) {
	near, far, _ := twoHosts(t, eligible, "15s")
	must(0, near.transact(t.Context(), writing, func(change tx) error {
		must(0, change.checkNotFrozen(id))
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		if _, err := far.Start(ctx, Request{Installation: id, Run: "r"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		return nil
	}))
	must(far.start()).Close()
}

func TestThePasswordFileIsNoCredential(t *testing.T) {
	f := newFixture(t)
	file := f.write("pgpass", "*:*:*:*:sesame")
	f.install(eligible+"auth: [A]", Change{Auth: map[string]string{"A": "file:" + file}})
	must(f.start()).Close()
	t.Setenv("PGPASSFILE", file)
	f.refused(errorOf(f.start()), "PATH_NOT_FOUND /auth/A")
}

func TestAChangeGivesUpOnAServerThatDoesNotAnswer(t *testing.T) {
	address := pgtest.Fresh(t).URL
	f := fixtureOn(t, onNewHost(t, address))
	hasty := onNewHost(t, address)
	p := hasty.db.(*postgres)
	p.patience = time.Second
	p.connect = sync.OnceValues(p.open)
	err := hasty.change(&act{}, func(t tx) error {
		return errors.Join(t.exec("DELETE FROM admins"), t.exec("SELECT pg_sleep(20)"))
	})
	if !failedWith(err, "STORE_UNAVAILABLE") {
		t.Error(err)
	}
	if w := must(f.Workspaces())[0]; len(w.Admins) == 0 {
		t.Error("the change was applied")
	}
}

func TestAWrongDatabaseIsReportedInOneLine(t *testing.T) {
	db := pgtest.Fresh(t)
	_, err := onNewHost(t, strings.Replace(db.URL, "/"+db.Name, "/misspelt", 1)).Workspaces()
	if text := fmt.Sprint(err); !strings.Contains(text, `"misspelt" does not exist`) || strings.Contains(text, "\n") {
		t.Error(text)
	}
}
