package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/stdio"
	"github.com/postern/postern/internal/sys/timeline"
	"github.com/postern/postern/policy"
)

const (
	// execWait lets a command whose exec is under way start, and then be stopped
	// with its grace period, instead of being killed with the sandbox.
	execWait = 250 * time.Millisecond
	// blockedStepWait is how long an interrupted start waits for its current step.
	blockedStepWait = 500 * time.Millisecond
	// shortestStartLimit keeps a short timeout from refusing runs on a busy host.
	shortestStartLimit = 30 * time.Second
)

// interruption is why a start was interrupted, where the context does not say.
type interruption string

func (i interruption) Error() string { return string(i) }

const errStopped interruption = "was stopped"

// awaitStart takes the steps on another goroutine, because any of them can block
// in the kernel: on a FIFO, a lock or a hung mount. If the start is interrupted
// and its step stays blocked, that goroutine goes on owning the run, and blocked
// is closed when the step returns.
func (s *supervisor) awaitStart(steps []step) (blocked <-chan struct{}, _ error) {
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = s.takeSteps(steps)
	}()
	interrupted := s.starting.Done()
	var giveUp <-chan time.Time
	for {
		select {
		case <-done:
			s.hurry = err != nil && s.starting.Err() != nil
			return nil, err
		case sig := <-s.signals:
			s.signalBeforeStart(sig)
		case <-interrupted:
			interrupted, giveUp = nil, time.After(blockedStepWait)
		case <-giveUp:
			if !s.commandSent.Load() { // Otherwise closeIfInterrupted ends the step.
				return done, s.cancellation()
			}
		}
	}
}

func (r *run) takeSteps(steps []step) error {
	for _, step := range steps {
		if r.starting.Err() != nil {
			return r.cancellation()
		}
		timeline.Mark(step.name)
		r.step.Store(&step.name)
		err := step.take(r)
		if err != nil && r.starting.Err() != nil {
			return r.cancellation()
		} else if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// signalBeforeStart keeps the signal for the command, in case that does start.
func (s *supervisor) signalBeforeStart(sig os.Signal) {
	switch {
	case sig == nil:
		s.signals = nil
	case sig == unix.SIGTSTP:
		stdio.SuspendProcess()
	case !slices.Contains(s.pending, sig):
		s.pending = append(s.pending, sig)
	}
	if asksToEnd(sig) {
		s.interruptStart(interruption("was cancelled by " + signalName(sig.(syscall.Signal))))
	}
}

// limitStart ends a start that takes too long, as the timeout begins only after it.
func (r *run) limitStart() {
	if r.Policy.Limits.Timeout == 0 {
		return
	}
	limit := max(r.Policy.Limits.Timeout, shortestStartLimit)
	timer := time.AfterFunc(limit, func() { r.interruptStart(interruption(fmt.Sprint("ran out of time after ", limit))) })
	r.startLimit = timer
	r.onEnd(func() { timer.Stop() })
}

// closeIfInterrupted makes the sandbox exit, wherever its set-up is blocked.
func (r *run) closeIfInterrupted(channel *pid1.Channel) {
	stop := context.AfterFunc(r.starting, func() {
		select {
		case <-r.live.started:
		case <-time.After(execWait):
			channel.Close()
		}
	})
	r.onEnd(func() { stop() })
}

// cancellation names the step, which shows where a start was blocked.
func (r *run) cancellation() policy.Problem {
	why, _ := errors.AsType[interruption](context.Cause(r.starting))
	message := fmt.Sprintf("the call %s before its command started", cmp.Or(why, "was cancelled"))
	if step := r.step.Load(); step != nil {
		message += ", while postern was trying to " + *step
	}
	return policy.Problem{Code: code.Cancelled, Message: message}
}
