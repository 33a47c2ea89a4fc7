package runner

import (
	"context"
	"errors"
	"math"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/policy"
)

// Handle is a call that has been started. It is safe for concurrent use.
type Handle struct {
	run    *run
	ended  chan struct{}
	result Result
}

// Start begins call, and returns at once. Whatever goes wrong, even before the
// command starts, is in the result of [Handle.Wait]. Cancelling ctx is like [Handle.Stop].
func Start(ctx context.Context, call Call) *Handle {
	h := &Handle{run: newRun(ctx, call), ended: make(chan struct{})}
	go func() {
		defer close(h.ended)
		h.result = h.run.through(steps())
	}()
	return h
}

// Run starts call and waits for its result.
func Run(ctx context.Context, call Call) Result { return Start(ctx, call).Wait() }

// ID returns the run's id: the call's Name, or a random one.
func (h *Handle) ID() string { return h.run.id }

// Wait returns the result once the run has ended and has been cleaned up.
func (h *Handle) Wait() Result {
	<-h.ended
	return h.result
}

// Stop sends SIGTERM to every process, and SIGKILL after the grace period. Before
// the command has started, it cancels the call. It does not wait.
func (h *Handle) Stop() { h.run.stop(errStopped) }

// Update admits a policy under the run's ceilings, and replaces the run's network
// section with that policy's. If the report is not valid, nothing has changed.
// It waits for the command to start.
func (h *Handle) Update(in policy.Input) policy.Report {
	if !h.run.live.awaitStart(math.MaxInt64) {
		return refusedUpdate(invalid("", "%v", errNotStarted))
	}
	return h.run.update(in)
}

// Inspection is a live run's state at one moment, with its secrets masked.
type Inspection struct {
	// Policy has the network section that is in force. It shares its lists with the run: do not change it.
	Policy *policy.Policy
	// Network is what the command has reached and been denied so far.
	Network  Network
	Firewall firewall.Snapshot
}

var errNotStarted = errors.New("the run's command has not started")

// Inspect waits for the command to start. It fails once the run has ended.
func (h *Handle) Inspect() (Inspection, error) {
	if !h.run.live.awaitStart(math.MaxInt64) {
		return Inspection{}, errNotStarted
	}
	return h.run.inspect()
}

func (r *run) inspect() (Inspection, error) {
	network, err := r.network()
	if err != nil {
		return Inspection{}, err
	}
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	snapshot, err := network.Inspect()
	if err != nil {
		return Inspection{}, err
	}
	snapshot.Ruleset = r.secrets.Text(snapshot.Ruleset)
	for _, resolved := range snapshot.Learned {
		for n, name := range resolved.Names {
			resolved.Names[n] = r.secrets.Text(name)
		}
	}
	current := *r.Policy
	current.Network, current.Env = r.live.network, nil
	for _, entry := range r.Policy.Env {
		current.Env = append(current.Env, r.secrets.Text(entry))
	}
	return Inspection{&current, r.networkReport(), snapshot}, nil
}
