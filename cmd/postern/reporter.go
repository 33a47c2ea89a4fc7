package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// denialLines bounds what a command can make postern print.
const denialLines = 20

// reporter tells the caller about one run: on stderr, and in the files it named.
type reporter struct {
	flags *runFlags
	// These are set by open, which can be left blocked when the run ends.
	opening        sync.Once
	admitted       atomic.Pointer[admission]
	result, events atomic.Pointer[os.File]

	// messages go to stderr in their own time, as its reader may stall.
	messages chan func()
	// interrupt has the SIGINT that postern got, if it got one.
	interrupt chan os.Signal

	// A stalled reader can leave event running after the run.
	mu       sync.Mutex
	warned   int // of the run's own warnings
	denials  int
	ended    bool // that event has been written
	eventErr error
}

func (f *runFlags) newReporter() *reporter {
	// There is room for all: the denials, their end, the warnings and the last words.
	r := &reporter{flags: f, messages: make(chan func(), denialLines+3), interrupt: make(chan os.Signal, 1)}
	r.admitted.Store(&admission{})
	go func() {
		for message := range r.messages {
			message()
		}
	}()
	return r
}

// open opens the files, before there is a command that could move them. Only
// its first call does anything.
func (r *reporter) open(admitted admission) (problems []policy.Problem) {
	r.opening.Do(func() {
		r.admitted.Store(&admitted)
		inUse := r.flags.files()
		open := func(flag, name string) *os.File {
			if name == "" {
				return nil
			}
			if slices.ContainsFunc(inUse, func(other string) bool { return sameFile(name, other) }) {
				problems = append(problems, policy.Problem{
					Place: policy.Place{Flag: flag}, Code: code.InvalidValue, Message: name + " is named twice, and writing it would lose what is in it",
				})
				return nil
			}
			inUse = append(inUse, name)
			file, err := createOutput(name, writableView(admitted.policy))
			if err != nil {
				problem := problemOf(err)
				problem.Flag = flag
				problems = append(problems, problem)
			}
			return file
		}
		r.result.Store(open("--result", r.flags.result))
		r.events.Store(open("--events", r.flags.events))
	})
	return problems
}

// openLate is for a call that ended before it opened the files. If it was
// cancelled, one of them may be what it was waiting for.
func (r *reporter) openLate(cancelled bool) []policy.Problem {
	opened := make(chan []policy.Problem, 1)
	go func() { opened <- r.open(r.flags.admitIfReadable()) }()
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

// writableView says where earlier runs may have written, if there is a policy to tell.
func writableView(p *policy.Policy) *fs.Request {
	if p == nil {
		return nil
	}
	// The runner reports a user who does not exist.
	user, _ := account.Invoker()
	if p.User != "" {
		user, _ = account.Lookup(p.User)
	}
	return &fs.Request{Filesystem: p.Filesystem, Home: user.Home}
}

func (r *reporter) learning() bool {
	admitted := r.admitted.Load().policy
	return admitted != nil && admitted.Network.Learning() != nil
}

// announce says what the caller should know before the command runs.
func (r *reporter) announce() {
	if r.learning() {
		say("LEARNING, NOT ENFORCING: the command can reach every public destination")
	}
	if r.talks() {
		r.sayProblems("warning: ", r.admitted.Load().report.Warnings)
	}
}

// talks reports whether warnings go to stderr, which is also the command's.
func (r *reporter) talks() bool { return !r.flags.json && !r.flags.quiet }

func (r *reporter) sayProblems(label string, problems []policy.Problem) {
	printProblems(label, r.admitted.Load().sources(), problems...)
}

func (r *reporter) event(event runner.Event) {
	r.mu.Lock()
	r.warned += len(event.Warnings)
	r.mu.Unlock()
	if r.talks() && len(event.Warnings) > 0 {
		r.messages <- func() { r.sayProblems("warning: ", event.Warnings) }
	}
	if event.Type == "denied" && !r.flags.quiet {
		if r.denials++; r.denials <= denialLines {
			r.messages <- func() { r.sayDenied(event) }
		} else if r.denials == denialLines+1 {
			r.messages <- func() { say("further denials are not printed; the result lists them") }
		}
	}
	if file := r.events.Load(); file != nil {
		err := writeJSON(file, event)
		r.mu.Lock()
		r.ended, r.eventErr = event.Type == "ended", cmp.Or(err, r.eventErr)
		r.mu.Unlock()
	}
}

func (r *reporter) sayDenied(event runner.Event) {
	denial := advice.Denial{
		Host: event.Host, Address: event.Address, Port: event.Port,
		Protocol: policy.Protocol(event.Protocol), Reason: policy.Reason(event.Reason), Binary: event.Binary,
	}
	verb := "denied "
	if r.learning() && denial.Reason != policy.DenyRule && denial.Reason != policy.GuardedAddress && denial.Reason != policy.Limit {
		verb = "would have denied "
	}
	say(verb+denial.Subject(), denial.Remedy(advice.Terms{
		Ceilings: r.admitted.Load().input.Ceilings, Own: isOwnAddress, Proxied: r.flags.proxy != "", Installation: r.flags.installation != "",
	}))
}

func isOwnAddress(addr netip.Addr) bool {
	own, _ := boundary.OwnAddresses() // this is for advice only
	return slices.Contains(own, addr)
}

// conclude delivers the result everywhere, and returns the exit status.
func (r *reporter) conclude(result runner.Result) error {
	r.mu.Lock()
	unsaid, ended, eventErr := result.Warnings[r.warned:], r.ended, r.eventErr
	r.mu.Unlock()
	if result.Status == runner.Refused && !ended {
		r.event(runner.Event{Type: "ended", Time: time.Now().UTC(), ID: result.ID, Status: result.Status, ExitCode: &result.ExitCode})
	} else if r.events.Load() != nil && (eventErr != nil || !ended) {
		lost := policy.Problem{Code: code.OutputLost, Message: "some events were not written, as nothing was reading them"}
		if eventErr != nil {
			lost.Message = fileProblem("write", r.flags.events, eventErr).Message
		}
		unsaid, result.Warnings = append(slices.Clip(unsaid), lost), append(result.Warnings, lost)
	}
	result.Warnings = append(slices.Clip(r.admitted.Load().report.Warnings), result.Warnings...)
	if result.Warnings == nil {
		result.Warnings = []policy.Problem{}
	}

	if file := r.result.Load(); file != nil {
		if err := writeJSON(file, result.WithoutOutput()); err != nil {
			result.Status, result.ExitCode = runner.Failed, int(exitFailure)
			result.Errors = append(result.Errors, fileProblem("write", r.flags.result, err))
		}
	}
	r.sayEnd(result, unsaid)
	if r.flags.json {
		if err := writeResult(os.Stdout, result); err != nil {
			say(fmt.Sprintf("cannot print the result: %v", err))
			return exitFailure
		}
	}
	if result.Signal == "SIGINT" || wasCancelled(result) {
		dieOfCtrlC(r.interrupt)
	}
	return exit(result.ExitCode)
}

// sayEnd does not wait long for stderr, whose reader may be why the run timed out.
func (r *reporter) sayEnd(result runner.Result, warnings []policy.Problem) {
	said := make(chan struct{})
	r.messages <- func() {
		defer close(said)
		if r.flags.json || r.flags.quiet && result.Status != runner.Refused {
			return
		}
		r.sayProblems("warning: ", warnings)
		r.sayProblems("", result.Errors)
		switch denials := len(result.Network.Denied); {
		case result.Status == runner.Timeout:
			say(fmt.Sprintf("the command timed out after %v", r.admitted.Load().policy.Limits.Timeout))
		case result.Status == runner.OOM:
			say("the command ran out of memory", "to give it more: raise --memory")
		case result.Status == runner.Stopped:
			say("the run was stopped")
		case r.flags.failOnDenial && denials > 0 && result.ExitCode == 123:
			say("the command succeeded, but something was denied (--fail-on-denial)")
		}
	}
	var patience <-chan time.Time
	if result.Status != runner.Refused || wasCancelled(result) {
		patience = time.After(2 * time.Second)
	}
	select {
	case <-said:
	case <-patience:
	}
}
