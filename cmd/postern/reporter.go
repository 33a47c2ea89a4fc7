package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/advice"
	"github.com/postern/postern/internal/boundary"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// denialLines bounds what a command can make postern print.
const denialLines = 20

// reporter tells the caller about one run: on stderr, and in the files it named.
type reporter struct {
	flags          *runFlags
	admitted       admission
	result, events *os.File

	// messages go to stderr in their own time, as its reader may stall.
	messages chan func()
	// interrupt has the SIGINT that postern got, if it got one.
	interrupt chan os.Signal

	// A stalled reader can leave event running after the run.
	mu       sync.Mutex
	warned   int // of the run's own warnings
	denials  int
	ended    bool
	eventErr error
}

// newReporter opens the files, before there is a command that could move them.
// It is usable even if it has problems.
func (f *runFlags) newReporter(admitted admission) (*reporter, []policy.Problem) {
	// There is room for all: the denials, their end, the warnings and the last words.
	r := &reporter{flags: f, admitted: admitted, messages: make(chan func(), denialLines+3), interrupt: make(chan os.Signal, 1)}
	go func() {
		for message := range r.messages {
			message()
		}
	}()
	var problems []policy.Problem
	inUse := f.files()
	open := func(flag, name string) *os.File {
		if name == "" {
			return nil
		}
		if slices.ContainsFunc(inUse, func(other string) bool { return sameFile(name, other) }) {
			problems = append(problems, policy.Problem{
				Place: policy.Place{Flag: flag}, Code: "INVALID_VALUE", Message: name + " is named twice, and writing it would lose what is in it",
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
	r.result, r.events = open("--result", f.result), open("--events", f.events)
	return r, problems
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
	return r.admitted.policy != nil && r.admitted.policy.Network.Learning() != nil
}

// announce says what the caller should know before the command runs.
func (r *reporter) announce() {
	if r.learning() {
		say("LEARNING, NOT ENFORCING: the command can reach every public destination")
	}
	if !r.flags.json {
		printProblems("warning: ", r.admitted.sources(), r.admitted.report.Warnings...)
	}
}

func (r *reporter) event(event runner.Event) {
	r.mu.Lock()
	r.warned += len(event.Warnings)
	r.ended = event.Type == "ended"
	r.mu.Unlock()
	if !r.flags.json && len(event.Warnings) > 0 {
		r.messages <- func() { printProblems("warning: ", r.admitted.sources(), event.Warnings...) }
	}
	if event.Type == "denied" && !r.flags.quiet {
		if r.denials++; r.denials <= denialLines {
			r.messages <- func() { r.sayDenied(event) }
		} else if r.denials == denialLines+1 {
			r.messages <- func() { say("further denials are not printed; the result lists them") }
		}
	}
	if r.events == nil {
		return
	}
	if err := writeJSON(r.events, event); err != nil {
		r.mu.Lock()
		r.eventErr = err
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
		Ceilings: r.admitted.input.Ceilings, Own: isOwnAddress, Proxied: r.flags.proxy != "", Installation: r.flags.installation != "",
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
	} else if r.events != nil && (eventErr != nil || !ended) {
		lost := policy.Problem{Code: "OUTPUT_LOST", Message: "some events were not written, as nothing was reading them"}
		if eventErr != nil {
			lost.Message = fileProblem("write", r.flags.events, eventErr).Message
		}
		unsaid, result.Warnings = append(slices.Clip(unsaid), lost), append(result.Warnings, lost)
	}
	result.Warnings = append(slices.Clip(r.admitted.report.Warnings), result.Warnings...)
	if result.Warnings == nil {
		result.Warnings = []policy.Problem{}
	}

	if r.result != nil {
		if err := writeJSON(r.result, result.WithoutOutput()); err != nil {
			result.Status, result.ExitCode = runner.Failed, int(exitFailure)
			result.Errors = append(result.Errors, fileProblem("write", r.flags.result, err))
		}
	}
	r.sayEnd(result, unsaid)
	if r.flags.json {
		if err := printJSON(result); err != nil {
			say(fmt.Sprintf("cannot print the result: %v", err))
			return exitFailure
		}
	}
	if result.Signal == "SIGINT" {
		dieOfCtrlC(r.interrupt)
	}
	return exit(result.ExitCode)
}

// sayEnd does not wait long for stderr, whose reader may be why the run timed out.
func (r *reporter) sayEnd(result runner.Result, warnings []policy.Problem) {
	said := make(chan struct{})
	r.messages <- func() {
		defer close(said)
		if r.flags.json {
			return
		}
		printProblems("warning: ", r.admitted.sources(), warnings...)
		printProblems("", r.admitted.sources(), result.Errors...)
		switch denials := len(result.Network.Denied); {
		case result.Status == runner.Timeout:
			say(fmt.Sprintf("the command timed out after %v", r.admitted.policy.Limits.Timeout))
		case result.Status == runner.OOM:
			say("the command ran out of memory", "to give it more: raise --memory")
		case result.Status == runner.Stopped:
			say("the run was stopped")
		case r.flags.failOnDenial && denials > 0 && result.ExitCode == 123:
			say("the command succeeded, but something was denied (--fail-on-denial)")
		}
	}
	var patience <-chan time.Time
	if result.Status != runner.Refused {
		patience = time.After(2 * time.Second)
	}
	select {
	case <-said:
	case <-patience:
	}
}
