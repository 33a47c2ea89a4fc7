//go:build integration

package sandbox

import (
	"os"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestNothingIsLeft(t *testing.T) {
	for _, c := range []struct {
		name, flags string
		argv        []string
		status      int
	}{
		{"exit", "", []string{"sh", "-c", harness.DaemonScript + "curl -s web.example"}, 0},
		{"timeout", "--timeout 300ms --grace 50ms", []string{"sh", "-c", harness.DaemonScript + "wait"}, 124},
		{"missing command", "", []string{"no-such-command"}, 127},
		{"missing path", "--read missing", []string{"true"}, 125},
		{"missing workdir", "--workdir /usr/missing", []string{"true"}, 125},
	} {
		t.Run(c.name, func(t *testing.T) {
			h, id := harness.New(t), harness.NewID()
			before := h.Traces(id)
			h.Run(harness.AllResources+" --name "+id+" "+c.flags, c.argv...).Exits(c.status)
			h.ExpectTraces(id, before)
		})
	}
}

func TestNothingIsLeftAfterASignal(t *testing.T) {
	h := harness.New(t)
	before := h.Traces("")
	run := h.Start(harness.AllResources, "sh", "-c", harness.DaemonScript+"echo ready; wait")
	if len(harness.Cgroups(run.ID)) == 0 || !h.Exists("/run/netns/postern-"+run.ID) || !h.Exists("/run/postern/runs/"+run.ID) {
		t.Errorf("a live run's traces are not where these tests look: %v", h.Traces(run.ID))
	}
	run.Signal(syscall.SIGTERM)
	run.Result().Ends("signaled", 143)
	h.ExpectTraces(run.ID, before)
}

func TestNothingIsLeftAfterKill9(t *testing.T) {
	h := harness.New(t)
	before, running, network := h.Traces(""), harness.Processes(), h.NetworkState()
	// Limits come last, so that a broken cleanup leaves no cgroup on the machine.
	for _, flags := range []string{"-a web.example", harness.AllResources} {
		run := h.Start(flags, "sh", "-c", harness.DaemonScript+"echo ready; wait")
		run.Signal(syscall.SIGKILL)
		run.End().Exits(137)

		// The processes die with the runner; the rest may wait for the next run.
		h.ExpectProcesses(running)
		h.Run("", "true").Expect(h.NetworkState() == network, "the host's network as before").Exits(0)
		h.ExpectTraces(run.ID, before)
		if t.Failed() {
			return
		}
		h.Run(flags+" --name "+run.ID, "true").Exits(0)
	}
}

func TestCleanupSparesLiveRuns(t *testing.T) {
	h := harness.New(t)
	run := h.Start(harness.AllResources, "sh", "-c", "echo ready; read -r _; curl -fsS web.example")
	before := h.Traces(run.ID)
	h.Run(harness.AllResources, "true").Exits(0)
	h.ExpectTraces(run.ID, before)
	run.Wait().Prints("hello from web.example")
}

func TestNoTemporaryFileIsLeft(t *testing.T) {
	h := harness.New(t)
	h.Env = []string{"TMPDIR=" + h.Dir}
	out := h.Run(harness.AllResources, "true").Exits(0)
	left, err := os.ReadDir(h.Dir)
	out.Expect(err == nil && len(left) == 0, "an empty folder, got %v, %v", left, err)
}
