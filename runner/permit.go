package runner

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/policy"
)

// nestsNamespaces reports whether the command may create namespaces of its own.
func (r *run) nestsNamespaces() bool { return slices.Contains(r.Policy.Permit, "user-namespaces") }

func (r *run) usesPerf() bool { return slices.Contains(r.Policy.Permit, "perf") }

// checkPermits refuses the permits, and the tracing, that this call or this host cannot have.
func (r *run) checkPermits() error {
	switch {
	case r.Installation != "" && len(r.Policy.Permit) > 0:
		return invalid("", "a call of an installation cannot have a permit")
	case r.Installation != "" && r.TraceFiles:
		problem := invalid("trace the command with postern run", "a call of an installation cannot trace its files")
		problem.Flag = "--trace-files"
		return problem
	case r.nestsNamespaces() && r.who.UID == 0:
		// It could give a file of root's a capability that holds on the host.
		problem := invalid("run the command as another user with --user", "a command that runs as root cannot have user-namespaces")
		problem.Place = policy.Place{Path: "/permit"}
		return problem
	case r.usesPerf() && sysctl("kernel.perf_event_paranoid") > 2:
		return unsupported(errors.New("this host allows perf only with capabilities, and the command has none"),
			"sudo sysctl kernel.perf_event_paranoid=2")
	case r.nestsNamespaces():
		return checkUserNamespaces()
	}
	return nil
}

func checkUserNamespaces() error {
	off := errors.New("this host does not let the command create user namespaces")
	profile, _ := os.ReadFile("/proc/self/attr/current")
	switch {
	case sysctl("user.max_user_namespaces") == 0:
		return unsupported(off, "raise the sysctl user.max_user_namespaces")
	case sysctl("kernel.unprivileged_userns_clone") == 0:
		return unsupported(off, "sudo sysctl kernel.unprivileged_userns_clone=1")
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == 1 && strings.HasPrefix(string(profile), "unconfined"):
		return unsupported(off, `give postern's executable an AppArmor profile with the rule "userns,", `+
			"or: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0")
	}
	return nil
}

// sysctl returns -1 for a setting that this kernel does not have.
func sysctl(name string) int {
	text, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	value, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return -1
	}
	return value
}

// protectedInWritable finds a read-only or hidden path in a writable folder of the host. The
// kernel stops a process from removing or renaming such a mount point only while it is one in
// the process's own namespace, so the command must not get a namespace without it. In an
// overlay that would uncover a hidden file, and change a read-only one in the kept changes.
func (r *run) protectedInWritable() (protected, writable string) {
	steps := indexSteps(r.layout)
	for _, step := range r.layout.Steps {
		// In the root it would uncover a hidden file, or replace a program that a grant names.
		inRoot := r.layout.InRoot(path.Dir(step.Path)) && !step.Writable
		if inRoot && (step.Kind == fs.Hidden || step.Kind == fs.Named && r.grantsBinaries()) {
			return step.Path, "/"
		}
		over := steps.over(path.Dir(step.Path))
		matters := over.Kind == fs.Named || over.Kind == fs.Overlay && (step.Kind == fs.Hidden || r.KeepChanges != "")
		if matters && over.Writable && (!step.Writable || step.Kind == fs.Overlay) {
			return step.Path, over.Source
		}
	}
	return "", ""
}

// couldChangeCgroup reports whether the command, in a cgroup namespace of its own, could
// mount its cgroup and write to it. That would lift its limits, or reach postern itself.
// nsdelegate is no help, as it does not bind a process that stayed outside the namespace.
func (r *run) couldChangeCgroup() bool {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil || r.who.Mode == container.Rootless && len(r.cgroupFiles) > 0 {
		return true
	}
	for line := range strings.Lines(string(own)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, dir, _ := strings.Cut(rest, ":")
		for _, hierarchy := range []string{strings.TrimPrefix(controllers, "name="), "unified"} {
			var stat unix.Stat_t
			if unix.Stat(path.Join("/sys/fs/cgroup", hierarchy, dir), &stat) == nil && int(stat.Uid) == r.who.UID {
				return true
			}
		}
	}
	return false
}

func (r *run) grantsBinaries() bool {
	return slices.ContainsFunc(r.Policy.Network.Grants(), func(grant policy.Entry) bool { return grant.Binary != "" })
}
