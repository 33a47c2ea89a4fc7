package cgroup

import (
	"fmt"
	iofs "io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/fs"
)

// ViewDir is where runtimes look for their limits.
const ViewDir = "/sys/fs/cgroup"

// View is what a sandbox has at [ViewDir]: the run's own cgroups, and files with
// the limits that are in force, inherited ones included.
//
// The JVM and Go look for a cgroup mount in mountinfo, and the JVM wants one for
// each controller. So where the command stays in the caller's cgroup, that is
// mounted too, and then covered, as it describes other processes.
type View struct {
	// Steps are System, Link and Hidden ones.
	Steps []fs.Step
	// Files cover files of the run's cgroups. NewFiles go in the Hidden folders.
	Files, NewFiles map[string][]byte
}

// View returns an empty view if the command has no limit. Call it after Create.
func (g *Group) View() View { return g.view(host{files: os.DirFS("/")}, makeCgroup) }

// hierarchy is the command's place in one hierarchy.
type hierarchy struct {
	position
	controllers []string
	// own is set if the cgroup is the run's.
	own bool
	// limits has the tightest value on the way up, by the name of its file.
	limits map[string]string
}

func (g *Group) view(h host, mkdir func(dir string) error) View {
	all := g.hierarchies(h)
	limited := slices.ContainsFunc(all, func(y hierarchy) bool { return len(y.limits) > 0 })
	if !limited || slices.ContainsFunc(all, h.isPrivate) {
		return View{}
	}
	v := View{Files: map[string][]byte{}, NewFiles: map[string][]byte{}}
	if all[0].v2 {
		v.addV2(h, all[0], mkdir)
	} else {
		v.addV1(h, all)
	}
	return v
}

// hierarchies returns the v1 ones or the unified one, whichever has the memory controller.
func (g *Group) hierarchies(h host) (all []hierarchy) {
	mounts, err := h.mounts()
	if err != nil {
		return nil
	}
	membership := h.read("/proc/self", "cgroup")
	for _, controller := range []string{"memory", "cpu", "cpuacct", "cpuset", "pids"} {
		p, found := locate(membership, mounts, controller)
		if !found || len(all) > 0 && p.v2 != all[0].v2 {
			continue
		}
		n := slices.IndexFunc(all, func(y hierarchy) bool { return y.mount == p.mount })
		if n < 0 {
			n, all = len(all), append(all, g.placeIn(p))
		}
		all[n].controllers = append(all[n].controllers, controller)
		h.readLimits(all[n], controller)
	}
	return all
}

// placeIn returns where the command will be, given where the caller is.
func (g *Group) placeIn(p position) hierarchy {
	y := hierarchy{position: p, limits: map[string]string{}}
	for _, dir := range g.Dirs() {
		if !isShared(dir) && strings.HasPrefix(dir, p.mount+"/") {
			y.dir, y.own = dir, true
		}
	}
	return y
}

// isPrivate reports whether the stage, which may be another user, could fail to reach the cgroup.
func (h host) isPrivate(y hierarchy) bool {
	return slices.ContainsFunc(y.levels(), func(dir string) bool {
		info, err := iofs.Stat(h.files, dir[1:])
		return err != nil || info.Mode()&0o001 == 0
	})
}

// readLimits adds one controller's limits to y.
func (h host) readLimits(y hierarchy, controller string) {
	switch {
	case controller == "memory" && y.v2:
		h.readLeast(y, "memory.max")
		h.readLeast(y, "memory.high")
	case controller == "memory":
		h.readLeast(y, "memory.limit_in_bytes")
	case controller == "cpu":
		h.readShare(y)
	case controller == "pids" && y.own:
		// systemd gives every unit a limit on tasks, which no runtime plans by.
		h.readLeast(y, "pids.max")
	}
}

func (h host) readLeast(y hierarchy, file string) {
	least := int64(1 << 62) // v1 shows no limit as a larger number
	for _, dir := range y.levels() {
		if n, ok := h.number(dir, file); ok && n < least {
			least, y.limits[file] = n, strconv.FormatInt(n, 10)
		}
	}
}

func (h host) readShare(y hierarchy) {
	none := cpuShare{mostQuota, 1}
	share := none
	for _, dir := range y.levels() {
		if y.v2 {
			share = share.tighter(h.read(dir, "cpu.max"))
		} else if quota, ok := h.number(dir, "cpu.cfs_quota_us"); ok {
			share = share.tighter(fmt.Sprint(quota, " ", h.read(dir, "cpu.cfs_period_us")))
		}
	}
	switch {
	case share == none:
	case y.v2:
		y.limits["cpu.max"] = fmt.Sprint(share.quota, share.period)
	default:
		y.limits["cpu.cfs_quota_us"], y.limits["cpu.cfs_period_us"] = fmt.Sprint(share.quota), fmt.Sprint(share.period)
	}
}

// addV1 gives each hierarchy a folder that is named after its controllers.
func (v *View) addV1(h host, all []hierarchy) {
	dirOf := func(y hierarchy) string { return path.Join(ViewDir, strings.Join(y.controllers, ",")) }
	for _, y := range all {
		if !y.own {
			v.add(fs.System, dirOf(y), y.dir)
		}
	}
	if len(v.Steps) > 0 {
		v.add(fs.Hidden, ViewDir, "")
	}
	for _, y := range all {
		if y.own {
			v.mountOwn(h, y, dirOf(y))
		} else {
			v.writeLimits(y, dirOf(y))
		}
		if len(y.controllers) > 1 {
			for _, controller := range y.controllers {
				v.add(fs.Link, path.Join(ViewDir, controller), dirOf(y))
			}
		}
	}
}

// addV2 puts the limits in two places. Go and Python's libraries read them in
// ViewDir. Node, Rust and the JVM append the path in /proc/self/cgroup to that.
func (v *View) addV2(h host, y hierarchy, mkdir func(dir string) error) {
	// Newer JVMs ignore every limit unless this lists cpu, as the top cgroup's does.
	y.limits["cgroup.controllers"] = h.read(y.mount, "cgroup.controllers")
	name := path.Join(y.root, y.dir[len(y.mount):])
	full := path.Join(ViewDir, name)
	if !y.own {
		v.add(fs.System, ViewDir, y.dir)
		v.add(fs.Hidden, ViewDir, "")
		v.writeLimits(y, ViewDir)
		v.writeLimits(y, full)
		return
	}
	// They also check ViewDir's type with statfs, so it has to be the cgroup itself.
	// The longer path then needs a mount point in it, which is an empty cgroup.
	v.mountOwn(h, y, ViewDir)
	first, _, _ := strings.Cut(name[1:], "/")
	if mkdir(path.Join(y.dir, first)) != nil {
		return
	}
	v.add(fs.Hidden, path.Join(ViewDir, first), "")
	v.writeLimits(y, full)
	for _, file := range []string{"memory.current", "memory.stat", "memory.swap.max", "cpu.stat", "pids.current"} {
		v.add(fs.Link, path.Join(full, file), path.Join(ViewDir, file))
	}
}

func (v *View) add(kind fs.Kind, name, source string) {
	v.Steps = append(v.Steps, fs.Step{Kind: kind, Path: name, Source: source})
}

// mountOwn shows the run's cgroup. Most runtimes read no ancestor, so a tighter limit there covers the run's.
func (v *View) mountOwn(h host, y hierarchy, dir string) {
	v.add(fs.System, dir, y.dir)
	for file, value := range y.limits {
		if h.read(y.dir, file) != value {
			v.Files[path.Join(dir, file)] = []byte(value + "\n")
		}
	}
}

func (v *View) writeLimits(y hierarchy, dir string) {
	write := func(file, value string) { v.NewFiles[path.Join(dir, file)] = []byte(value + "\n") }
	// Node ignores the memory limit unless it can read both the hard and the soft one.
	if y.v2 {
		write("memory.max", "max")
		write("memory.high", "max")
	} else if limit, ok := y.limits["memory.limit_in_bytes"]; ok {
		write("memory.soft_limit_in_bytes", limit)
	}
	for file, value := range y.limits {
		write(file, value)
	}
}
