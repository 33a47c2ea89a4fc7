//go:build integration

package integration

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTimeoutSendsTermThenKill(t *testing.T) {
	h := newHost(t)
	h.run("--timeout 200ms", "sleep", "1000").ends("timeout", 124)
	h.run("--timeout 1m", "true").ends("exited", 0)
	h.sh("--timeout 1s --grace 1m", `trap 'sleep 0.2; echo tidied; exit 0' TERM; sleep 1000 & wait`).ends("timeout", 124).says("tidied")
	h.sh("--timeout 500ms --grace 100ms", `trap '' TERM; sleep 1000`).ends("timeout", 124)
}

func TestMemoryLimit(t *testing.T) {
	h := newHost(t)
	const script = `print(len(b"x" * (100 << 20)) >> 20)`
	h.python("--memory 48MiB", script).ends("oom", 137)
	r := h.python("--memory 256MiB", script)
	r.prints("100").expect(r.Usage.PeakMemoryBytes >= 100<<20, "a peak above 100 MiB, got %d", r.Usage.PeakMemoryBytes)
}

func TestPidsLimit(t *testing.T) {
	h := newHost(t)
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
	h.python("--pids 10", script).prints("9")
	h.python("", script).prints("40")
}

// The kernel's own count of throttled periods shows the limit at work, with no stopwatch.
func TestCPULimit(t *testing.T) {
	h := newHost(t)
	run := h.start("--cpus 0.1", "sh", "-c", "echo ready; while :; do :; done")
	groups := cgroups(run.id)
	if len(groups) != 1 {
		t.Fatalf("want one cgroup, got %v", groups)
	}
	h.exec("sh", "-c", `cd "$0"; cat cpu.max || echo $(cat cpu.cfs_quota_us cpu.cfs_period_us)`, groups[0]).prints("10000 100000")
	h.eventually(func() error {
		return h.command("grep", "-q", "^nr_throttled [1-9]", filepath.Join(groups[0], "cpu.stat")).Run()
	})
}

func TestScratchLimitIsShared(t *testing.T) {
	h := newHost(t)
	for _, second := range strings.Fields("$HOME /var/tmp /dev/shm") {
		script := "head -c 6M /dev/zero >/tmp/a; echo first; head -c 6M /dev/zero >" + second + "/b"
		h.sh("--scratch 8MiB", script).fails().says("first", "No space left")
		h.sh("--scratch 16MiB", script).exits(0)
	}
}
