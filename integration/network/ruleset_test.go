//go:build integration

package network

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestHostNetworkIsUnchanged(t *testing.T) {
	h := harness.New(t)
	before := h.NetworkState()
	run := h.Start("--allow dual.example", "sh", "-ec", "curl -fso /dev/null dual.example; echo ready; cat")
	during := h.NetworkState()
	run.Wait().Exits(0)
	if diff := cmp.Diff(before, during) + cmp.Diff(before, h.NetworkState()); diff != "" {
		t.Error(diff)
	}
}

func TestRulesetReadsWellInNft(t *testing.T) {
	h := harness.New(t)
	h.Write("policy.yaml", "network: {grants: [web.example, {id: mirror, host: 203.0.113.16/28, ports: [8000-8100]}]}")
	run := h.Start("--policy policy.yaml", "sh", "-c", "echo ready; read -r _; curl -s "+lab.Forbidden4+" web.example; cat")
	list := func() harness.Outcome {
		return h.Exec("ip", "netns", "exec", "postern-"+run.ID, "nft", "list", "ruleset").Exits(0)
	}

	out := list().Says("table inet postern", "policy drop", "set ", "counter ", "comment ", "203.0.113.16/28", "8000-8100", "mirror")
	out.Expect(out.Err == "" && !strings.Contains(out.Out, "Warning"), "no warning")
	out.Expect(strings.Count(out.Out, "\n") <= 150, "a short ruleset")
	out.Expect(!strings.Contains(out.Out, lab.Web4), "no address before its look-up")

	run.Ask("go")
	list().Says(lab.Web4, "web.example")
	run.Wait().Denied(lab.Forbidden4, "not-granted")
}

// The very first thing that the command does is already filtered.
func TestRulesPrecedeTheCommand(t *testing.T) {
	h := harness.New(t)
	for range 20 {
		h.Run("", "bash", "-c", "exec 3<>/dev/tcp/"+lab.Forbidden4+"/80").Denied(lab.Forbidden4, "not-granted").Fails()
	}

	// The ruleset is usually ready long before the container, which would hide a missing wait.
	// So hold the ruleset's transaction until all else in postern has come to a stop.
	harness.EachCaller(t, func(h *harness.Host) {
		const stopped = 2 * time.Second
		var idle *time.Timer
		startedEarly := make(chan bool, 1)
		argv := harness.RunArgv("--write .", []string{"bash", "-c", ">started; exec 3<>/dev/tcp/" + lab.Forbidden4 + "/80"})
		out := h.Intercepted(argv, func(_ *os.Process, call harness.SystemCall) syscall.Errno {
			if idle != nil {
				idle.Reset(stopped)
			} else if call.SendsToNetfilter() {
				release := call.Hold()
				idle = time.AfterFunc(stopped, sync.OnceFunc(func() {
					startedEarly <- h.Exists("started")
					release()
				}))
			}
			return 0
		})
		if len(startedEarly) == 0 {
			h.Fatalf("the run ended without loading a ruleset: %s", out.Err)
		}
		out.Expect(!<-startedEarly, "the command to wait for the ruleset")
		out.Expect(h.Exists("started"), "the command to start after it").Says("denied " + lab.Forbidden4).Fails()
	})
}

func TestNoHelperProgramsAreNeeded(t *testing.T) {
	h := harness.New(t)
	// In a mount namespace of its own, where ip and nft are empty files.
	h.Exec(append([]string{"unshare", "--mount", "sh", "-ec",
		`for tool in ip nft; do mount --bind "$0" "$(command -v $tool)"; done; exec "$@"`, h.Write("empty", "")},
		harness.RunArgv("--allow web.example", []string{"curl", "-fsS", "web.example"})...)...).Prints("hello from web.example")
}
