//go:build integration

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// A command gets the file that PID 1 executes by being /proc/self/exe.
func TestPID1ExecutesAReadOnlyMountOfTheProgram(t *testing.T) {
	expectMount := func(h *harness.Host) {
		run := h.Idle("")
		program := fmt.Sprintf("/proc/%d/exe", initPID(h))
		info, err := os.Stat(program)
		h.Must(err)
		if info.Sys().(*syscall.Stat_t).Nlink == 0 {
			h.Error("PID 1 holds a copy of the program")
		}
		if err := os.Chmod(program, info.Mode()); !errors.Is(err, syscall.EROFS) {
			h.Errorf("chmod of PID 1's program: want EROFS, got %v", err)
		}
		run.Wait().Exits(0)
	}
	harness.EachCaller(t, func(h *harness.Host) {
		expectMount(h)

		// Without root, the program's folder can then be no layer of an overlay.
		below := filepath.Join(filepath.Dir(harness.Lab.Postern), "mounted")
		h.Must(errors.Join(os.Mkdir(below, 0o755), syscall.Mount("test", below, "tmpfs", 0, "")))
		h.Cleanup(func() { h.Must(errors.Join(syscall.Unmount(below, 0), os.Remove(below))) })
		expectMount(h)
	})
}

// This is what an upgrade does to a program that starts runs for a long time.
func TestWithoutRootARunStartsAfterTheProgramWasReplaced(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	h.Exec("sh", "-ec", `cp "$0" postern; exec 7<postern; rm postern; cp /bin/false postern; cp /bin/false 'postern (deleted)'
		exec /proc/self/fd/7 run -- echo started`, harness.Lab.Postern).Exits(0).Prints("started")
}

// A copy of the host's mounts would keep their devices busy for as long as the run lasts.
func TestWithoutRootTheHelperKeepsNoMountOfTheHost(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	run := h.Idle("")
	mounts := func(pid int) string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
		return name
	}
	helper := func() int {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", initPID(h)))
		_, rest, _ := strings.Cut(string(status), "PPid:")
		pid, _ := strconv.Atoi(strings.Fields(rest)[0])
		return pid
	}()
	h.Eventually(func() error {
		if got, want := mounts(helper), mounts(initPID(h)); got != want {
			return fmt.Errorf("the helper is in %s, and the sandbox in %s", got, want)
		}
		return nil
	})

	// Nothing but the reaping of PID 1 depends on it.
	h.Must(syscall.Kill(helper, syscall.SIGKILL))
	run.Wait().Exits(0)
}

func TestTheCommandHasTheUsualTimerSlack(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Run("", "cat", "/proc/self/timerslack_ns").Exits(0).Prints("50000")
	})
}

func TestRootRunsNoFileThatTakesAReplacedProgramsName(t *testing.T) {
	h := harness.New(t)
	const replace = `cp "$0" postern; exec 7<postern; rm postern; `
	const run = `exec /proc/self/fd/7 run -- echo started`
	h.Exec("sh", "-ec", replace+run, harness.Lab.Postern).Exits(0).Prints("started")
	h.Exec("sh", "-ec", replace+`cp /bin/true 'postern (deleted)'; `+run, harness.Lab.Postern).Exits(125).Says("remove that file")
}

func TestTheHelpersVariableChangesNoRun(t *testing.T) {
	h := harness.New(t)
	h.Exec("env", "_POSTERN_REAP=1", harness.Lab.Postern, "run", "--", "echo", "started").Exits(0).Prints("started")
}
