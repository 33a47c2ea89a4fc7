package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func describeView(v View) (lines []string) {
	for _, step := range v.Steps {
		lines = append(lines, fmt.Sprint(step.Kind, " ", step.Path, " ", step.Source))
	}
	for _, name := range slices.Sorted(maps.Keys(v.Files)) {
		lines = append(lines, fmt.Sprintf("cover %s %s", name, v.Files[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(v.NewFiles)) {
		lines = append(lines, fmt.Sprintf("file %s %s", name, v.NewFiles[name]))
	}
	for n, line := range lines {
		lines[n] = strings.TrimSpace(strings.ReplaceAll(line, ViewDir, "@"))
	}
	return lines
}

func TestView(t *testing.T) {
	v1 := hybrid.with(tree{
		"/cg/memory/job/memory.limit_in_bytes": "9223372036854771712", "/cg/cpuset/other/tasks": "", "/cg/pids/pids.max": "100",
	})
	for _, c := range []struct {
		name string
		tree tree
		own  string
		want []string
	}{
		{"v1 without a limit", v1, "", nil},
		{"v2 without a limit", unified, "", nil},
		{"no cgroups", tree{}, "", nil},
		{
			"v1, with the run's memory limit and the caller's CPU limit",
			v1.with(tree{"/cg/memory/job/postern-a/memory.limit_in_bytes": "4096", "/cg/cpu/job/cpu.cfs_quota_us": "50000"}),
			"/cg/memory/job/postern-a",
			[]string{
				"system @/cpu,cpuacct /cg/cpu/job", "system @/cpuset /cg/cpuset/other", "system @/pids /cg/pids", "hidden @",
				"system @/memory /cg/memory/job/postern-a", "link @/cpu @/cpu,cpuacct", "link @/cpuacct @/cpu,cpuacct",
				"file @/cpu,cpuacct/cpu.cfs_period_us 100000", "file @/cpu,cpuacct/cpu.cfs_quota_us 50000",
			},
		},
		{
			"v2, inherited",
			unified.with(tree{"/cg/user/memory.max": "4096"}), "",
			[]string{
				"system @ /cg/user/session", "hidden @",
				"file @/cgroup.controllers cpu memory pids", "file @/memory.high max", "file @/memory.max 4096",
				"file @/user/session/cgroup.controllers cpu memory pids",
				"file @/user/session/memory.high max", "file @/user/session/memory.max 4096",
			},
		},
		{
			"v2, where an ancestor's limit is the tighter",
			unified.with(tree{"/cg/user/memory.max": "4096", "/cg/user/postern-a/memory.max": "8192"}), "/cg/user/postern-a",
			[]string{
				"system @ /cg/user/postern-a", "hidden @/user",
				"link @/user/postern-a/memory.current @/memory.current", "link @/user/postern-a/memory.stat @/memory.stat",
				"link @/user/postern-a/memory.swap.max @/memory.swap.max", "link @/user/postern-a/cpu.stat @/cpu.stat",
				"link @/user/postern-a/pids.current @/pids.current",
				"cover @/cgroup.controllers cpu memory pids", "cover @/memory.max 4096",
				"file @/user/postern-a/cgroup.controllers cpu memory pids",
				"file @/user/postern-a/memory.high max", "file @/user/postern-a/memory.max 4096",
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var g *Group
			if c.own != "" {
				g = &Group{[]folder{{dir: c.own}}}
			}
			view := g.view(c.tree.host("", nil), func(dir string) error {
				if dir != c.own+"/user" {
					return errors.New("not the mount point")
				}
				return nil
			})
			if diff := cmp.Diff(c.want, describeView(view)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestNoViewOfAPrivateCgroup(t *testing.T) {
	h := unified.with(tree{"/cg/user/memory.max": "4096"}).host("", nil)
	h.files.(fstest.MapFS)["cg/user"] = &fstest.MapFile{Mode: fs.ModeDir | 0o700}
	if view := (*Group)(nil).view(h, nil); view.Steps != nil {
		t.Error(view)
	}
}
