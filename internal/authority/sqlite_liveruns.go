package authority

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/policy"
)

// On SQLite a live run freezes its installation by holding a lock on a file, not by
// a row: a start then commits nothing, and a killed run freezes nothing.
//
//	STORE.d/runs/INSTALLATION/RUN+RANDOM   the call's note, locked while RUN is alive
//	STORE.d/turns/INSTALLATION             locked by the call that has the state

// fileHold is the hold of one call.
type fileHold struct {
	db      sqlite
	store   *Store
	id, run string

	turn, mark flock.Lock
	markPath   string
	// stamp is the store's when the installation was last read.
	stamp stamp
}

func (f sqlite) newHold(s *Store, id, run string) hold {
	return &fileHold{db: f, store: s, id: id, run: run}
}

func (f sqlite) lockPath(kind, id string) string { return filepath.Join(f.cache(), kind, fileName(id)) }

func (h *fileHold) awaitTurn(ctx context.Context) (err error) {
	h.turn, err = lockFile(ctx, h.db.lockPath("turns", h.id), unix.LOCK_EX)
	return err
}

// take runs under the store's lock, so a change either sees the mark or comes before the read.
func (h *fileHold) take(t tx, i Installation, note string) (taken bool, err error) {
	if i.pkg.State != nil && h.turn.File == nil {
		return false, nil
	}
	if h.stamp, err = stampOf(t.file); err != nil {
		return false, err
	}
	h.markPath = filepath.Join(h.db.lockPath("runs", h.id), h.run+"+"+rand.Text())
	h.mark, err = createMark(h.markPath, []byte(note), 0)
	return err == nil, err
}

// The command that saves a change tells each run itself, and gets its answer.
func (h *fileHold) follow() <-chan struct{} { return nil }
func (h *fileHold) reloaded(policy.Report)  {}

func (h *fileHold) changed() (*Installation, error) {
	if h.db.unchangedSince(h.stamp) {
		return nil, nil
	}
	var i Installation
	var found stamp
	err := h.store.transact(context.Background(), reading, func(t tx) (err error) {
		if found, err = stampOf(t.file); err == nil {
			i, err = t.installation(h.id)
		}
		return err
	})
	if _, refused := errors.AsType[Refusal](err); err == nil || refused {
		h.stamp = found
	}
	return &i, err
}

func (h *fileHold) save(write func(tx) error) error {
	return h.store.transact(context.Background(), recording, write)
}

func (h *fileHold) release(forget bool) {
	if forget && h.mark.File != nil {
		os.Remove(h.markPath)
	}
	h.mark.Release()
	h.turn.Release()
}

// marks returns the runs that have a mark in dir, alive or not.
func marks(dir string) (runs []LiveRun) {
	files, _ := os.ReadDir(dir) // there is none before the first run
	for _, file := range files {
		if name, _, _ := strings.Cut(file.Name(), "+"); name != "" {
			runs = append(runs, LiveRun{ID: name, mark: filepath.Join(dir, file.Name())})
		}
	}
	return runs
}

func (f sqlite) liveRuns(_ tx, ids []string) (live []LiveRun, _ error) {
	for _, id := range ids {
		for _, run := range marks(f.lockPath("runs", id)) {
			if run.Alive() {
				live = append(live, run)
			}
		}
	}
	return live, nil
}

func (f sqlite) sweep(s *Store) error {
	var dead, notes []string
	installations, _ := os.ReadDir(f.lockPath("runs", "")) // there is none before the first run
	for _, dir := range installations {
		for _, run := range marks(f.lockPath("runs", dir.Name())) {
			if run.Alive() {
				continue
			}
			// A run that ends removes its mark before it unlocks it.
			if note, err := os.ReadFile(run.mark); err == nil {
				dead, notes = append(dead, run.mark), append(notes, string(note))
			}
		}
	}
	if len(dead) == 0 {
		return nil
	}
	err := s.transact(context.Background(), recording, func(t tx) error { return t.recordEachLost(notes) })
	if errors.Is(err, errNoStore) {
		return nil
	} else if err != nil {
		return err
	}
	for _, mark := range dead {
		os.Remove(mark)
	}
	return nil
}
