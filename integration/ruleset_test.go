//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/integration/internal/lab"
)

func TestHostNetworkIsUnchanged(t *testing.T) {
	h := newHost(t)
	before := h.networkState()
	run := h.start("--allow dual.example", "sh", "-ec", "curl -fso /dev/null dual.example; echo ready; cat")
	during := h.networkState()
	run.wait().exits(0)
	if diff := cmp.Diff(before, during) + cmp.Diff(before, h.networkState()); diff != "" {
		t.Error(diff)
	}
}

func TestRulesetReadsWellInNft(t *testing.T) {
	h := newHost(t)
	h.write("policy.yaml", "network: {grants: [web.example, {id: mirror, host: 203.0.113.16/28, ports: [8000-8100]}]}")
	run := h.start("--policy policy.yaml", "sh", "-c", "echo ready; read -r _; curl -s "+lab.Forbidden4+" web.example; cat")
	list := func() outcome {
		return h.exec("ip", "netns", "exec", "postern-"+run.id, "nft", "list", "ruleset").exits(0)
	}

	out := list().says("table inet postern", "policy drop", "set ", "counter ", "comment ", "203.0.113.16/28", "8000-8100", "mirror")
	out.expect(out.stderr == "" && !strings.Contains(out.stdout, "Warning"), "no warning")
	out.expect(strings.Count(out.stdout, "\n") <= 150, "a short ruleset")
	out.expect(!strings.Contains(out.stdout, lab.Web4), "no address before its look-up")

	run.ask("go")
	list().says(lab.Web4, "web.example")
	run.wait().denied(lab.Forbidden4, "not-granted")
}

// The very first thing that the command does is already filtered.
func TestRulesPrecedeTheCommand(t *testing.T) {
	h := newHost(t)
	for range 20 {
		h.run("", "bash", "-c", "exec 3<>/dev/tcp/"+lab.Forbidden4+"/80").denied(lab.Forbidden4, "not-granted").fails()
	}
}

func TestNoHelperProgramsAreNeeded(t *testing.T) {
	h := newHost(t)
	// In a mount namespace of its own, where ip and nft are empty files.
	h.exec(append([]string{"unshare", "--mount", "sh", "-ec",
		`for tool in ip nft; do mount --bind "$0" "$(command -v $tool)"; done; exec "$@"`, h.write("empty", "")},
		runArgv("--allow web.example", []string{"curl", "-fsS", "web.example"})...)...).prints("hello from web.example")
}
