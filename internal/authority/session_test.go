package authority

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

const withState = eligible + "state: {path: /state/s, maxSize: 64MiB}\n"

// reloads checks a reload's errors. Unless it wants code.StoreUnavailable, it tries again as a
// run does, since a busy machine can make a reload give up.
func (f fixture) reloads(c *Session, want ...string) *policy.Policy {
	f.Helper()
	admitted, report := c.Reload()
	for range 15 {
		if report.Valid || report.Errors[0].Code != code.StoreUnavailable || slices.Contains(want, code.StoreUnavailable) {
			break
		}
		admitted, report = c.Reload()
	}
	f.refused(Refusal(report.Errors).orNil(), want...)
	return admitted
}

func TestEveryWaitOfACallCanBeCancelled(t *testing.T) {
	for name, block := range map[string]func(fixture, *Request) (unblock func()){
		"input": func(_ fixture, r *Request) func() {
			silent, writer := io.Pipe()
			r.Stdin = silent
			return func() { writer.Close() }
		},
		"turn": func(f fixture, r *Request) func() {
			defer func() { r.Stdin = strings.NewReader("{}") }()
			return must(f.Start(f.Context(), *r)).Close
		},
		"lock": func(f fixture, _ *Request) func() { return must(flock.Open(f.path, 0, unix.LOCK_EX)).Release },
		"lock, to audit a refusal": func(f fixture, r *Request) func() {
			r.Installation = "acme/absent"
			return must(flock.Open(f.path, 0, unix.LOCK_SH)).Release
		},
		"SQLite's lock": func(f fixture, _ *Request) func() {
			db := must(sql.Open("sqlite3", "file:"+url.PathEscape(f.path)+"?_txlock=exclusive"))
			begun := must(db.Begin())
			return func() { must(0, errors.Join(begun.Rollback(), db.Close())) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFileFixture(t)
			f.install(withState+"input: {type: object}", Change{})
			request := Request{Installation: id, Run: "r", Stdin: strings.NewReader("{}")}
			unblock := block(f, &request)
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			if _, err := f.Start(ctx, request); !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			unblock()
			// These would wait for ever, or be refused, if it still held anything.
			must(f.Start(t.Context(), Request{Installation: id, Run: "r", Stdin: strings.NewReader("{}")})).Close()
			must(f.Remove(id, Change{Actor: admin}))
		})
	}
}

func TestAReloadNeedsNoLockUntilTheStoreChanges(t *testing.T) {
	f := newFileFixture(t)
	f.install(eligible, Change{})
	live := must(f.start())
	defer live.Close()
	held := must(flock.Open(f.path, 0, unix.LOCK_EX))
	if f.reloads(live) != live.Policy {
		t.Error("an unchanged store was read again")
	}
	held.Release()

	// Two commits within one tick of the kernel's clock leave the same time.
	before := must(os.Stat(f.path)).ModTime()
	must(0, f.set(Change{Additions: source("network: {grants: a.db.example}")}))
	must(0, os.Chtimes(f.path, before, before))
	held = must(flock.Open(f.path, 0, unix.LOCK_EX))
	f.reloads(live, code.StoreUnavailable)
	held.Release()
	if !allows(f.reloads(live), "a.db.example", "203.0.113.1") {
		t.Error("the change was missed")
	}
}

func TestAReloadTellsAFailureFromARefusal(t *testing.T) {
	f := newFileFixture(t)
	f.install(eligible, Change{})
	live := must(f.start())
	defer live.Close()
	whole := must(os.ReadFile(f.path))
	must(0, os.Remove(f.path))
	f.reloads(live, code.StoreUnavailable)
	for _, damaged := range [][]byte{{}, []byte("no database"), whole[:5000]} {
		must(0, os.WriteFile(f.path, damaged, 0o600))
		f.reloads(live, code.StoreUnavailable)
	}
	must(0, os.WriteFile(f.path, whole, 0o600))
	f.reloads(live)
	must(0, f.sql("DELETE FROM installations"))
	f.reloads(live, "NOT_FOUND")
	must(0, f.sql("PRAGMA user_version = 99"))
	f.reloads(live, "INVALID_VALUE")
}

func TestAReloadSeesChangesInAWriteAheadLog(t *testing.T) {
	f := newFileFixture(t)
	f.install(eligible, Change{})
	// While another connection is open, no commit is copied into the store's own file.
	db := must(sql.Open("sqlite3", f.path))
	defer db.Close()
	must(db.Exec("PRAGMA journal_mode = wal; SELECT * FROM audit"))
	live := must(f.start())
	defer live.Close()
	must(0, f.set(Change{Additions: source("network: {grants: a.db.example}")}))
	if !allows(f.reloads(live), "a.db.example", "203.0.113.1") {
		t.Error("the change was missed")
	}
}

func TestReloadsAndSavesAtOnce(t *testing.T) {
	f := newFixture(t)
	f.install(withState, Change{})
	live := must(f.start())
	defer live.Close()
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 5 {
				must(0, live.SaveState([]byte("state")))
				f.reloads(live)
			}
		})
	}
	all.Wait()
}

func TestStatesOfEverySizeComeBack(t *testing.T) {
	f := newFixture(t)
	f.install(withState, Change{})
	var saved []byte
	for _, next := range [][]byte{{}, []byte("12"), bytes.Repeat([]byte("odd"), 1<<20), {}, nil} {
		session := must(f.start())
		if !bytes.Equal(session.StateData, saved) || (session.StateData == nil) != (saved == nil) {
			t.Errorf("saved %d bytes, got %d", len(saved), len(session.StateData))
		}
		saved = next
		must(0, session.SaveState(saved))
		session.Close()
	}
}

func TestReadersDoNotStarveAChange(t *testing.T) {
	f := newFileFixture(t)
	reader := must(flock.Open(f.path, 0, unix.LOCK_SH))
	changed := make(chan error)
	go func() { changed <- errorOf(f.AddWorkspace("root", "new", []string{admin}, nil, nil)) }()
	// Readers pass until the change has begun to wait, and then no more do.
	var err error
	for deadline := time.Now().Add(10 * time.Second); err == nil && time.Now().Before(deadline); {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		err = f.transact(ctx, reading, func(tx) error { return nil })
		cancel()
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("readers still pass the waiting change: %v", err)
	}
	reader.Release()
	must(0, <-changed)
}
