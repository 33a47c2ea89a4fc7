package runner

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"github.com/postern/postern/internal/registry"
	"github.com/postern/postern/policy"
)

// liveState is what requests on the control socket change.
type liveState struct {
	stop chan struct{}

	mu      sync.Mutex
	network *policy.Network
}

func (r *run) answer(request registry.Request) registry.Response {
	response := registry.Response{Run: r.describe()}
	var err error
	switch request.Op {
	case registry.Describe:
	case registry.Inspect:
		err = r.inspect(&response.Run)
	case registry.Stop:
		select {
		case r.live.stop <- struct{}{}:
		default:
		}
	case registry.Update:
		response.Report = new(r.update(request))
	default:
		err = fmt.Errorf("this run's postern does not know %q", request.Op)
	}
	if err != nil {
		response.Error = err.Error()
	}
	return response
}

func (r *run) describe() registry.Run {
	run := registry.Run{
		ID: r.events.id, PID: os.Getpid(), User: r.who.Name, Started: r.began.UTC(),
		Installation: r.Installation, Status: "running",
	}
	for _, arg := range r.Args {
		run.Command = append(run.Command, r.secrets.Text(arg))
	}
	if r.ledger != nil {
		run.Denials = r.ledger.Denials()
	}
	return run
}

func (r *run) inspect(run *registry.Run) error {
	network, err := r.network()
	if err != nil {
		return err
	}
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	snapshot, err := network.Inspect()
	if err != nil {
		return err
	}
	snapshot.Ruleset = r.secrets.Text(snapshot.Ruleset)
	for _, learned := range snapshot.Learned {
		for n, name := range learned.Names {
			learned.Names[n] = r.secrets.Text(name)
		}
	}
	run.Snapshot = &snapshot

	current := *r.Policy
	current.Network, current.Env = r.live.network, nil
	for _, entry := range r.Policy.Env {
		current.Env = append(current.Env, r.secrets.Text(entry))
	}
	if run.Policy, err = json.Marshal(&current); err != nil {
		return err
	}
	run.Network, err = json.Marshal(r.networkReport())
	return err
}

// update admits the new policy here, under the run's own ceilings, so that
// whoever asks cannot leave them out. Updates take effect in the order of
// their admission.
func (r *run) update(request registry.Request) policy.Report {
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	next, report := r.readmit(request)
	if !report.Valid && (request.Policy != nil || r.Reload == nil) {
		return report
	}
	if !report.Valid {
		// The old policy is no longer the installation's, and there is no new one.
		next, _ = policy.Admit(policy.Input{})
	}
	network, err := r.network()
	if err == nil {
		err = network.Update(next.Network)
	}
	if err != nil {
		return refusedUpdate(problemsOf(err)...)
	}
	r.live.network = next.Network
	r.events.send(Event{Type: "updated"})
	return report
}

func refusedUpdate(problems ...policy.Problem) policy.Report {
	return policy.Report{Errors: problems, Warnings: []policy.Problem{}}
}

func (r *run) readmit(request registry.Request) (*policy.Policy, policy.Report) {
	switch {
	case request.Policy == nil && r.Reload == nil:
		return nil, refusedUpdate(invalid("", "the run has no policy to reload"))
	case request.Policy == nil:
		return r.Reload()
	case r.Installation != "":
		return nil, refusedUpdate(invalid("its admin changes it with `postern installation set`", "the run belongs to the installation %s", r.Installation))
	}
	next, report := policy.Admit(policy.Input{File: request.Policy, Ceilings: r.Ceilings})
	if report.Valid && r.changesMoreThanNetwork(next) {
		report.Warnings = append(report.Warnings, policy.Problem{
			Code: "NOT_ENFORCED", Message: "only network is replaced: the run keeps the paths, variables, user and limits that it started with",
		})
	}
	return next, report
}

// changesMoreThanNetwork is false for a file that has only a network, and for
// the run's own policy with another one.
func (r *run) changesMoreThanNetwork(next *policy.Policy) bool {
	bare, _ := policy.Admit(policy.Input{})
	own := *r.Policy
	bare.Network, own.Network = next.Network, next.Network
	return next.Digest() != bare.Digest() && next.Digest() != own.Digest()
}
