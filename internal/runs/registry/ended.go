package registry

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// keptRuns is how many ended runs keep their record.
const keptRuns = 100

func (r *Registry) ended() string { return filepath.Join(r.Dir, "ended") }

// SaveRecord keeps record for after the run, and forgets the oldest ones.
func (e *Entry) SaveRecord(record []byte) error {
	ended, draft := e.registry.ended(), filepath.Join(e.Dir, "record")
	if err := os.WriteFile(draft, record, 0o600); err != nil {
		return err
	}
	// The time is in the name, so that listing the folder is enough to order it.
	if err := os.Rename(draft, filepath.Join(ended, fmt.Sprintf("%020d-%s", time.Now().UnixNano(), e.id))); err != nil {
		return err
	}
	all := slices.Sorted(slices.Values(names(ended)))
	for _, name := range all[:max(0, len(all)-keptRuns)] {
		os.Remove(filepath.Join(ended, name))
	}
	return nil
}

// Forget removes the kept records of one id. A record that stays does no harm.
func (r *Registry) Forget(id string) {
	for _, name := range names(r.ended()) {
		if _, owner, _ := strings.Cut(name, "-"); owner == id {
			os.Remove(filepath.Join(r.ended(), name))
		}
	}
}

// Ended returns the kept records, oldest first: all of them, or those of one id.
func (r *Registry) Ended(id string) [][]byte {
	var records [][]byte
	for _, name := range slices.Sorted(slices.Values(names(r.ended()))) {
		if _, owner, _ := strings.Cut(name, "-"); id != "" && owner != id {
			continue
		}
		// One that is missing was the oldest, and has just been forgotten.
		if record, err := os.ReadFile(filepath.Join(r.ended(), name)); err == nil {
			records = append(records, record)
		}
	}
	return records
}
