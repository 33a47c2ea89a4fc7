package authority

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/flock"
)

// LiveRun is a run of an installation.
type LiveRun struct {
	ID string
	// mark is set on SQLite, and lease and store on PostgreSQL.
	mark, lease string
	store       *Store
}

// Alive is true from before the run's control socket exists until after it is gone. It is not for a leased run.
func (r LiveRun) Alive() bool { return flock.Held(r.mark) }

// liveRuns returns the runs of these installations, on any host. In a change, no other starts before the commit.
func (t tx) liveRuns(ids ...string) ([]LiveRun, error) { return t.db.liveRuns(t, ids) }

// sweep records the calls whose postern died, and forgets their marks and leases.
func (s *Store) sweep() error { return s.db.sweep(s) }

// fileName spells an installation's id as one file's name.
func fileName(id string) string { return strings.ReplaceAll(id, "/", "+") }

func lockFile(ctx context.Context, path string, how int) (flock.Lock, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return flock.Lock{}, err
	}
	return flock.OpenContext(ctx, path, os.O_CREATE, how)
}

// createMark returns a locked file, which gets its name only once it is whole. Until
// then its name begins with "+". A lease's mark has an end.
func createMark(path string, content []byte, end time.Duration) (flock.Lock, error) {
	draft := filepath.Join(filepath.Dir(path), "+"+rand.Text())
	held, err := lockFile(context.Background(), draft, unix.LOCK_EX)
	if err != nil {
		return held, err
	}
	err = os.WriteFile(draft, content, 0o600)
	if err == nil && end > 0 {
		err = setEnd(draft, end)
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		held.Release()
		return flock.Lock{}, errors.Join(err, os.Remove(draft))
	}
	return held, nil
}

func (t tx) recordEachLost(notes []string) error {
	for _, note := range notes {
		if err := t.recordLost(note); err != nil {
			return err
		}
	}
	return nil
}
