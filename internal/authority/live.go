package authority

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/flock"
)

// A live run freezes its installation by holding a lock on a file, not by a row:
// a start then writes nothing to disk, and a killed run freezes nothing.
//
//	STORE.d/runs/INSTALLATION/RUN+RANDOM   locked while RUN is alive
//	STORE.d/turns/INSTALLATION             locked by the call that has the state

// LiveRun is a run of an installation on this host.
type LiveRun struct {
	ID   string
	mark string
}

// Alive is true from before the run's control socket exists until after it is gone.
func (r LiveRun) Alive() bool { return flock.Held(r.mark) }

func (s *Store) lockPath(kind, id string) string {
	return s.beside(filepath.Join(kind, strings.ReplaceAll(id, "/", "+")))
}

func lockFile(ctx context.Context, path string, how int) (flock.Lock, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return flock.Lock{}, err
	}
	return flock.OpenContext(ctx, path, os.O_CREATE, how)
}

// markLive is called in the transaction that reads the installation, so a
// change sees either the mark or comes before the read. The mark gets its name
// only once it is locked.
func (s *Store) markLive(id, run string) (release func(), err error) {
	dir, suffix := s.lockPath("runs", id), "+"+rand.Text()
	held, err := lockFile(context.Background(), filepath.Join(dir, suffix), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	mark := filepath.Join(dir, run+suffix)
	if err := os.Rename(held.Name(), mark); err != nil {
		held.Release()
		return nil, err
	}
	return func() { os.Remove(mark); held.Release() }, nil
}

// liveRuns also removes the marks of killed runs.
func (s *Store) liveRuns(id string) (runs []LiveRun) {
	dir := s.lockPath("runs", id)
	marks, _ := os.ReadDir(dir) // there is none before the first run
	for _, mark := range marks {
		name, _, _ := strings.Cut(mark.Name(), "+")
		if run := (LiveRun{name, filepath.Join(dir, mark.Name())}); name == "" {
			continue
		} else if run.Alive() {
			runs = append(runs, run)
		} else {
			os.Remove(run.mark)
		}
	}
	return runs
}

// awaitTurn returns when no other call has the installation's state.
func (s *Store) awaitTurn(ctx context.Context, id string) (flock.Lock, error) {
	return lockFile(ctx, s.lockPath("turns", id), unix.LOCK_EX)
}
