//go:build integration

package sandbox

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestTimeoutSendsTermThenKill(t *testing.T) {
	h := harness.New(t)
	h.Run("--timeout 200ms", "sleep", "1000").Ends("timeout", 124)
	h.Run("--timeout 1m", "true").Ends("exited", 0)
	h.Sh("--timeout 1s --grace 1m", `trap 'sleep 0.2; echo tidied; exit 0' TERM; sleep 1000 & wait`).Ends("timeout", 124).Says("tidied")
	h.Sh("--timeout 500ms --grace 100ms", `trap '' TERM; sleep 1000`).Ends("timeout", 124)
}

func TestMemoryLimit(t *testing.T) {
	h := harness.New(t)
	const script = `print(len(b"x" * (100 << 20)) >> 20)`
	h.Python("--memory 48MiB", script).Ends("oom", 137)
	r := h.Python("--memory 256MiB", script)
	r.Prints("100").Expect(r.Usage.PeakMemoryBytes >= 100<<20, "a peak above 100 MiB, got %d", r.Usage.PeakMemoryBytes)
}

func TestPidsLimit(t *testing.T) {
	h := harness.New(t)
	const script = `
import signal
children = 0
try:
    while children < 40:
        if os.fork() == 0:
            signal.pause()
        children += 1
except BlockingIOError:
    pass
print(children)`
	h.Python("--pids 10", script).Prints("9")
	h.Python("", script).Prints("40")
}

// The kernel's own count of throttled periods shows the limit at work, with no stopwatch.
func TestCPULimit(t *testing.T) {
	h := harness.New(t)
	run := h.Start("--cpus 0.1", "sh", "-c", "echo ready; while :; do :; done")
	groups := harness.Cgroups(run.ID)
	if len(groups) != 1 {
		t.Fatalf("want one cgroup, got %v", groups)
	}
	h.Exec("sh", "-c", `cd "$0"; cat cpu.max || echo $(cat cpu.cfs_quota_us cpu.cfs_period_us)`, groups[0]).Prints("10000 100000")
	h.Eventually(func() error {
		return h.Command("grep", "-q", "^nr_throttled [1-9]", filepath.Join(groups[0], "cpu.stat")).Run()
	})
}

func TestScratchLimitIsShared(t *testing.T) {
	h := harness.New(t)
	for _, second := range strings.Fields("$HOME /var/tmp /dev/shm") {
		script := "head -c 6M /dev/zero >/tmp/a; echo first; head -c 6M /dev/zero >" + second + "/b"
		h.Sh("--scratch 8MiB", script).Fails().Says("first", "No space left")
		h.Sh("--scratch 16MiB", script).Exits(0)
	}
}
