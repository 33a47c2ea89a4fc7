package runner

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/pid1"
)

// supervisor follows a started command to its end, and through the delivery of
// what it left in its pipes and sockets. Each wait hears of timeouts and stops.
type supervisor struct {
	*run
	cancelled <-chan struct{}
	timeout   <-chan time.Time
	graceOver <-chan time.Time
	// cut is why postern ended the command, if it did.
	cut Status
	// suspending is set when the caller, not the command, asked for a stop.
	suspending bool
	// interrupted is set when the caller sent a signal that asks a process to end.
	interrupted bool
}

func (r *run) supervise(ctx context.Context) {
	s := &supervisor{run: r, cancelled: ctx.Done()}
	if limit := r.Policy.Limits.Timeout; limit > 0 {
		s.timeout = time.After(limit)
	}
	end, err := s.awaitExit()
	if err != nil {
		err = r.explainContainer(err)
	}
	if deliveryErr := s.deliver(s.interrupted && end.Status.Signaled()); err == nil {
		err = deliveryErr
	}
	if s.conclude(end); r.result.Signal == "SIGINT" && r.Signals != nil {
		r.streams.Terminal.PassOnInterrupt()
	}
	if err != nil {
		r.fail(err)
	}
}

func (s *supervisor) awaitExit() (end pid1.Change, err error) {
	stops, ended := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			if end, err = s.init.Next(); err != nil || !end.Stopped {
				return
			}
			select {
			case stops <- struct{}{}:
			default:
			}
		}
	}()
	for {
		select {
		case <-ended:
			return end, err
		case <-stops:
			s.followStop()
		case sig := <-s.Signals:
			s.forward(sig)
		case <-s.timeout:
			s.cutShort(Timeout)
		case <-s.cancelled:
			s.cutShort(Stopped)
		case <-s.live.stop:
			s.cutShort(Stopped)
		case <-s.graceOver:
			s.init.Signal(pid1.ToAll, unix.SIGKILL)
		}
	}
}

func (s *supervisor) cutShort(why Status) {
	s.cancelled, s.timeout = nil, nil
	if s.cut != "" {
		return
	}
	s.cut, s.graceOver = why, time.After(s.Policy.Limits.Grace)
	s.init.Signal(pid1.ToAll, unix.SIGTERM)
	s.init.Signal(pid1.ToAll, unix.SIGCONT)
}

// forward sends what a terminal would send to the command's whole group, and
// the rest to the command alone.
func (s *supervisor) forward(received os.Signal) {
	sig, ok := received.(syscall.Signal)
	s.interrupted = s.interrupted || asksToEnd(received)
	switch {
	case received == nil:
		s.Signals = nil
	case !ok:
	case sig == unix.SIGWINCH && s.streams.Terminal != nil:
		s.streams.Terminal.Resize()
	case sig == unix.SIGINT, sig == unix.SIGQUIT, sig == unix.SIGHUP, sig == unix.SIGTSTP:
		s.suspending = sig == unix.SIGTSTP
		s.init.Signal(pid1.ToGroup, sig)
	default:
		s.init.Signal(pid1.ToCommand, sig)
	}
}

func asksToEnd(sig os.Signal) bool {
	return sig == unix.SIGINT || sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT
}

// followStop suspends postern with its command, so that the caller's shell gets
// its prompt back. Nothing inside may run on meanwhile: the timeout is asleep.
func (s *supervisor) followStop() {
	if s.cut != "" || !s.suspending && s.streams.Terminal == nil {
		return
	}
	s.suspending = false
	s.init.Signal(pid1.ToAll, unix.SIGSTOP)
	s.streams.Terminal.Suspend()
	s.init.Signal(pid1.ToAll, unix.SIGCONT)
}

// lastOutputWait is how long a run that was cut short waits for its readers.
const lastOutputWait = time.Second

// deliver waits for slow readers and slow servers, as the command would have,
// unless the caller killed it or the run is cut short.
func (s *supervisor) deliver(killed bool) (err error) {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	var complete bool
	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		complete, err = s.streams.Wait(ctx.Done())
		if network, err := s.network(); err == nil {
			network.Drain(ctx)
		}
	}()
	var patience <-chan time.Time
	for {
		if (killed || s.cut != "") && patience == nil {
			patience = time.After(lastOutputWait)
		}
		select {
		case <-delivered:
			if !complete {
				s.warn("OUTPUT_LOST", "", "the end of the output was dropped, as nothing was reading it")
			}
			if err != nil {
				return fmt.Errorf("deliver the command's output: %w", err)
			}
			return nil
		case sig := <-s.Signals:
			if sig == nil {
				s.Signals = nil
			} else if asksToEnd(sig) {
				giveUp()
			}
		case <-s.timeout:
			s.cutShort(Timeout)
		case <-s.cancelled:
			s.cutShort(Stopped)
		case <-s.live.stop:
			s.cutShort(Stopped)
		case <-patience:
			giveUp()
		}
	}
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
		result.Status, result.ExitCode = Signaled, exitSignal+int(sig)
		if result.Signal = unix.SignalName(sig); result.Signal == "" {
			result.Signal = fmt.Sprintf("SIG%d", int(sig))
		}
	}
	switch {
	case s.cut == Timeout:
		result.Status, result.ExitCode = Timeout, exitTimeout
	case s.cut == Stopped:
		result.Status = Stopped
	case stats.OOMKills > 0 && result.ExitCode != 0:
		result.Status = OOM
	case stats.OOMKills > 0:
		s.warn("OUT_OF_MEMORY", "raise --memory", "the command succeeded, but %d of its processes were killed for lack of memory", stats.OOMKills)
	}
}
