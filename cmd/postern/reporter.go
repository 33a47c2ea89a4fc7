package main

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/postern/postern/cmd/postern/internal/signals"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// denialLines bounds what a command can make postern print.
const denialLines = 20

// reporter prints what happens in one run.
type reporter struct {
	flags *runFlags
	// messages queues the writes to stderr, as its reader may stall.
	messages chan func()
	// interrupt has the SIGINT that postern got, if it got one.
	interrupt chan os.Signal

	// admitted is set before the command starts.
	admitted service.Admission
	denials  int
	// warned counts the warnings that came in events.
	warned atomic.Int64
}

func newReporter(flags *runFlags) *reporter {
	// No send blocks: there is room for the denials, the note that more follow, the warnings and sayEnd.
	r := &reporter{flags: flags, messages: make(chan func(), denialLines+3), interrupt: make(chan os.Signal, 1)}
	go func() {
		for message := range r.messages {
			message()
		}
	}()
	return r
}

// announce says what the caller should know before the command runs.
func (r *reporter) announce(admitted service.Admission) {
	r.admitted = admitted
	if admitted.Learning() {
		say("LEARNING, NOT ENFORCING: the command can reach every public destination")
	}
	if r.printsWarnings() {
		printProblems("warning: ", admitted.Sources, admitted.Warnings...)
	}
}

func (r *reporter) printsWarnings() bool { return !r.flags.json && !r.flags.quiet }

func (r *reporter) event(event runner.Event) {
	r.warned.Add(int64(len(event.Warnings)))
	if r.printsWarnings() && len(event.Warnings) > 0 {
		r.messages <- func() { printProblems("warning: ", r.admitted.Sources, event.Warnings...) }
	}
	if event.Type != "denied" || r.flags.quiet {
		return
	}
	if event.Reason == string(policy.ServerNotVerified) && r.printsWarnings() {
		return // A warning says the same, and has the cause.
	}
	r.denials++
	if r.denials <= denialLines {
		r.messages <- func() { sayDenied(r.admitted.Advise(event)) }
	} else if r.denials == denialLines+1 {
		r.messages <- func() { say("further denials are not printed; the result lists them") }
	}
}

func sayDenied(denial service.Advice) {
	verb := "denied "
	if !denial.Enforced {
		verb = "would have denied "
	}
	say(verb+denial.Subject, denial.Remedy)
}

// conclude prints the outcome, and returns the exit status.
func (r *reporter) conclude(outcome service.Outcome) error {
	r.sayEnd(outcome)
	if r.flags.json {
		if err := jsonline.WriteResult(os.Stdout, outcome.Result); err != nil {
			say(fmt.Sprintf("cannot print the result: %v", err))
			return exitFailure
		}
	}
	if outcome.Signal == "SIGINT" || outcome.Cancelled() {
		signals.ReraiseInterrupt(r.interrupt)
	}
	return exit(outcome.ExitCode)
}

// sayEnd does not wait long for stderr, whose reader may be why the run timed out.
func (r *reporter) sayEnd(outcome service.Outcome) {
	admitted := outcome.Admission
	newWarnings := outcome.Warnings[len(admitted.Warnings)+int(r.warned.Load()):]
	said := make(chan struct{})
	r.messages <- func() {
		defer close(said)
		if r.flags.json || r.flags.quiet && outcome.Status != runner.Refused {
			return
		}
		printProblems("warning: ", admitted.Sources, newWarnings...)
		printProblems("", admitted.Sources, outcome.Errors...)
		if files := outcome.Files; files != nil && len(files.Changed) > 0 && r.flags.KeepChanges == "" {
			say("dropped "+countChanges(files)+" in the overlays", "to review and apply them: --keep-changes DIR")
		}
		switch {
		case outcome.Status == runner.Timeout:
			say(fmt.Sprintf("the command timed out after %v", admitted.Policy.Limits.Timeout))
		case outcome.Status == runner.OOM:
			say("the command ran out of memory", "to give it more: raise --memory")
		case outcome.Status == runner.Stopped:
			say("the run was stopped")
		case r.flags.FailOnDenial && len(outcome.Network.Denied) > 0 && outcome.ExitCode == 123:
			say("the command succeeded, but something was denied (--fail-on-denial)")
		}
	}
	var giveUp <-chan time.Time
	if outcome.Status != runner.Refused || outcome.Cancelled() {
		giveUp = time.After(2 * time.Second)
	}
	select {
	case <-said:
	case <-giveUp:
	}
}

func countChanges(files *runner.Files) string {
	switch {
	case files.Omitted > 0:
		return fmt.Sprintf("at least %d changes", len(files.Changed))
	case len(files.Changed) == 1:
		return "1 change"
	}
	return fmt.Sprintf("%d changes", len(files.Changed))
}
