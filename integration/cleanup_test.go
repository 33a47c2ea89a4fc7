//go:build integration

package integration

import (
	"os"
	"syscall"
	"testing"
)

func TestNothingIsLeft(t *testing.T) {
	for _, c := range []struct {
		name, flags string
		argv        []string
		status      int
	}{
		{"exit", "", []string{"sh", "-c", daemon + "curl -s web.example"}, 0},
		{"timeout", "--timeout 300ms --grace 50ms", []string{"sh", "-c", daemon + "wait"}, 124},
		{"missing command", "", []string{"no-such-command"}, 127},
		{"missing path", "--read missing", []string{"true"}, 125},
		{"missing workdir", "--workdir /usr/missing", []string{"true"}, 125},
	} {
		t.Run(c.name, func(t *testing.T) {
			h, id := newHost(t), newID()
			before := h.traces(id)
			h.run(everything+" --name "+id+" "+c.flags, c.argv...).exits(c.status)
			h.expectTraces(id, before)
		})
	}
}

func TestNothingIsLeftAfterASignal(t *testing.T) {
	h := newHost(t)
	before := h.traces("")
	run := h.start(everything, "sh", "-c", daemon+"echo ready; wait")
	if len(cgroups(run.id)) == 0 || !h.exists("/run/netns/postern-"+run.id) || !h.exists("/run/postern/runs/"+run.id) {
		t.Errorf("a live run's traces are not where these tests look: %v", h.traces(run.id))
	}
	run.signal(syscall.SIGTERM)
	run.result().ends("signaled", 143)
	h.expectTraces(run.id, before)
}

func TestNothingIsLeftAfterKill9(t *testing.T) {
	h := newHost(t)
	before, running, network := h.traces(""), processes(), h.networkState()
	// Limits come last, so that a broken cleanup leaves no cgroup on the machine.
	for _, flags := range []string{"-a web.example", everything} {
		run := h.start(flags, "sh", "-c", daemon+"echo ready; wait")
		run.signal(syscall.SIGKILL)
		run.end().exits(137)

		// The processes die with the runner; the rest may wait for the next run.
		h.expectProcesses(running)
		h.run("", "true").expect(h.networkState() == network, "the host's network as before").exits(0)
		if h.expectTraces(run.id, before); t.Failed() {
			return
		}
		h.run(flags+" --name "+run.id, "true").exits(0)
	}
}

func TestCleanupSparesLiveRuns(t *testing.T) {
	h := newHost(t)
	run := h.start(everything, "sh", "-c", "echo ready; read -r _; curl -fsS web.example")
	before := h.traces(run.id)
	h.run(everything, "true").exits(0)
	h.expectTraces(run.id, before)
	run.wait().prints("hello from web.example")
}

func TestNoTemporaryFileIsLeft(t *testing.T) {
	h := newHost(t)
	h.env = []string{"TMPDIR=" + h.dir}
	out := h.run(everything, "true").exits(0)
	left, err := os.ReadDir(h.dir)
	out.expect(err == nil && len(left) == 0, "an empty folder, got %v, %v", left, err)
}
