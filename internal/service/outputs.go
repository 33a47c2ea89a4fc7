package service

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// exitFailure is the exit code of a call that postern refused or failed.
const exitFailure = 125

// outputs is a call's result file and event file.
type outputs struct {
	service *Service
	call    Call

	// These are set by open, which can still be blocked when the run ends.
	opening        sync.Once
	admitted       atomic.Pointer[Admission]
	result, events atomic.Pointer[os.File]

	// If the event file's reader stalls, writeEvent can outlast the run.
	mu         sync.Mutex
	wroteEnded bool
	eventErr   error
}

// open opens the files, before there is a command that could move them. Only
// its first call does anything.
func (o *outputs) open(admitted Admission) (problems []policy.Problem) {
	o.opening.Do(func() {
		o.admitted.Store(&admitted)
		inUse := o.service.inputFiles(o.call)
		open := func(flag, name string) *os.File {
			if name == "" {
				return nil
			}
			if slices.ContainsFunc(inUse, func(other string) bool { return o.service.sameFile(name, other) }) {
				problems = append(problems, policy.Problem{
					Place: policy.Place{Flag: flag}, Code: code.InvalidValue,
					Message: name + " is named twice, and writing it would lose what is in it",
				})
				return nil
			}
			inUse = append(inUse, name)
			file, err := o.service.createOutput(name, o.service.writableView(admitted.Policy))
			if err != nil {
				problem := ProblemOf(err)
				problem.Flag = flag
				problems = append(problems, problem)
			}
			return file
		}
		o.result.Store(open("--result", o.call.ResultFile))
		o.events.Store(open("--events", o.call.EventsFile))
	})
	return problems
}

// openLate is for a call that ended before it opened the files. If it was
// cancelled, one of them may be what it was waiting for, so the wait is short.
func (o *outputs) openLate(cancelled bool) []policy.Problem {
	opened := make(chan []policy.Problem, 1)
	go func() { opened <- o.open(Admission{Policy: o.service.rereadPolicy(o.call.Policy)}) }()
	var giveUp <-chan time.Time
	if cancelled {
		giveUp = time.After(500 * time.Millisecond)
	}
	select {
	case problems := <-opened:
		return problems
	case <-giveUp:
		return nil
	}
}

// rereadPolicy returns a refused call's policy, which tells where earlier runs may have
// written. It returns nil for one that is not valid, or that reading would consume.
func (s *Service) rereadPolicy(request PolicyRequest) *policy.Policy {
	if request.File != "" && len(s.regularFiles(request.File)) == 0 {
		return nil
	}
	admitted, _ := s.Validate(PolicyRequest{File: request.File, Flags: request.Flags})
	return admitted.Policy
}

// writableView says where earlier runs may have written, if there is a policy to tell.
func (s *Service) writableView(p *policy.Policy) *fs.Request {
	if p == nil {
		return nil
	}
	user := s.surroundings().Account
	if p.User != "" {
		user, _ = account.Lookup(p.User) // the runner reports a user who does not exist
	}
	return &fs.Request{Filesystem: p.Filesystem, Home: user.Home}
}

func (o *outputs) writeEvent(event runner.Event) {
	file := o.events.Load()
	if file == nil {
		return
	}
	err := jsonline.Write(file, event)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wroteEnded, o.eventErr = event.Type == "ended", cmp.Or(err, o.eventErr)
}

// finish adds admission's warnings to the result, and completes and closes the files.
func (o *outputs) finish(result runner.Result) Outcome {
	admitted := cmp.Or(o.admitted.Load(), &Admission{})
	warnings := append([]policy.Problem{}, admitted.Warnings...)
	result.Warnings = append(append(warnings, result.Warnings...), o.finishEvents(result)...)
	if file := o.result.Load(); file != nil {
		defer file.Close()
		if err := jsonline.Write(file, result.WithoutOutput()); err != nil {
			result.Status, result.ExitCode = runner.Failed, exitFailure
			result.Errors = append(result.Errors, fileProblem("write", o.call.ResultFile, err))
		}
	}
	if file := o.events.Load(); file != nil {
		file.Close()
	}
	return Outcome{result, *admitted}
}

// finishEvents writes the "ended" event of a call that was refused before the file
// was open. It returns a warning if events were lost.
func (o *outputs) finishEvents(result runner.Result) []policy.Problem {
	o.mu.Lock()
	wroteEnded, err := o.wroteEnded, o.eventErr
	o.mu.Unlock()
	switch {
	case result.Status == runner.Refused && !wroteEnded:
		o.writeEvent(runner.Event{
			Type: "ended", Time: time.Now().UTC(), ID: result.ID, Status: result.Status, ExitCode: &result.ExitCode,
		})
	case err != nil:
		return []policy.Problem{{Code: code.OutputLost, Message: fileProblem("write", o.call.EventsFile, err).Message}}
	case !wroteEnded && o.events.Load() != nil:
		return []policy.Problem{{Code: code.OutputLost, Message: "some events were not written, as nothing was reading them"}}
	}
	return nil
}
