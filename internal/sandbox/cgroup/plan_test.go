package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
)

type tree map[string]string

func (t tree) with(more tree) tree {
	all := maps.Clone(t)
	maps.Copy(all, more)
	return all
}

// host lets the caller write below owned, and fails with refusal elsewhere.
func (t tree) host(owned string, refusal error) host {
	files := fstest.MapFS{}
	for name, text := range t {
		files[name[1:]] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return host{files: files, writable: func(path string) error {
		if owned != "" && strings.HasPrefix(path, owned) {
			return nil
		}
		return refusal
	}}
}

func mount(root, point, kind, options string) string {
	return fmt.Sprintf("40 36 0:36 %s %s rw - %s %[3]s %s\n", root, point, kind, options)
}

var (
	hybrid = tree{
		"/proc/self/cgroup": "8:pids:/\n4:memory:/job\n3:cpuset:/other\n1:cpu,cpuacct:/job\n0::/",
		"/proc/self/mountinfo": mount("/", "/cg/cpu", "cgroup", "rw,cpu,cpuacct") + mount("/", "/cg/cpuset", "cgroup", "rw,cpuset") +
			mount("/", "/cg/memory", "cgroup", "rw,memory") + mount("/", "/cg/pids", "cgroup", "rw,pids") +
			mount("/", "/cg/unified", "cgroup2", "rw"),
		"/cg/cpu/job/cpu.cfs_quota_us":  "-1",
		"/cg/cpu/job/cpu.cfs_period_us": "100000",
	}
	unified = tree{
		"/proc/self/cgroup":               "0::/user/session",
		"/proc/self/mountinfo":            mount("/", "/cg", "cgroup2", "rw"),
		"/cg/cgroup.controllers":          "cpu memory pids",
		"/cg/cgroup.subtree_control":      "cpu memory pids",
		"/cg/user/cgroup.type":            "domain",
		"/cg/user/cgroup.subtree_control": "memory pids",
		"/cg/user/session/cgroup.type":    "domain",
		"/cg/user/session/memory.max":     "max",
	}
)

func TestPlan(t *testing.T) {
	for _, c := range []struct {
		name   string
		tree   tree
		limits Limits
		want   []string
	}{
		{"v1 nests in each hierarchy", hybrid, Limits{4096, 1.5, 9}, []string{
			"/cg/memory/job/postern-x memory.limit_in_bytes=4096 memory.memsw.limit_in_bytes=4096 memory.swappiness=0 memory.oom_control=0",
			"/cg/pids/postern-x pids.max=9",
			"/cg/cpu/job/postern-x cpu.cfs_period_us=100000 cpu.cfs_quota_us=150000",
		}},
		{"v1 stays within an ancestor's share", hybrid.with(tree{"/cg/cpu/cpu.cfs_quota_us": "25000", "/cg/cpu/cpu.cfs_period_us": "50000"}),
			Limits{CPUs: 2}, []string{"/cg/cpu/job/postern-x cpu.cfs_period_us=50000 cpu.cfs_quota_us=25000"}},
		{"a container sees a subtree; a tiny share", hybrid.with(tree{"/proc/self/mountinfo": mount("/job", "/cg/cpu", "cgroup", "rw,cpu")}),
			Limits{CPUs: 0.005}, []string{"/cg/cpu/postern-x cpu.cfs_period_us=1000000 cpu.cfs_quota_us=5000"}},
		{"v2 root has children", unified.with(tree{"/proc/self/cgroup": "0::/"}),
			Limits{4096, 0.5, 9}, []string{"/cg/postern-x memory.max=4096 memory.swap.max=0 pids.max=9 cpu.max=50000 100000"}},
		{"v2 takes the nearest ancestor", unified, Limits{Pids: 1 << 40}, []string{"/cg/user/postern-x pids.max=4194304"}},
		{"v2 passes a threaded domain", unified.with(tree{"/cg/user/session/cgroup.type": "domain threaded", "/cg/user/session/cgroup.subtree_control": "pids"}),
			Limits{Pids: 9}, []string{"/cg/user/postern-x pids.max=9"}},
		{"v2 copies each level that it leaves", unified.with(tree{
			"/cg/user/memory.max": "8192", "/cg/user/cpu.max": "20000 100000", "/cg/user/session/pids.max": "70",
		}), Limits{CPUs: 1, Pids: 60}, []string{
			"/cg/COPY cpu.max=20000 100000 memory.max=8192 cgroup.subtree_control=+cpu +memory +pids",
			"/cg/COPY/COPY pids.max=70 cgroup.subtree_control=+cpu +memory +pids",
			"/cg/COPY/COPY/postern-x pids.max=60 cpu.max=100000 100000",
		}},
		{"v2 copies the limits of every controller", unified.with(tree{
			"/cg/user/session/io.max":          "8:0 rbps=max wbps=512\n8:16 rbps=9 wbps=max",
			"/cg/user/session/cpuset.cpus":     "0-1,3",
			"/cg/user/session/cpuset.mems":     "",
			"/cg/user/session/cpu.max":         "max 100000",
			"/cg/user/session/hugetlb.2MB.max": "0",
			"/cg/user/session/misc.max":        "sev max\nsev_es 2",
			"/cg/user/session/rdma.max":        "mlx4_0 hca_handle=max hca_object=max",
			"/cg/user/session/memory.high":     "4096",
			"/cg/user/session/memory.current":  "77",
		}), Limits{Pids: 9}, []string{
			"/cg/user/COPY cpuset.cpus=0-1,3 hugetlb.2MB.max=0 io.max=8:0 rbps=max wbps=512 io.max=8:16 rbps=9 wbps=max " +
				"memory.high=4096 misc.max=sev_es 2 cgroup.subtree_control=+memory +pids",
			"/cg/user/COPY/postern-x pids.max=9",
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			g, err := plan(c.tree.host("/", nil), "x", c.limits)
			if err != nil {
				t.Fatal(err)
			}
			got := g.Dirs()
			for i, f := range g.folders {
				got[i] = regexp.MustCompile(`postern-\w+\.shared`).ReplaceAllString(got[i], "COPY")
				for _, s := range f.settings {
					got[i] += " " + s.file + "=" + s.value
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRunsShareACopyOnlyOfTheSameCgroupAndLimits(t *testing.T) {
	service := unified.with(tree{"/cg/user/session/pids.max": "70", "/cg/user/other/pids.max": "70"})
	copyFor := func(files tree, user int, name string, l Limits) string {
		h := files.host("/", nil)
		h.user = user
		g, err := plan(h, name, l)
		if err != nil {
			t.Fatal(err)
		}
		return g.Dirs()[0]
	}
	first := copyFor(service, 0, "x", Limits{Pids: 9})
	if second := copyFor(service, 0, "y", Limits{Memory: 4096}); second != first {
		t.Errorf("two runs of one service got %s and %s", first, second)
	}
	for what, other := range map[string]string{
		"user":   copyFor(service, 1, "x", Limits{Pids: 9}),
		"limit":  copyFor(service.with(tree{"/cg/user/session/pids.max": "71"}), 0, "x", Limits{Pids: 9}),
		"cgroup": copyFor(service.with(tree{"/proc/self/cgroup": "0::/user/other"}), 0, "x", Limits{Pids: 9}),
	} {
		if other == first {
			t.Errorf("another %s got the same copy", what)
		}
	}
}

func TestRefusalGivesRemedy(t *testing.T) {
	container := unified.with(tree{"/proc/self/cgroup": "0::/", "/cg/cgroup.subtree_control": ""})
	for want, h := range map[string]host{
		"with sudo":                  hybrid.host("", unix.EACCES),
		"writable cgroup":            hybrid.host("", unix.EROFS),
		"read-only":                  container.host("", unix.EROFS),
		"systemd-run --user --scope": unified.host("", unix.EACCES),
		"Delegate=memory":            unified.with(tree{"/cg/user/session/cgroup.controllers": "pids"}).host("/cg/user/session", unix.EACCES),
		`"+memory"`:                  container.host("/", nil),
		"lacks a controller":         container.with(tree{"/cg/cgroup.controllers": "pids"}).host("/", nil),
		"not mounted":                unified.with(tree{"/proc/self/cgroup": "0::/../outside"}).host("/", nil),
	} {
		_, err := plan(h, "x", Limits{Memory: 4096})
		var p policy.Problem
		if !errors.As(err, &p) || p.Code != "HOST_UNSUPPORTED" || !strings.Contains(p.Message+p.Hint, want) {
			t.Errorf("got %#v, want HOST_UNSUPPORTED with %q", err, want)
		}
	}
}

func TestStats(t *testing.T) {
	h := tree{
		"/v1/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2", "/v1/memory.max_usage_in_bytes": "77",
		"/v2/memory.events": "oom 5\noom_kill 2\noom_group_kill 0", "/v2/memory.peak": "77",
	}.host("", nil)
	for _, folders := range [][]folder{{{dir: "/v1"}, {dir: "/pids"}}, {{dir: "/v2", v2: true}}} {
		if got := (&Group{folders}).stats(h); got != (Stats{2, 77}) {
			t.Errorf("%s: got %+v", folders[0].dir, got)
		}
	}
}

func TestNoLimitsNeedNoCgroup(t *testing.T) {
	g, err := Plan("x", Limits{})
	joins, createErr := g.Create()
	if g != nil || err != nil || joins != nil || createErr != nil || g.Dirs() != nil || g.Stats() != (Stats{}) {
		t.Errorf("got %v, %v, %v, %v", g, err, joins, createErr)
	}
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	// An ordinary folder has no control files, so the first write fails.
	dir := filepath.Join(t.TempDir(), "postern-x")
	_, err := (&Group{[]folder{{dir: dir, settings: []setting{set("pids.max", 1)}}}}).Create()
	if _, statErr := os.Stat(dir); err == nil || statErr == nil {
		t.Errorf("Create: %v; stat: %v", err, statErr)
	}
}

func TestRemoveTakesOnlyOurs(t *testing.T) {
	foreign := t.TempDir()
	if err := Remove([]string{filepath.Join(foreign, "postern-absent")}); err != nil {
		t.Error(err)
	}
	err := Remove([]string{foreign})
	if _, statErr := os.Stat(foreign); err == nil || statErr != nil {
		t.Errorf("Remove: %v; stat: %v", err, statErr)
	}
}
