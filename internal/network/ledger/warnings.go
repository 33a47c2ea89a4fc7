package ledger

import (
	"slices"
	"sync"

	"github.com/postern/postern/policy"
)

// maxWarnings bounds the warnings with one code.
const maxWarnings = 8

// Warnings collects what goes wrong on the host's side of a run's network. It is
// safe for concurrent use, and the zero value is empty.
type Warnings struct {
	mu   sync.Mutex
	list []policy.Problem
}

// Add keeps problem, unless it is a repeat or its code has too many already.
func (w *Warnings) Add(problem policy.Problem) {
	w.mu.Lock()
	defer w.mu.Unlock()
	alike := 0
	for _, earlier := range w.list {
		if earlier.Code == problem.Code {
			alike++
		}
	}
	if alike < maxWarnings && !slices.Contains(w.list, problem) {
		w.list = append(w.list, problem)
	}
}

// List returns the warnings so far.
func (w *Warnings) List() []policy.Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.list)
}
