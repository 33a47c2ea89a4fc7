package runner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/notify"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/seccomp"
)

// syscallWatch is what the filter's listener has seen.
type syscallWatch struct {
	options seccomp.Options
	watched []string   // the names in options.Watch
	trace   *fileTrace // nil without TraceFiles

	mu      sync.Mutex
	refused map[refusal]map[string]bool // the names of calls
}

// refusal is a kind of refused call, with one explanation.
type refusal uint8

const (
	needsNamespaces refusal = iota
	needsPerf
	cgroupNamespace
	mountsKept
	setIDDropped
	ownerKept
	// The rest are reported only if the command failed, as programs try many calls and do without.
	mayNeedNamespaces
	noRemedy
)

func (r *run) filterOptions() seccomp.Options {
	o := seccomp.Options{
		NoSetID: r.who.UID == 0 || r.who.GID == 0 || slices.Contains(r.who.Groups, 0), NoChown: r.who.UID == 0,
		UserNamespaces: r.nestsNamespaces(), Perf: r.usesPerf(),
	}
	if o.UserNamespaces {
		protected, _ := r.protectedInWritable()
		o.KeepMounts, o.CgroupNamespaces = protected != "", !r.couldChangeCgroup()
	} else if r.who.Mode == container.Rootless { // A nested namespace has ids of its own.
		o.UID, o.GID = uint32(r.who.UID), uint32(r.who.GID)
	}
	// A process can have one listener, so a nested sandbox gets it if there is no other use for it.
	o.Notify = r.TraceFiles || o.KeepMounts || !o.CgroupNamespaces
	if r.TraceFiles {
		r.syscalls.watched = append(notify.FileCalls(), notify.Sigaction)
		o.Watch = strings.Join(r.syscalls.watched, " ")
	}
	r.syscalls.options = o
	return o
}

// watchSyscalls has the filter's listener served from when PID 1 sends it.
func (r *run) watchSyscalls(command *pid1.Command) {
	if !r.syscalls.options.Notify {
		return
	}
	r.syscalls.refused = map[refusal]map[string]bool{}
	if r.TraceFiles {
		r.syscalls.trace = newFileTrace(r.layout)
	}
	command.NeedListener = r.TraceFiles
	command.Listen = func(fd int) {
		listener, err := notify.Listen(fd, r.answerSyscall)
		if err != nil {
			r.warn(code.HostUnsupported, "", "refused and traced system calls fail with ENOSYS, as postern cannot listen for them: %v", err)
			return
		}
		r.onEnd(listener.Close)
	}
}

// explainFilteredStart is explainStart for a command that may have been traced.
func (r *run) explainFilteredStart(err error) error {
	if failure, ok := errors.AsType[*pid1.StartError](err); ok && failure.Step == pid1.Listener {
		return unsupported(fmt.Errorf("--trace-files needs a seccomp listener: %w", err),
			"a process can have only one: run postern outside the sandbox or container that has it")
	}
	r.reportTrace() // The command itself may be what was withheld.
	return r.explainStart(err)
}

// answerSyscall continues only watched calls, which the filter has already allowed.
func (r *run) answerSyscall(call *notify.Call) notify.Answer {
	w := &r.syscalls
	if slices.Contains(w.watched, call.Name) {
		if call.Name == notify.Sigaction {
			call.RestartAfterChildren()
		} else {
			w.trace.record(call)
		}
		return notify.Continue
	}
	user := r.who.OnHost()
	if r.who.UID != 0 {
		user.Groups = r.who.Groups
	}
	switch call.Name {
	case "chmod", "fchmod", "fchmodat", "fchmodat2":
		answer, dropped := call.Chmod(user)
		if dropped {
			w.note(setIDDropped, call.Name)
		}
		return answer
	case "chown", "fchown", "lchown", "fchownat":
		answer := call.Chown(user)
		if answer == notify.Succeed {
			w.note(ownerKept, call.Name)
		}
		return answer
	case "seccomp":
		if call.Args[2] == 0 { // With no program, it only asks whether the kernel knows a flag.
			return notify.Refuse
		}
	}
	w.note(w.classify(call), call.Name)
	return notify.Refuse
}

func (w *syscallWatch) classify(call *notify.Call) refusal {
	unshares := call.Name == "clone" || call.Name == "unshare"
	switch {
	case call.Name == "perf_event_open" && !w.options.Perf:
		return needsPerf
	case w.options.KeepMounts && call.Name == "pivot_root":
		return mountsKept
	case w.options.UserNamespaces && unshares && call.Args[0]&unix.CLONE_NEWCGROUP != 0:
		return cgroupNamespace
	case w.options.UserNamespaces:
		return noRemedy
	case unshares && call.Args[0]&unix.CLONE_NEWUSER != 0:
		return needsNamespaces
	case unshares, call.Name == "seccomp":
		return mayNeedNamespaces
	}
	return noRemedy
}

func (w *syscallWatch) note(kind refusal, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refused[kind] == nil {
		w.refused[kind] = map[string]bool{}
	}
	w.refused[kind][name] = true
}

func (r *run) reportSyscalls() {
	r.reportTrace()
	w, failed := &r.syscalls, r.result.ExitCode != 0
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(w.refused)) {
		if kind < mayNeedNamespaces || failed {
			r.warnRefused(kind, strings.Join(slices.Sorted(maps.Keys(w.refused[kind])), ", "))
		}
	}
	if r.result.ExitCode == exitSignal+int(unix.SIGSYS) {
		r.warn(code.SyscallRefused, "use a 64-bit build of the program",
			"the command ended with SIGSYS, which is how the syscall filter ends a 32-bit or x32 program")
	}
}

func (r *run) warnRefused(kind refusal, calls string) {
	permit := func(flags string) string {
		if r.Installation != "" {
			return "an installation cannot have the permit that allows it"
		}
		return "to allow it: " + flags
	}
	switch kind {
	case needsNamespaces, mayNeedNamespaces:
		flags := "--permit user-namespaces"
		if r.who.UID == 0 {
			flags += " --user USER"
		}
		r.warn(code.SyscallRefused, permit(flags), "the syscall filter refused %s, which a nested sandbox needs", calls)
	case needsPerf:
		r.warn(code.SyscallRefused, permit("--permit perf"), "the syscall filter refused %s", calls)
	case cgroupNamespace:
		r.warn(code.SyscallRefused, "do without one: for bubblewrap, name the other namespaces in place of --unshare-all",
			"the syscall filter refused %s for a cgroup namespace, in which the command could change its own cgroup", calls)
	case mountsKept:
		protected, writable := r.protectedInWritable()
		protected, writable = printable.Word(protected), printable.Word(writable)
		r.warn(code.SyscallRefused, fmt.Sprintf("make only folders writable that do not hold %s; if that is not hidden, "+
			"--overlay %s without --keep-changes works too", protected, writable),
			"the syscall filter refused %s, after which the command could replace the protected %s in the writable %s",
			calls, protected, writable)
	case setIDDropped:
		r.warn(code.SyscallRefused, "to keep them, run the command with --user, as a user who is not in root's group",
			"%s left out a file's setuid and setgid bits, as the command must not leave a program that runs as root", calls)
	case ownerKept:
		r.warn(code.SyscallRefused, "to have files belong to another user, run the command with --user",
			"%s reported success but changed no owner or group, as the command cannot give files away", calls)
	case noRemedy:
		r.warn(code.SyscallRefused, "many programs try such a call and do without it; no permit allows it",
			"the syscall filter refused %s", calls)
	}
}
