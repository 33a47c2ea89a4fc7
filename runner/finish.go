package runner

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sys/timeline"
	"github.com/postern/postern/policy"
)

// teardownWait is how long a run that was told to end waits for the kernel.
const teardownWait = 5 * time.Second

// keepWait takes its place in a run that has changes to write to the disk.
const keepWait = 2 * time.Minute

// finish saves the state, undoes the steps and completes the result. The first
// two can block for good, on a process that the kernel cannot kill or on a
// locked store, so they have a goroutine that can be left behind.
func (s *supervisor) finish() Result {
	timeline.Mark("take the sandbox apart")
	result, done := s.result, make(chan struct{})
	result.Errors, result.Warnings = slices.Clone(result.Errors), slices.Clone(result.Warnings)
	go func() {
		defer close(done)
		s.saveState()
		s.examineFiles()
		s.undoSteps()
	}()
	wait := teardownWait
	if s.KeepChanges != "" {
		wait = keepWait
	}
	if s.await(done, wait) {
		result = s.result
	} else {
		result.Warnings = append(result.Warnings, s.unfinishedTeardown())
		s.abandonChanges(&result)
	}
	timeline.Mark("keep the result")
	s.completeResult(&result)
	return s.publish(result)
}

// examineFiles adds to the result what the command did with files.
func (r *run) examineFiles() {
	if !r.commandSent.Load() || r.result.Status == Refused {
		return
	}
	r.reportChanges()
	r.reportSyscalls()
	r.reportDiscarded()
	if r.TraceFiles && r.result.Files != nil {
		r.result.Files.Granted = grantedFiles(r.Policy)
	}
}

// grantedFiles lets `postern suggest` keep the paths that a run had from flags.
func grantedFiles(p *policy.Policy) json.RawMessage {
	var fields struct {
		Filesystem json.RawMessage `json:"filesystem,omitempty"`
		With       []string        `json:"with,omitempty"`
	}
	// An admitted policy always has a JSON form.
	whole, _ := (&policy.Policy{Filesystem: p.Filesystem, With: p.With}).MarshalJSON()
	_ = json.Unmarshal(whole, &fields)
	granted, _ := json.Marshal(fields)
	return granted
}

func (r *run) undoSteps() {
	r.live.closeControl()
	for _, undo := range slices.Backward(r.cleanup) {
		undo()
	}
	r.background.Wait()
}

func (r *run) unfinishedTeardown() policy.Problem {
	switch {
	case r.savingState.Load():
		return policy.Problem{
			Code: code.StateNotSaved, Message: "the run was ended while it waited to save " + r.State.Path + ", so the earlier state may stay",
		}
	case r.container != nil && r.container.Dying():
		return policy.Problem{
			Code: code.Cleanup,
			Message: "the kernel cannot kill some of the run's processes, as they are in an uninterruptible wait; " +
				"they run no further, and end when that wait does",
			Hint: "look for a hung mount or device: ps shows them in state D",
		}
	}
	return policy.Problem{
		Code: code.Cleanup, Message: "postern stopped waiting for its own clean-up, which is blocked in the kernel", Hint: "look for a hung mount",
	}
}

// abandon gives the result of a start whose step is still blocked. It touches
// nothing that the steps write; they are undone if that step ever returns.
func (r *run) abandon(blocked <-chan struct{}, why error) Result {
	go func() {
		<-blocked
		r.undoSteps()
		if entry := r.live.entry.Swap(nil); entry != nil {
			_ = entry.Release() // the next run tries again
		}
	}()
	r.live.closeControl()
	result := Refusal(r.id, problemsOf(why)...)
	result.DurationMs = time.Since(r.began).Milliseconds()
	return r.publish(result)
}

// publish records the result, gives up the run's name, and sends the last event.
func (r *run) publish(result Result) Result {
	defer timeline.Mark("exit")
	result = result.describedBy(r.describe())
	if entry := r.live.entry.Swap(nil); entry != nil {
		if err := r.saveRecord(entry, result); err != nil {
			result.warn(code.Cleanup, "", "postern ps --all will not show this run: %v", err)
		}
		if err := entry.Release(); err != nil {
			result.warn(code.Cleanup, "the next run tries again", "could not tidy up after the run: %v", err)
		}
	}
	r.events.end(result)
	return result
}

// saveRecord keeps the result for `postern ps --all` and `postern inspect`.
func (r *run) saveRecord(entry *registry.Entry, result Result) (err error) {
	record := r.describe()
	record.Status = string(result.Status)
	if record.Result, err = json.Marshal(result.WithoutOutput()); err != nil {
		return err
	}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return entry.SaveRecord(data)
}
