package runner

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/pid1"
)

const (
	// killWait is how long PID 1 gets to report that every process is dead, once
	// they have been sent SIGKILL. After that the runner kills PID 1 itself.
	killWait = 500 * time.Millisecond
	// lastOutputWait is how long a run that was told to end waits for its readers.
	lastOutputWait = time.Second
)

// supervisor does all of a run's waiting: for its start, its command, the
// delivery of its output and its teardown. Each wait obeys signals, the timeout
// and stops.
type supervisor struct {
	*run
	jobControl bool
	signals    <-chan os.Signal
	cancelled  <-chan struct{}
	timeout    <-chan time.Time
	// pending are the signals that came before the command started.
	pending []os.Signal
	// cut is why postern ended the command, if it did.
	cut Status
	// hurry is set once the run should end soon, and limits the waits that are left.
	hurry bool
	// killedInit is set if some process outlived SIGKILL, and so may never end.
	killedInit bool
	// suspending is set when postern itself got SIGTSTP, and passed it on.
	suspending bool
	// interrupted is set when the caller sent a signal that asks a process to end.
	interrupted bool
}

func (s *supervisor) supervise() {
	if limit := s.Policy.Limits.Timeout; limit > 0 {
		s.timeout = time.After(limit)
	}
	for _, sig := range s.pending {
		s.forward(sig)
	}
	end, err := s.awaitExit()
	if err != nil {
		err = s.container.Explain(err)
	}
	s.hurry = s.hurry || s.interrupted && end.Status.Signaled()
	err = cmp.Or(err, s.deliver())
	s.conclude(end)
	s.hurry = s.hurry || s.killedInit
	if s.result.Signal == "SIGINT" && s.Signals != nil {
		s.streams.Terminal.PassOnInterrupt()
	}
	if err != nil {
		s.fail(err)
	}
}

// awaitExit does not depend on PID 1, which shares the command's user and
// processors: when that is late with its last report, the runner kills it.
func (s *supervisor) awaitExit() (pid1.Change, error) {
	returned := make(chan struct{})
	defer close(returned)
	changes := s.container.Init.Changes(returned)
	end := pid1.Change{Status: syscall.WaitStatus(unix.SIGKILL)}
	var graceOver, overdue <-chan time.Time
	for {
		wasCut := s.cut != ""
		select {
		case change := <-changes:
			switch change.Kind {
			case pid1.Stopped:
				s.followStop()
			case pid1.Exited:
				end, overdue = change, time.After(killWait)
			default:
				s.emptied.Store(change.Kind == pid1.Empty)
				return change, change.Err
			}
		case sig := <-s.signals:
			s.forward(sig)
		case <-s.timeout:
			s.cutShort(Timeout)
		case <-s.cancelled:
			s.cutShort(Stopped)
		case <-graceOver:
			s.container.Init.Signal(pid1.ToAll, unix.SIGKILL)
			overdue = time.After(killWait)
		case <-overdue:
			s.container.Kill()
			s.killedInit = true
			return end, nil
		}
		if s.cut != "" && !wasCut {
			graceOver = time.After(s.Policy.Limits.Grace)
			s.container.Init.Signal(pid1.ToAll, unix.SIGTERM)
			s.container.Init.Signal(pid1.ToAll, unix.SIGCONT)
		}
	}
}

func (s *supervisor) cutShort(why Status) {
	s.cancelled, s.timeout = nil, nil
	s.cut, s.hurry = why, true
}

// await reports whether done was closed. It gives up when limit has passed
// since hurry was set.
func (s *supervisor) await(done <-chan struct{}, limit time.Duration) bool {
	var giveUp <-chan time.Time
	for {
		if s.hurry && giveUp == nil {
			giveUp = time.After(limit)
		}
		select {
		case <-done:
			return true
		case <-giveUp:
			return false
		case sig := <-s.signals:
			if sig == nil {
				s.signals = nil
			}
			s.hurry = s.hurry || asksToEnd(sig)
		case <-s.timeout:
			s.cutShort(Timeout)
		case <-s.cancelled:
			s.cutShort(Stopped)
		}
	}
}

// forward sends what a terminal would send to the command's whole group, and
// the rest to the command alone.
func (s *supervisor) forward(received os.Signal) {
	sig, ok := received.(syscall.Signal)
	s.interrupted = s.interrupted || asksToEnd(received)
	switch {
	case received == nil:
		s.signals = nil
	case !ok:
	case sig == unix.SIGWINCH && s.streams.Terminal != nil:
		s.streams.Terminal.Resize()
	case sig == unix.SIGINT, sig == unix.SIGQUIT, sig == unix.SIGHUP, sig == unix.SIGTSTP:
		s.suspending = sig == unix.SIGTSTP
		s.container.Init.Signal(pid1.ToGroup, sig)
	default:
		s.container.Init.Signal(pid1.ToCommand, sig)
	}
}

func asksToEnd(sig os.Signal) bool {
	return sig == unix.SIGINT || sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT
}

// followStop suspends postern with its command, so that the caller's shell gets
// its prompt back. The timeout cannot fire meanwhile, so every process inside
// is stopped too.
func (s *supervisor) followStop() {
	terminal, asked := s.streams.Terminal, s.suspending
	s.suspending = false
	switch {
	case s.cut != "", !asked && terminal == nil:
	case asked, s.jobControl && terminal.MaySuspend():
		s.container.Init.Signal(pid1.ToAll, unix.SIGSTOP)
		terminal.Suspend()
		s.container.Init.Signal(pid1.ToAll, unix.SIGCONT)
	default: // No shell would ever continue it.
		s.container.Init.Signal(pid1.ToGroup, unix.SIGCONT)
	}
}

// deliver waits for slow readers and slow servers, as the command would have.
func (s *supervisor) deliver() error {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	var complete bool
	var err error
	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		complete, err = s.streams.Wait(ctx.Done())
		if network, err := s.network(); err == nil {
			network.Drain(ctx)
		}
	}()
	if !s.await(delivered, lastOutputWait) {
		giveUp()
	}
	if !s.await(delivered, lastOutputWait) || !complete {
		s.warn(code.OutputLost, "", "the end of the output was dropped, as nothing was reading it")
		return nil
	}
	if err := s.streams.InputError(); err != nil {
		s.warn(code.InputLost, "", "the command's input ended early, as stdin could not be read: %v", err)
	}
	if err != nil {
		return fmt.Errorf("deliver the command's output: %w", err)
	}
	return nil
}

func signalName(sig syscall.Signal) string {
	return cmp.Or(unix.SignalName(sig), fmt.Sprintf("SIG%d", int(sig)))
}

func (s *supervisor) conclude(end pid1.Change) {
	result, stats := &s.result, s.cgroup.Stats()
	result.Usage = Usage{CPUMs: end.CPU.Milliseconds(), PeakMemoryBytes: end.PeakMemory}
	if stats.PeakMemory > 0 {
		result.Usage.PeakMemoryBytes = stats.PeakMemory
	}
	result.Status, result.ExitCode = Exited, end.Status.ExitStatus()
	if end.Status.Signaled() {
		sig := end.Status.Signal()
		result.Status, result.ExitCode, result.Signal = Signaled, exitSignal+int(sig), signalName(sig)
	}
	switch {
	case s.cut == Timeout:
		result.Status, result.ExitCode = Timeout, exitTimeout
	case s.cut == Stopped:
		result.Status = Stopped
	case stats.OOMKills > 0 && result.ExitCode != 0:
		result.Status = OOM
	case stats.OOMKills > 0:
		s.warn(code.OutOfMemory, "raise --memory",
			"the command succeeded, but %d of its processes were killed for lack of memory", stats.OOMKills)
	}
}
