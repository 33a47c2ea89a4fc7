//go:build integration

package cgroup

import (
	"crypto/rand"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

func TestKernelEnforcesAndForgets(t *testing.T) {
	name := "test-" + rand.Text()
	g, err := Plan(name, Limits{Memory: 16 << 20, CPUs: 1, Pids: 8})
	if err != nil {
		t.Fatal(err)
	}
	joins, err := g.Create()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := g.Create(); err == nil {
		t.Error("a cgroup that already existed was taken over")
	}

	// dd holds one block in memory.
	cmd := exec.Command("sh", "-ec", `for fd in $(seq 3 $(($0 + 2))); do echo 0 >&$fd; done
		cat /proc/self/cgroup; exec dd if=/dev/zero of=/dev/null bs=64M count=1`, strconv.Itoa(len(joins)))
	cmd.ExtraFiles = joins
	out, err := cmd.CombinedOutput()
	for _, join := range joins {
		join.Close()
	}
	if err == nil || strings.Count(string(out), prefix+name) != len(joins) {
		t.Errorf("want a process killed inside every cgroup, got %v\n%s", err, out)
	}
	if s := g.Stats(); s.OOMKills != 1 || s.PeakMemory < 8<<20 {
		t.Errorf("got %+v", s)
	}

	if err := Remove(g.Dirs()); err != nil {
		t.Error(err)
	}
	for _, dir := range g.Dirs() {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}
