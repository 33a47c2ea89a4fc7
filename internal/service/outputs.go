package service

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// exitFailure is the exit code of a call that postern refused or failed.
const exitFailure = 125

// outputs is a call's result file, event file and log.
type outputs struct {
	service *Service
	call    Call

	// These are set by open, which can still be blocked when the run ends.
	opening        sync.Once
	admitted       atomic.Pointer[Admission]
	result, events atomic.Pointer[os.File]
	log            atomic.Pointer[openLog]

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
		s := o.service
		inUse := s.inputFiles(o.call)
		view := sync.OnceValue(func() *fs.Request { return s.writableView(admitted.Policy) }) // It may have to look up a user.
		claim := func(flag, name string) bool {
			same := func(other string) bool { return s.sameFile(name, other) }
			var why string
			switch {
			case slices.ContainsFunc(inUse, same):
				why = " is named twice"
			case slices.ContainsFunc(s.Store(o.call.Store).db.Paths(), same):
				why = " belongs to the store"
			default:
				inUse = append(inUse, name)
				return true
			}
			problems = append(problems, policy.Problem{
				Place: policy.Place{Flag: flag}, Code: code.InvalidValue, Message: name + why + ", and writing it would lose what is in it",
			})
			return false
		}
		check := func(flag, name string, err error) {
			if err != nil {
				problems = append(problems, writeProblem(flag, name, err))
			}
		}
		create := func(flag, name string) *os.File {
			if name == "" || !claim(flag, name) {
				return nil
			}
			file, err := s.createOutput(name, view())
			if err == nil {
				err = reserve(file, firstRoom)
			}
			check(flag, name, err)
			return file
		}
		// The log is first, so that neither of the others can truncate it.
		if name, origin := s.logName(o.call); name != "" && claim(origin, s.logFile(o.call)) {
			log, err := s.openLog(name, view())
			o.log.Store(log)
			check(origin, name, err)
		}
		o.result.Store(create("--result", o.call.ResultFile))
		o.events.Store(create("--events", o.call.EventsFile))
	})
	return problems
}

func writeProblem(flag, name string, err error) policy.Problem {
	problem := fileProblem("write", name, err)
	problem.Flag = flag
	if isDiskFull(err) {
		problem.Hint = "free some space on that file system"
	}
	return problem
}

// openLate is for a call that ended before it opened the files. If it was
// cancelled, one of them may be what it was waiting for, so the wait is short.
func (o *outputs) openLate(cancelled bool) []policy.Problem {
	opened := make(chan []policy.Problem, 1)
	go func() {
		var admitted Admission
		if len(o.call.Binds) == 0 { // Otherwise only the package tells where the call can write.
			admitted.Policy = o.service.rereadPolicy(o.call.Policy)
		}
		opened <- o.open(admitted)
	}()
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
		var err error
		if user, err = account.Lookup(p.User); err != nil {
			return nil // The runner reports it. Without the user's home, a path that starts with ~ cannot be placed.
		}
	}
	return &fs.Request{Filesystem: p.Filesystem, Home: user.Home}
}

// writeEvent stops at the first error, so that nothing follows a line that was cut.
func (o *outputs) writeEvent(event runner.Event) {
	file := o.events.Load()
	if _, err := o.eventState(); file == nil || err != nil {
		return
	}
	err := jsonline.Write(file, event)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wroteEnded, o.eventErr = event.Type == "ended", err
}

func (o *outputs) eventState() (wroteEnded bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.wroteEnded, o.eventErr
}

// finish adds admission's warnings to the result, and completes and closes the files.
// Its order lets the log and the result file each tell of the other's full disk.
func (o *outputs) finish(result runner.Result) Outcome {
	admitted := cmp.Or(o.admitted.Load(), &Admission{})
	result.Warnings = append(append([]policy.Problem{}, admitted.Warnings...), result.Warnings...)
	o.finishEvents(&result)
	file := o.result.Load()
	if log := o.log.Load(); log != nil {
		if file != nil {
			var text bytes.Buffer
			_ = jsonline.Write(&text, result.WithoutOutput()) // it is plain data
			failIf(&result, "--result", o.call.ResultFile, reserve(file, int64(text.Len())))
		}
		name, origin := o.service.logName(o.call)
		failIf(&result, origin, name, o.service.appendToLog(log, o.logLine(result)))
	}
	if file != nil {
		failIf(&result, "--result", o.call.ResultFile, cmp.Or(jsonline.Write(file, result.WithoutOutput()), file.Close()))
	}
	return Outcome{result, *admitted}
}

// failIf makes a record that could not be written an error of the run, once for each flag.
func failIf(result *runner.Result, flag, name string, err error) {
	if err == nil || slices.ContainsFunc(result.Errors, func(p policy.Problem) bool { return p.Flag == flag }) {
		return
	}
	problem := writeProblem(flag, name, err)
	problem.Code = code.OutputLost
	if result.Status != runner.Refused && result.Status != runner.Failed {
		problem.Message += fmt.Sprintf(" (the run had ended as %s, with status %d)", result.Status, result.ExitCode)
		result.Status = runner.Failed
	}
	result.ExitCode, result.Errors = exitFailure, append(result.Errors, problem)
}

// finishEvents writes the "ended" event of a call that was refused before the file was
// open. Lost events are a warning if their reader left or stalled, and otherwise an error.
func (o *outputs) finishEvents(result *runner.Result) {
	file := o.events.Load()
	if file == nil {
		return
	}
	if wroteEnded, _ := o.eventState(); result.Status == runner.Refused && !wroteEnded {
		o.writeEvent(runner.Event{
			Type: "ended", Time: time.Now().UTC(), ID: result.ID, Status: result.Status, ExitCode: &result.ExitCode,
		})
	}
	wroteEnded, err := o.eventState()
	warn := func(message string) {
		result.Warnings = append(result.Warnings, policy.Problem{Code: code.OutputLost, Message: message})
	}
	switch err = cmp.Or(err, file.Close()); {
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		warn(fileProblem("write", o.call.EventsFile, err).Message)
	case err != nil:
		failIf(result, "--events", o.call.EventsFile, err)
	case !wroteEnded:
		warn("some events were not written, as nothing was reading them")
	}
}
