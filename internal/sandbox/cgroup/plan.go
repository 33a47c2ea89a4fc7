package cgroup

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// The kernel's bounds. Times are in microseconds.
const (
	usualPeriod   = 100_000
	longestPeriod = 1_000_000
	leastQuota    = 1_000
	mostQuota     = 1<<44 - 1
	mostPids      = 4 << 20
)

func (l Limits) controllers() (names []string) {
	if l.Memory > 0 {
		names = append(names, "memory")
	}
	if l.Pids > 0 {
		names = append(names, "pids")
	}
	if l.CPUs > 0 {
		names = append(names, "cpu")
	}
	return names
}

func plan(h host, name string, l Limits) (*Group, error) {
	if name == "" || strings.ContainsAny(name, "/\n") {
		return nil, fmt.Errorf("%q cannot name a cgroup", name)
	}
	if l.CPUs > 0 && l.CPUs*longestPeriod < leastQuota {
		return nil, unsupported([]string{"cpu"}, "the kernel's smallest share is 0.001 CPUs", "raise --cpus")
	}
	h.unread = new(error)
	mounts, err := h.mounts()
	if err != nil {
		return nil, fmt.Errorf("find the cgroup mounts: %w", err)
	}

	// Controllers that share a hierarchy share a cgroup.
	var positions []position
	controllers := map[position][]string{}
	membership := h.read("/proc/self", "cgroup")
	for _, c := range l.controllers() {
		p, ok := locate(membership, mounts, c)
		if !ok {
			return nil, unsupported([]string{c}, "postern's own cgroup is not mounted here",
				"mount the cgroup file system at /sys/fs/cgroup, or drop the limit")
		}
		if controllers[p] == nil {
			positions = append(positions, p)
		}
		controllers[p] = append(controllers[p], c)
	}

	g := &Group{}
	for _, p := range positions {
		place := h.placeV1
		if p.v2 {
			place = h.placeV2
		}
		folders, err := place(p, controllers[p], prefix+name, l)
		if err != nil {
			return nil, err
		}
		g.folders = append(g.folders, folders...)
	}
	if *h.unread != nil { // It may have held a limit of the caller's, which the run would escape.
		return nil, fmt.Errorf("read the caller's limits: %w", *h.unread)
	}
	return g, nil
}

// placeV1 nests under the caller's cgroup, whose own limits then still hold.
func (h host) placeV1(p position, controllers []string, name string, l Limits) ([]folder, error) {
	if err := h.writable(p.dir); err != nil {
		return nil, unwritable(controllers, p.dir, err, "run postern with sudo, or drop the limit")
	}
	var settings []setting
	for _, c := range controllers {
		switch c {
		case "memory":
			settings = append(settings,
				set("memory.limit_in_bytes", l.Memory),
				setting{"memory.memsw.limit_in_bytes", strconv.FormatInt(l.Memory, 10), true},
				// Both are inherited. The first keeps pages out of swap where it
				// is not accounted; without the second the command could hang at its limit.
				setting{"memory.swappiness", "0", true},
				setting{"memory.oom_control", "0", true})
		case "pids":
			settings = append(settings, set("pids.max", min(l.Pids, mostPids)))
		case "cpu":
			// v1 rejects a share above an ancestor's.
			share := shareOf(l.CPUs)
			for _, dir := range p.levels() {
				share = share.tighter(h.read(dir, "cpu.cfs_quota_us") + " " + h.read(dir, "cpu.cfs_period_us"))
			}
			settings = append(settings, set("cpu.cfs_period_us", share.period), set("cpu.cfs_quota_us", share.quota))
		}
	}
	return []folder{{path.Join(p.dir, name), false, settings}}, nil
}

// placeV2 finds the nearest cgroup that can have a limited child. Other than
// the root, one that holds processes cannot, so this is usually an ancestor.
func (h host) placeV2(p position, controllers []string, name string, l Limits) ([]folder, error) {
	levels := p.levels()
	for i, dir := range levels {
		if !h.canLimitChildren(dir, controllers) || h.mayMoveBelow(dir) != nil {
			continue
		}
		folders := h.copiesOf(levels[:i], dir)
		if len(folders) > 0 {
			dir = folders[len(folders)-1].dir
		}
		return append(folders, folder{path.Join(dir, name), true, settingsV2(l)}), nil
	}
	return nil, h.refusalV2(p, controllers)
}

func (h host) canLimitChildren(dir string, controllers []string) bool {
	kind := h.read(dir, "cgroup.type") // the root has none
	return (kind == "" || kind == "domain") && hasAll(h.read(dir, "cgroup.subtree_control"), controllers)
}

// mayMoveBelow also checks cgroup.procs, as moving a process takes the right to
// write that file in the common ancestor of its old and new cgroups.
func (h host) mayMoveBelow(dir string) error {
	return errors.Join(h.writable(dir), h.writable(path.Join(dir, "cgroup.procs")))
}

// refusalV2 says why no cgroup from the caller's upwards can take the run's.
func (h host) refusalV2(p position, controllers []string) error {
	const remedy = "start postern with `systemd-run --user --scope postern ...` or with sudo, or drop the limit"
	levels := p.levels()
	// The topmost cgroup of the user's own is what systemd has delegated.
	top := len(levels) - 1
	for top >= 0 && h.mayMoveBelow(levels[top]) != nil {
		top--
	}
	if top >= 0 && levels[top] != p.mount && !hasAll(h.read(levels[top], "cgroup.controllers"), controllers) {
		return unsupported(controllers, "a controller for it is not delegated to "+levels[top],
			fmt.Sprintf("add Delegate=%s to that systemd unit, or run postern with sudo, or drop the limit",
				strings.Join(controllers, " ")))
	}
	for _, dir := range levels {
		if h.canLimitChildren(dir, controllers) {
			return unwritable(controllers, dir, h.mayMoveBelow(dir), remedy)
		}
	}
	if err := h.writable(p.mount); errors.Is(err, unix.EROFS) {
		return unwritable(controllers, p.mount, err, remedy)
	}
	if !hasAll(h.read(p.mount, "cgroup.controllers"), controllers) {
		return unsupported(controllers, p.mount+" lacks a controller for it",
			"enable it in the kernel or delegate it to this container, or drop the limit")
	}
	return unsupported(controllers, "no cgroup from "+p.dir+" upwards enables it for its children",
		fmt.Sprintf("write \"+%s\" to cgroup.subtree_control in %s, after moving its processes to a child if this is a container; or drop the limit",
			strings.Join(controllers, " +"), p.mount))
}

func settingsV2(l Limits) (settings []setting) {
	if l.Memory > 0 {
		settings = append(settings, set("memory.max", l.Memory), setting{"memory.swap.max", "0", true})
	}
	if l.Pids > 0 {
		settings = append(settings, set("pids.max", min(l.Pids, mostPids)))
	}
	if l.CPUs > 0 {
		share := shareOf(l.CPUs)
		settings = append(settings, setting{file: "cpu.max", value: fmt.Sprint(share.quota, share.period)})
	}
	return settings
}

// cpuShare is quota microseconds of CPU time in every period.
type cpuShare struct{ quota, period int64 }

func shareOf(cpus float64) cpuShare {
	period := float64(usualPeriod)
	if cpus*period < leastQuota {
		period = longestPeriod
	}
	return cpuShare{int64(min(math.Round(cpus*period), mostQuota)), int64(period)}
}

// tighter compares s with a share written as "QUOTA PERIOD".
func (s cpuShare) tighter(text string) cpuShare {
	var o cpuShare
	if _, err := fmt.Sscan(text, &o.quota, &o.period); err != nil || o.quota <= 0 {
		return s // -1, or no controller at that level
	}
	if float64(o.quota)*float64(s.period) < float64(s.quota)*float64(o.period) {
		return o
	}
	return s
}

func set(file string, n int64) setting { return setting{file: file, value: strconv.FormatInt(n, 10)} }

func hasAll(list string, wanted []string) bool {
	have := strings.Fields(list)
	return !slices.ContainsFunc(wanted, func(c string) bool { return !slices.Contains(have, c) })
}

func unwritable(controllers []string, dir string, err error, remedy string) error {
	if errors.Is(err, unix.EROFS) {
		return unsupported(controllers, dir+" is mounted read-only",
			"give this container a writable cgroup file system (mount -o remount,bind,rw), or drop the limit")
	}
	return unsupported(controllers, "this user may not create a cgroup in "+dir, remedy)
}

func unsupported(controllers []string, cause, remedy string) error {
	return policy.Problem{
		Code:    code.HostUnsupported,
		Message: "cannot limit " + strings.Join(controllers, " and ") + ": " + cause,
		Hint:    remedy,
	}
}
