package runner

import (
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// startWait is how long a request waits for a run that is about to start, so
// that only a call that really waits is shown as waiting. An update waits longer.
const startWait, updateWait = 500 * time.Millisecond, 10 * time.Second

// liveState is what the control socket shares with the rest of the run.
type liveState struct {
	entry   atomic.Pointer[registry.Entry]
	control atomic.Pointer[control.Server]
	// description has no command or labels until the secrets to mask in them are known.
	description atomic.Pointer[control.Run]
	// started is closed once the command runs, and closing when the run begins to end.
	started, closing chan struct{}
	closeOnce        sync.Once
	// reloading keeps reloads in the order in which they read the store.
	reloading sync.Mutex

	mu      sync.Mutex
	network *policy.Network
	// disabled and leaseLost are what Reload reported, for the result.
	disabled, leaseLost *policy.Problem
}

func (l *liveState) hasStarted() bool {
	select {
	case <-l.started:
		return true
	default:
		return false
	}
}

func (l *liveState) awaitStart(limit time.Duration) (started bool) {
	select {
	case <-l.started:
	case <-l.closing:
	case <-time.After(limit):
	}
	return l.hasStarted()
}

func (l *liveState) closeControl() {
	l.closeOnce.Do(func() { close(l.closing) })
	if server := l.control.Swap(nil); server != nil {
		server.Close()
	}
}

func (r *run) answer(request control.Request) (response control.Response) {
	var err error
	switch request.Op {
	case control.Describe, control.Inspect:
		started := r.live.awaitStart(startWait)
		response.Run = r.describe()
		if started && request.Op == control.Inspect {
			err = r.addInspection(&response.Run)
		}
	case control.Stop:
		response.Run = r.describe()
		r.stop(errStopped)
	case control.Update:
		response.Report = new(r.answerUpdate(request.Policy))
	default:
		err = fmt.Errorf("this run's postern does not know %q", request.Op)
	}
	if err != nil {
		response.Error = err.Error()
	}
	return response
}

func (r *run) answerUpdate(file *policy.Source) policy.Report {
	switch {
	case !r.live.awaitStart(updateWait):
		return refusedUpdate(invalid("try again once `postern ps` shows it as running", "%v", errNotStarted))
	case file == nil:
		return r.reload(true)
	}
	return r.update(policy.Input{File: file})
}

func (r *run) describe() control.Run {
	run := *r.live.description.Load()
	run.Status, run.Denials = "waiting", r.ledger.Denials()
	if r.live.hasStarted() {
		run.Status = "running"
	}
	if run.User == "" { // The call's Caller is not known until Prepare has returned.
		invoker, _ := account.Invoker() // the run is refused if there is none
		run.User = invoker.Name
	}
	return run
}

// addInspection fills in what only `postern inspect` shows.
func (r *run) addInspection(run *control.Run) error {
	inspection, err := r.inspect()
	if err != nil {
		return err
	}
	run.Snapshot = &inspection.Firewall
	if run.Policy, err = json.Marshal(inspection.Policy); err != nil {
		return err
	}
	run.Network, err = json.Marshal(inspection.Network)
	return err
}
