//go:build integration

package integration

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// initPID is that of the only live sandbox's PID 1, on the host.
func (h *host) initPID() int {
	h.Helper()
	for _, process := range processes() {
		if path, found := strings.CutSuffix(process, " postern-init"); found {
			pid, err := strconv.Atoi(strings.TrimPrefix(path, "/proc/"))
			h.must(err)
			return pid
		}
	}
	h.Fatal("there is no sandbox")
	return 0
}

func TestCommandCannotLimitOrSlowPID1(t *testing.T) {
	eachCaller(t, func(h *host) {
		for _, change := range []string{"prlimit --nofile=0:0 --pid", "renice -n 19 -p", "taskset -p 1", "chrt --idle -p 0"} {
			h.sh("", change+" 1").fails().says("not permitted")
			h.sh("", "sleep 600 & "+change+" $!").exits(0)
		}
		h.run("--timeout 200ms", "sh", "-c", "prlimit --pid 1 --nofile=0:0; (true &); sleep 600").ends("timeout", 124)
	})
}

// The test does to PID 1 what the filter keeps the command from doing.
func TestPID1ExitsWhenItCannotWait(t *testing.T) {
	h := newHost(t)
	before := processes()
	run := h.start("--user nobody", "sh", "-c", "echo ready; read x; (true &); sleep 600")
	h.exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "prlimit", "--nofile=0:0", "--pid", strconv.Itoa(h.initPID())).exits(0)
	fmt.Fprintln(run.stdin)
	run.result().ends("failed", 125)
	h.expectProcesses(before)
}

func TestRunnerKillsAPID1ThatDoesNotAnswer(t *testing.T) {
	eachCaller(t, func(h *host) {
		before := processes()
		run := h.idle("--grace 50ms")
		h.must(unix.Kill(h.initPID(), unix.SIGSTOP))
		h.postern("stop", run.id).exits(0)
		r := run.result().ends("stopped", 137)
		r.expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
		h.expectProcesses(before)
	})
}

func TestRunEndsAlthoughTheKernelCannotKillAProcess(t *testing.T) {
	for name, c := range map[string]struct {
		stop   bool
		status string
		code   int
	}{"stopped": {true, "stopped", 137}, "left behind by the command": {false, "exited", 0}} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			before, mount := processes(), h.hungMount()
			held := mount.holdLookups()
			run := h.start("--user nobody --grace 0s -r "+mount.dir, "sh", "-c", "trap '' TERM; stat "+mount.dir+"/x & echo ready; cat")
			h.await(held, "the look-up")
			if c.stop {
				h.postern("stop", run.id).exits(0)
			}
			run.wait().ends(c.status, c.code).warns("CLEANUP", "cannot kill")
			mount.recover()
			h.expectProcesses(before)
		})
	}
}

// waiting begins a call, and returns once ps shows that it waits.
func (h *host) waiting(flags string, argv ...string) (id string, process *os.Process, end func() result) {
	h.Helper()
	var stdout, stderr strings.Builder
	id = newID()
	cmd := h.command(runArgv("--json --name "+id+" "+flags, argv)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_, err := cmd.StdinPipe()
	h.must(err)
	h.must(cmd.Start())
	h.eventually(func() error {
		if status := h.postern("ps").cell("STATUS", id); status != "waiting" {
			return fmt.Errorf("ps shows the call as %q", status)
		}
		return nil
	})
	return id, cmd.Process, func() result {
		h.Helper()
		status := h.status(cmd, cmd.Wait())
		return parseResult(outcome{h.T, cmd.Args, status, stdout.String(), stderr.String()}, stdout.String())
	}
}

func (h *host) fifo(name string) string {
	h.must(unix.Mkfifo(h.path(name), 0o666))
	return h.path(name)
}

func TestEveryWaitBeforeTheStartCanBeEnded(t *testing.T) {
	for name, block := range map[string]func(h *host) (flags string){
		"a FIFO as the policy": func(h *host) string { return "--result result -p " + h.fifo("fifo") },
		"a FIFO as a ceiling":  func(h *host) string { return "--result result --ceiling " + h.fifo("fifo") },
		"a FIFO for events":    func(h *host) string { return "--result result --events " + h.fifo("fifo") },
		"a FIFO as the result": func(h *host) string { return "--result " + h.fifo("fifo") },
		"a hung mount":         func(h *host) string { return "--result result -r " + h.hungMount().dir },
		"an installation's input": func(h *host) string {
			h.useStore()
			h.install("input: {type: object}")
			return "--result result --installation " + tool
		},
		"an installation's state": func(h *host) string {
			h.useStore()
			h.install("state: {path: /state/s}")
			h.idle("--installation " + tool)
			return "--result result --installation " + tool
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			flags := block(h)
			for _, signal := range []syscall.Signal{0, syscall.SIGTERM} {
				id, process, end := h.waiting(flags, "echo", "ran")
				if signal == 0 {
					h.postern("inspect", id).exits(0).says("waiting")
					h.postern("stop", id).exits(0)
				} else {
					h.must(process.Signal(signal))
				}
				r := end().refused("CANCELLED")
				r.expect(r.Stdout.Bytes == 0, "no command")
				if strings.Contains(flags, "--result result") {
					parseResult(r.outcome, h.read("result")).refused("CANCELLED")
				}
				if strings.Contains(flags, "--installation") {
					h.postern("audit", "--json").says(map[bool]string{true: "was stopped", false: "SIGTERM"}[signal == 0])
				}
				r.expect(h.postern("ps", "--all").cell("STATUS", id) == "refused" && !h.exists("/run/postern/runs/"+id), "the call among the ended")
			}
		})
	}
}

func TestACallThatIsRefusedItsNameIsStillReported(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.install("")
	h.must(os.Symlink(h.folder(), h.path("link")))
	taken := h.idle("")
	r := h.run("--result link/result --installation "+tool+" --name "+taken.id, "true").refused("NAME_IN_USE")
	parseResult(r.outcome, h.read("link/result")).refused("NAME_IN_USE")
	h.postern("audit", "--json").says("NAME_IN_USE")
}

func TestAWaitingCallGoesOnWhenItsWaitEnds(t *testing.T) {
	h := newHost(t)
	_, process, end := h.waiting("-p "+h.fifo("fifo"), "echo", "ran")
	h.must(process.Signal(syscall.SIGWINCH))
	h.write("fifo", "version: 1")
	r := end().ends("exited", 0)
	r.expect(r.Stdout.Text == "ran\n", "the command's output")
}

func TestAnExecOnAHungMountCanBeStopped(t *testing.T) {
	h := newHost(t)
	before, mount := processes(), h.hungMount()
	held := mount.holdLookups()
	id, _, end := h.waiting("--user nobody -r "+mount.dir, mount.dir+"/program")
	h.await(held, "the look-up")
	h.postern("stop", id).exits(0)
	end().ends("stopped", 137).warns("CLEANUP", "cannot kill")
	mount.recover()
	h.expectProcesses(before)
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
	h := newHost(t)
	h.exec("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), "embedder").exits(0)
	const stopsItself = ` sh -c 'kill -STOP $$; echo a$((1+1))'`
	h.write("script", "$P run --"+stopsItself+"; :")
	term := h.terminal()
	for _, caller := range []string{"./embedder " + onTerminal + stopsItself, "sh script"} {
		term.types(caller+"; echo status $?\n").sees("a2", "status 0", "outside> ")
	}
	// As a shell's own job, postern does stop with its command.
	term.types("$P run --"+stopsItself+"\n").sees("Stopped", "outside> ").types("fg\n").sees("a2", "outside> ")
	// So does a script, at Ctrl-Z.
	h.write("script", `$P run -- sh -c 'echo a$((1+1)); read x'; :`)
	term.types("sh script\n").sees("a2").types("\x1a").sees("Stopped", "outside> ").types("kill %1; fg\n").sees("outside> ")
}
