//go:build integration

package sandbox

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// initPID is that of the only live sandbox's PID 1, on the host.
func initPID(h *harness.Host) int {
	h.Helper()
	for _, process := range harness.Processes() {
		if path, found := strings.CutSuffix(process, " postern-init"); found {
			pid, err := strconv.Atoi(strings.TrimPrefix(path, "/proc/"))
			h.Must(err)
			return pid
		}
	}
	h.Fatal("there is no sandbox")
	return 0
}

func TestCommandCannotLimitOrSlowPID1(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		for _, change := range []string{"prlimit --nofile=0:0 --pid", "renice -n 19 -p", "taskset -p 1", "chrt --idle -p 0"} {
			h.Sh("", change+" 1").Fails().Says("not permitted")
			h.Sh("", "sleep 600 & "+change+" $!").Exits(0)
		}
		h.Run("--timeout 200ms", "sh", "-c", "prlimit --pid 1 --nofile=0:0; (true &); sleep 600").Ends("timeout", 124)
	})
}

// The test does to PID 1 what the filter keeps the command from doing.
func TestPID1ExitsWhenItCannotWait(t *testing.T) {
	h := harness.New(t)
	before := harness.Processes()
	run := h.Start("--user nobody", "sh", "-c", "echo ready; read x; (true &); sleep 600")
	h.Exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "prlimit", "--nofile=0:0", "--pid",
		strconv.Itoa(initPID(h))).Exits(0)
	fmt.Fprintln(run.Stdin)
	run.Result().Ends("failed", 125)
	h.ExpectProcesses(before)
}

func TestRunnerKillsAPID1ThatDoesNotAnswer(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		before := harness.Processes()
		run := h.Idle("--grace 50ms")
		h.Must(unix.Kill(initPID(h), unix.SIGSTOP))
		h.Postern("stop", run.ID).Exits(0)
		r := run.Result().Ends("stopped", 137)
		r.Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
		h.ExpectProcesses(before)
	})
}

func TestRunEndsAlthoughTheKernelCannotKillAProcess(t *testing.T) {
	for name, c := range map[string]struct {
		stop   bool
		status string
		code   int
	}{"stopped": {true, "stopped", 137}, "left behind by the command": {false, "exited", 0}} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			before, mount := harness.Processes(), h.HungMount()
			held := mount.HoldLookups()
			run := h.Start("--user nobody --grace 0s -r "+mount.Dir, "sh", "-c", "trap '' TERM; stat "+mount.Dir+"/x & echo ready; cat")
			h.Await(held, "the look-up")
			if c.stop {
				h.Postern("stop", run.ID).Exits(0)
			}
			run.Wait().Ends(c.status, c.code).Warns("CLEANUP", "cannot kill")
			mount.Recover()
			h.ExpectProcesses(before)
		})
	}
}

// waiting begins a call, and returns once ps shows that it waits.
func waiting(h *harness.Host, flags string, argv ...string) (id string, process *os.Process, end func() harness.Result) {
	h.Helper()
	var stdout, stderr strings.Builder
	id = harness.NewID()
	cmd := h.Command(harness.RunArgv("--json --name "+id+" "+flags, argv)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_, err := cmd.StdinPipe()
	h.Must(err)
	h.Must(cmd.Start())
	h.Eventually(func() error {
		if status := h.Postern("ps").Cell("STATUS", id); status != "waiting" {
			return fmt.Errorf("ps shows the call as %q", status)
		}
		return nil
	})
	return id, cmd.Process, func() harness.Result {
		h.Helper()
		status := h.Status(cmd, cmd.Wait())
		return harness.ParseResult(h.Outcome(cmd, status, stdout.String(), stderr.String()), stdout.String())
	}
}

func fifo(h *harness.Host, name string) string {
	h.Must(unix.Mkfifo(h.Path(name), 0o666))
	return h.Path(name)
}

func TestEveryWaitBeforeTheStartCanBeEnded(t *testing.T) {
	for name, block := range map[string]func(h *harness.Host) (flags string){
		"a FIFO as the policy": func(h *harness.Host) string { return "--result result -p " + fifo(h, "fifo") },
		"a FIFO as a ceiling":  func(h *harness.Host) string { return "--result result --ceiling " + fifo(h, "fifo") },
		"a FIFO for events":    func(h *harness.Host) string { return "--result result --events " + fifo(h, "fifo") },
		"a FIFO as the result": func(h *harness.Host) string { return "--result " + fifo(h, "fifo") },
		"a hung mount":         func(h *harness.Host) string { return "--result result -r " + h.HungMount().Dir },
		"an installation's input": func(h *harness.Host) string {
			h.UseStore()
			h.Install("input: {type: object}")
			return "--result result --installation " + harness.Installation
		},
		"an installation's state": func(h *harness.Host) string {
			h.UseStore()
			h.Install("state: {path: /state/s}")
			h.Idle("--installation " + harness.Installation)
			return "--result result --installation " + harness.Installation
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			flags := block(h)
			for _, signal := range []syscall.Signal{0, syscall.SIGTERM} {
				id, process, end := waiting(h, flags, "echo", "ran")
				if signal == 0 {
					h.Postern("inspect", id).Exits(0).Says("waiting")
					h.Postern("stop", id).Exits(0)
				} else {
					h.Must(process.Signal(signal))
				}
				r := end().Refused("CANCELLED")
				r.Expect(r.Stdout.Bytes == 0, "no command")
				if strings.Contains(flags, "--result result") {
					harness.ParseResult(r.Outcome, h.Read("result")).Refused("CANCELLED")
				}
				if strings.Contains(flags, "--installation") {
					h.Postern("audit", "--json").Says(map[bool]string{true: "was stopped", false: "SIGTERM"}[signal == 0])
				}
				r.Expect(h.Postern("ps", "--all").Cell("STATUS", id) == "refused" && !h.Exists("/run/postern/runs/"+id),
					"the call among the ended")
			}
		})
	}
}

func TestACallThatIsRefusedItsNameIsStillReported(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("")
	h.Must(os.Symlink(h.Folder(), h.Path("link")))
	taken := h.Idle("")
	r := h.Run("--result link/result --installation "+harness.Installation+" --name "+taken.ID, "true").Refused("NAME_IN_USE")
	harness.ParseResult(r.Outcome, h.Read("link/result")).Refused("NAME_IN_USE")
	h.Postern("audit", "--json").Says("NAME_IN_USE")
}

func TestAWaitingCallGoesOnWhenItsWaitEnds(t *testing.T) {
	h := harness.New(t)
	_, process, end := waiting(h, "-p "+fifo(h, "fifo"), "echo", "ran")
	h.Must(process.Signal(syscall.SIGWINCH))
	h.Write("fifo", "version: 1")
	r := end().Ends("exited", 0)
	r.Expect(r.Stdout.Text == "ran\n", "the command's output")
}

func TestAnExecOnAHungMountCanBeStopped(t *testing.T) {
	h := harness.New(t)
	before, mount := harness.Processes(), h.HungMount()
	held := mount.HoldLookups()
	id, _, end := waiting(h, "--user nobody -r "+mount.Dir, mount.Dir+"/program")
	h.Await(held, "the look-up")
	h.Postern("stop", id).Exits(0)
	end().Ends("stopped", 137).Warns("CLEANUP", "cannot kill")
	mount.Recover()
	h.ExpectProcesses(before)
}

// onTerminal, as the first argument, makes the test binary an embedder whose command has its terminal.
const onTerminal = "embed-on-terminal"

func init() {
	if len(os.Args) > 2 && os.Args[1] == onTerminal {
		runner.Init()
		admitted, _ := policy.Admit(policy.Input{})
		call := runner.Call{Args: os.Args[2:], Policy: admitted, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
		os.Exit(runner.Run(context.Background(), call).ExitCode)
	}
}

func TestACommandCannotSuspendTheProgramThatCallsPostern(t *testing.T) {
	h := harness.New(t)
	h.Exec("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), "embedder").Exits(0)
	const stopsItself = ` sh -c 'kill -STOP $$; echo a$((1+1))'`
	h.Write("script", "$P run --"+stopsItself+"; :")
	term := h.Terminal()
	for _, caller := range []string{"./embedder " + onTerminal + stopsItself, "sh script"} {
		term.Types(caller+"; echo status $?\n").Sees("a2", "status 0", "outside> ")
	}
	// As a shell's own job, postern does stop with its command.
	term.Types("$P run --"+stopsItself+"\n").Sees("Stopped", "outside> ").Types("fg\n").Sees("a2", "outside> ")
	// So does a script, at Ctrl-Z.
	h.Write("script", `$P run -- sh -c 'echo a$((1+1)); read x'; :`)
	term.Types("sh script\n").Sees("a2").Types("\x1a").Sees("Stopped", "outside> ").Types("kill %1; fg\n").Sees("outside> ")
}
