//go:build integration

package cgroup

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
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

// A run that ends removes a shared cgroup just when another has found it there.
func TestKernelSharedCgroupOutlastsEachRunButTheLast(t *testing.T) {
	planned, err := Plan("test-"+rand.Text(), Limits{Pids: 8})
	if err != nil {
		t.Fatal(err)
	}
	last := len(planned.folders) - 1
	own := planned.folders[last]
	shared := folder{dir: own.dir + sharedSuffix, v2: own.v2}
	var runs sync.WaitGroup
	for n := range 4 {
		run := folder{dir: filepath.Join(shared.dir, prefix+strconv.Itoa(n)), v2: own.v2}
		g := &Group{append(planned.folders[:last:last], shared, run)}
		runs.Go(func() {
			for range 100 {
				joins, err := g.Create()
				if err != nil || len(joins) != 1 {
					t.Errorf("got %d files, %v", len(joins), err)
					return
				}
				joins[0].Close()
				if err := Remove(g.Dirs()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	runs.Wait()
	if _, err := os.Stat(shared.dir); err == nil {
		t.Errorf("%s is left", shared.dir)
	}
}
