package runner

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/privilege"
	"github.com/postern/postern/policy"
)

// problems lets one step refuse for several reasons at once.
type problems []policy.Problem

func (p problems) Error() string { return p[0].Message }

func (p problems) orNil() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

func invalid(hint, format string, args ...any) policy.Problem {
	return policy.Problem{Code: code.InvalidValue, Message: fmt.Sprintf(format, args...), Hint: hint}
}

func unsupported(err error, hint string) policy.Problem {
	return policy.Problem{Code: code.HostUnsupported, Message: err.Error(), Hint: hint}
}

func problemsOf(err error) []policy.Problem {
	all := problems{unsupported(err, "")}
	if many, ok := errors.AsType[problems](err); ok {
		all = many
	} else if one, ok := errors.AsType[policy.Problem](err); ok {
		all = problems{one}
	}
	// Any step can run out of descriptors or space, and then its own hint is wrong.
	for n, problem := range all {
		if hint := shortageHint(problem.Message); hint != "" {
			all[n].Code, all[n].Hint = code.HostUnsupported, hint
		} else if problem.Code == code.HostUnsupported {
			all[n].Hint = cmp.Or(privilege.Remedy(problem.Message), problem.Hint)
		}
	}
	return all
}

// shortageHint matches on text, as errors from other processes have no errno.
func shortageHint(text string) string {
	has := func(part string) bool { return strings.Contains(strings.ToLower(text), part) }
	switch {
	// Between fork and exec, Go moves descriptors upwards, and past the limit that is EBADF.
	case has(unix.EMFILE.Error()), has("fork/exec") && has(unix.EBADF.Error()):
		return container.DescriptorHint
	case has("user namespace"), has("network namespace"), has("unshare"): // There ENOSPC means a sysctl's limit.
	case has(unix.ENOSPC.Error()):
		return "free some space on that file system"
	}
	return ""
}

func (r *Result) warn(code, hint, format string, args ...any) {
	r.Warnings = append(r.Warnings, policy.Problem{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint})
}

func (r *run) warn(code, hint, format string, args ...any) {
	r.result.warn(code, hint, format, args...)
}

func (r *run) fail(err error) {
	r.result.Status, r.result.ExitCode = Failed, exitFailure
	r.result.Errors = append(r.result.Errors, problemsOf(err)...)
}

func (r *run) refuse(err error) {
	r.result.Errors = append(r.result.Errors, problemsOf(err)...)
}

// explainStart turns PID 1's errno into a cause and a remedy.
func (r *run) explainStart(err error) error {
	failure, ok := errors.AsType[*pid1.StartError](err)
	if !ok {
		return r.container.Explain(err)
	}
	switch failure.Step {
	case pid1.Exec:
		return r.explainExec(failure.Errno)
	case pid1.Workdir:
		return policy.Problem{
			Place: r.Policy.Filesystem.Workdir.At, Code: code.PathNotFound, Hint: "choose another with --workdir",
			Message: fmt.Sprintf("%s cannot enter the working folder %s: %v", r.who.Name, r.layout.Workdir, err),
		}
	case pid1.Seccomp:
		return unsupported(fmt.Errorf("load the syscall filter: %w", err), "postern needs a kernel with CONFIG_SECCOMP_FILTER")
	case pid1.User:
		return unsupported(fmt.Errorf("create a second user namespace: %w", err),
			"raise the sysctl user.max_user_namespaces, or run postern with sudo")
	case pid1.Root:
		return unsupported(fmt.Errorf("enter the root file system: %w", err), container.PrivilegeHint)
	case pid1.Limits:
		return unsupported(fmt.Errorf("join the run's cgroup: %w", err), "run postern with sudo, or without --memory, --cpus and --pids")
	}
	return err
}

func (r *run) explainExec(errno unix.Errno) error {
	name := r.Args[0]
	r.result.ExitCode = exitNotFound
	return r.who.invoker.Do(func() error {
		programs := r.programs()
		// The search also fails with EACCES if a folder on the path is closed to the user.
		closedFolder := errno == unix.EACCES && !strings.Contains(name, "/") && !programs.IsInside(name)
		if errno == unix.ENOENT || errno == unix.ENOTDIR || closedFolder {
			return programs.NotFound(name)
		}
		r.result.ExitCode = exitNotExecutable
		return invalid("", "%s cannot be executed: %v", name, errno)
	})
}
