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
	// reloading keeps reloads in the order in which they read the store.
	reloading sync.Mutex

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
		if request.Policy == nil {
			response.Report = new(r.reload(true))
		} else {
			response.Report = new(r.update(*request.Policy))
		}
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
