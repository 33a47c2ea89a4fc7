// Package cgroup puts one command under memory, CPU and process limits, on
// cgroup v1, v2 or a mix. It writes only to cgroups that postern created.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// prefix starts the name of every cgroup of ours.
const prefix = "postern-"

// Limits are a run's limits. Zero means none.
type Limits struct {
	Memory int64 // bytes, swap included
	CPUs   float64
	Pids   int64
}

// Stats is what the memory controller saw. It is zero without one.
type Stats struct{ OOMKills, PeakMemory int64 }

// Group is the cgroups of one run. A nil Group has no limits, and its methods do nothing.
type Group struct {
	folders []folder // parents before their children
}

// folder is one cgroup to create.
type folder struct {
	dir      string
	v2       bool
	settings []setting // in the order of writing
}

type setting struct {
	file, value string
	optional    bool // the kernel may lack the file, as it does without swap accounting
}

// Plan chooses where the run's cgroups go and creates nothing. If this host
// cannot enforce the limits, the error is a policy.Problem with the remedy.
func Plan(name string, l Limits) (*Group, error) {
	if l == (Limits{}) {
		return nil, nil
	}
	return plan(host{
		files:    os.DirFS("/"),
		writable: func(path string) error { return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) },
		user:     os.Geteuid(),
	}, name, l)
}

// Dirs lists the folders that Create makes. Record them first, so that a later
// run can Remove them if this one is killed.
func (g *Group) Dirs() []string {
	if g == nil {
		return nil
	}
	var dirs []string
	for _, f := range g.folders {
		dirs = append(dirs, f.dir)
	}
	return dirs
}

// Create makes the cgroups. A single-threaded process joins them by writing
// "0" to each file; the kernel checks the rights of whoever opened it. The
// caller closes the files. After an error nothing is left.
func (g *Group) Create() (joins []*os.File, err error) {
	if g == nil {
		return nil, nil
	}
	made, err := g.makeDirs()
	if err == nil {
		joins, err = g.configure()
	}
	if err != nil {
		for _, join := range joins {
			join.Close()
		}
		return nil, errors.Join(fmt.Errorf("set up limits: %w", err), Remove(made))
	}
	return joins, nil
}

// makeDirs comes before any setting is written: until a shared cgroup has a child,
// a run that ends may remove it. If that happens, makeDirs makes it again.
func (g *Group) makeDirs() (made []string, err error) {
	const mostRetries = 100
	for next, retries := 0, 0; next < len(g.folders); {
		dir := g.folders[next].dir
		err := makeCgroup(dir)
		parentGone := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
		switch {
		case err == nil, isShared(dir) && errors.Is(err, unix.EEXIST):
			next++
		case parentGone && isShared(filepath.Dir(dir)) && retries < mostRetries:
			next--
			retries++
		default:
			return g.Dirs()[:next], err
		}
	}
	return g.Dirs(), nil
}

// makeCgroup ignores the umask, as the command's user has to read its limits.
func makeCgroup(dir string) error {
	err := os.Mkdir(dir, 0o755)
	if err == nil {
		_ = os.Chmod(dir, 0o755) //nolint:gosec // A shared one may be gone again, which the next mkdir reports.
	}
	return err
}

// configure returns the files that it has opened, also after an error.
func (g *Group) configure() (joins []*os.File, err error) {
	for _, f := range g.folders {
		for _, s := range f.settings {
			if err := s.write(f.dir); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
				return joins, err
			}
		}
		if isShared(f.dir) {
			continue
		}
		// Moving only the calling thread, which v1 permits, skips a host-wide lock and its RCU wait.
		name := "tasks"
		if f.v2 {
			name = "cgroup.procs"
		}
		join, err := os.OpenFile(filepath.Join(f.dir, name), os.O_WRONLY, 0)
		if err != nil {
			return joins, err
		}
		joins = append(joins, join)
	}
	return joins, nil
}

func (s setting) write(dir string) error {
	file, err := os.OpenFile(filepath.Join(dir, s.file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(s.value)
	return err
}

// Stats reads the counters. Call it before Remove.
func (g *Group) Stats() Stats { return g.stats(host{files: os.DirFS("/")}) }

func (g *Group) stats(h host) (s Stats) {
	if g == nil {
		return s
	}
	for _, f := range g.folders {
		if isShared(f.dir) {
			continue
		}
		events, peak := "memory.oom_control", "memory.max_usage_in_bytes"
		if f.v2 {
			events, peak = "memory.events", "memory.peak"
		}
		for line := range strings.Lines(h.read(f.dir, events)) {
			if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
				s.OOMKills, _ = strconv.ParseInt(strings.TrimSpace(count), 10, 64)
			}
		}
		if n, ok := h.number(f.dir, peak); ok {
			s.PeakMemory = n
		}
	}
	return s
}

// Remove deletes the cgroups that [Group.Dirs] listed, waiting briefly for processes
// that are still dying. One that is already gone, or that other runs use, is no error.
func Remove(dirs []string) error {
	var errs []error
	deadline := time.Now().Add(2 * time.Second)
	for _, dir := range slices.Backward(dirs) {
		if !strings.HasPrefix(filepath.Base(dir), prefix) {
			errs = append(errs, fmt.Errorf("remove cgroup %s: it is not one of postern's", dir))
			continue
		}
		err := unix.Rmdir(dir)
		if isShared(dir) && errors.Is(err, unix.EBUSY) {
			continue
		}
		if errors.Is(err, unix.EBUSY) {
			removeChildren(dir)
			err = unix.Rmdir(dir)
		}
		for pause := 100 * time.Microsecond; errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); pause *= 2 {
			time.Sleep(min(pause, time.Until(deadline)))
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
			errs = append(errs, fmt.Errorf("remove cgroup %s: %w", dir, err))
		}
	}
	return errors.Join(errs...)
}

// removeChildren removes the mount point that [Group.View] made in a run's cgroup.
func removeChildren(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = unix.Rmdir(filepath.Join(dir, entry.Name())) // If it stays, removing dir fails.
		}
	}
}
