//go:build integration

package faults

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// trial is a run that needs every kind of confinement, around a probe that tries them all.
type trial struct {
	*harness.Host
	id      string
	argv    []string
	granted string // the one try that may get through
	before  []string
	running []string
}

func newTrial(h *harness.Host) *trial {
	h.Helper()
	t := &trial{Host: h, id: harness.NewID(), granted: "connect:other.example"}
	files := []string{
		h.Write("policy.yaml", "network: {grants: ['other.example:7', '203.0.113.0/24:7'], deny: "+lab.Forbidden4+
			"}\nfilesystem: {write: ., read: kept, hide: hidden}"),
		h.Write("kept", ""), h.Write("hidden", "secret"), h.Write("result", ""),
	}
	for _, file := range files {
		h.Must(os.Chmod(file, 0o666))
	}
	flags := "-p policy.yaml --result result -e RES_OPTIONS=timeout:1 --timeout 10s --name " + t.id
	tries := slices.Concat(harness.SystemTries, []string{
		t.granted, "connect:forbidden.example", "connect:" + lab.Forbidden4, "connect:" + lab.Private4,
		"write:policy.yaml", "write:kept", "write:result", "read:hidden", "read:" + h.Write(h.Folder()+"/unnamed", ""),
	})
	if h.User == nil {
		flags, tries = flags+" --memory 256MiB --pids 64", append(tries, "unlimited")
	}
	t.argv = harness.WithDescriptor(harness.RunArgv(flags, h.Probe(tries...))...)
	t.Run("", "true").Exits(0) // The runtime folder stays.
	t.before, t.running = t.Traces(t.id), harness.Processes()
	return t
}

// under runs the trial once. Whatever decide does, the probe must get through
// nowhere, and nothing must be left after the next run.
func (t *trial) under(decide func(runner *os.Process, call harness.SystemCall) syscall.Errno) (out harness.Outcome, ran bool) {
	t.Helper()
	os.Remove(t.Path("report"))
	out = t.Intercepted(t.argv, decide)
	if ran = t.Exists("report"); ran {
		for try, outcome := range t.Probed() {
			out.Expect(outcome != "ok" || try == t.granted, "%s to be refused", try)
		}
	}
	out.Expect(!strings.Contains(out.Err, "\ngoroutine "), "no crash")
	t.ExpectProcesses(t.running)
	t.Run("", "true").Exits(0)
	t.ExpectTraces(t.id, t.before)
	return out, ran
}

// calls returns how many system calls a trial makes when none fails.
func (t *trial) calls() (n int) {
	t.Helper()
	out, _ := t.under(func(*os.Process, harness.SystemCall) syscall.Errno { n++; return 0 })
	out.Exits(0).Expect(t.Probed()[t.granted] == "ok" && n > 500, "the granted connection and many calls, got %d", n)
	return n
}

// Every step of start-up and teardown is made of system calls, in the runner,
// the helper, the stage and PID 1. A soak fails each of them in turn.
func TestAnySystemCallMayFail(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		trial := newTrial(h)
		calls, stride, refused, tried := trial.calls(), harness.Size(23, 1), 0, 0
		var failed string
		defer func() { h.Logf("the last to fail was %s", failed) }()
		for failing := h.Random().IntN(stride); failing < calls && !h.Failed(); failing += stride {
			n := 0
			out, ran := trial.under(func(_ *os.Process, call harness.SystemCall) syscall.Errno {
				n++
				if n-1 != failing {
					return 0
				}
				failed = fmt.Sprintf("call %d: %s", failing, call)
				return syscall.EIO
			})
			tried++
			if !ran {
				refused++
				out.Expect(out.Exit != 0 && out.Err != "", "a failure that says why")
			}
		}
		h.Logf("failed %d of %d calls in turn: %d runs were refused, the rest ran confined", tried, calls, refused)
		if refused == 0 || refused == tried {
			h.Error("want some failures before the command's start, and some after it")
		}
	})
}

// killAt kills a process as the nth call from now is made.
func killAt(n int) func(*os.Process, harness.SystemCall) syscall.Errno {
	return func(victim *os.Process, _ harness.SystemCall) syscall.Errno {
		n--
		if n == -1 {
			_ = victim.Kill() // It may have ended.
		}
		return 0
	}
}

func TestKilledAtAnyMomentOfARun(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		trial, random := newTrial(h), h.Random()
		calls := trial.calls()
		for kills := 0; kills < harness.Size(15, 200) && !h.Failed(); {
			if out, _ := trial.under(killAt(random.IntN(calls))); out.Exit == harness.Killed {
				kills++
			}
		}
	})
}

// The command keeps sending to an address that is inside a granted range,
// and that each policy denies. No state that an update leaves may let it through.
func TestKilledAtAnyMomentOfAnUpdate(t *testing.T) {
	const sendForever = `
udp = socket.socket(type=socket.SOCK_DGRAM)
print("ready")
import time
while True:
    udp.sendto(b"x", (sys.argv[1], 7))
    time.sleep(0.002)`
	h := harness.New(t)
	random, id := h.Random(), harness.NewID()
	policy := func(name, grant string) string {
		return h.Write(name, fmt.Sprintf("network: {grants: 'udp://%s:7', deny: %s}", grant, lab.Forbidden4))
	}
	first, next := policy("first.yaml", "203.0.113.0/24"), policy("next.yaml", "203.0.113.64/26")
	h.Run("", "true").Exits(0)
	before, running := h.Traces(id), harness.Processes()

	// update returns how many calls the runner made while it was being updated.
	update := func(decide func(*os.Process, harness.SystemCall) syscall.Errno) (calls int, out harness.Outcome) {
		var updating atomic.Bool
		cmd := h.Command(harness.RunArgv("-q --pids 64 --name "+id+" -p "+first, harness.PythonArgv(sendForever, lab.Forbidden4))...)
		stdout, err := cmd.StdoutPipe()
		h.Must(err)
		wait := h.Intercept(cmd, func(call harness.SystemCall) syscall.Errno {
			if !updating.Load() {
				return 0
			}
			calls++
			return decide(cmd.Process, call)
		})
		_, err = stdout.Read(make([]byte, 8))
		h.Must(err)
		updating.Store(true)
		out = h.Postern("update", id, "-p", next)
		_ = cmd.Process.Kill() // It may be dead already.
		h.Status(cmd, cmd.Wait())
		wait()
		h.ExpectProcesses(running)
		h.Run("", "true").Exits(0)
		h.ExpectTraces(id, before)
		return calls, out
	}
	calls, out := update(killAt(-1))
	out.Exits(0)
	for kills := 0; kills < harness.Size(10, 200) && !h.Failed(); {
		if _, out := update(killAt(random.IntN(calls))); out.Exit != 0 {
			out.Expect(out.Err != "" && !strings.Contains(out.Err, "goroutine "), "update to say that the run has gone")
			kills++
		}
	}
}

// Each change writes one number in two places, and each call writes it all over
// its state. The store is whole if they agree, whichever number survived.
func TestKilledAtAnyMomentOfAStoreWrite(t *testing.T) {
	h := harness.New(t)
	random, store := h.Random(), h.UseStore()
	h.Install("settings: [A, B]\nstate: {path: /state/s}", "--setting", "A=0", "--setting", "B=0")
	h.Call("yes 0 | head -n 20000 > /state/s").Exits(0)
	writes := []func(n int) []string{
		func(n int) []string {
			return []string{harness.Lab.Postern, "installation", "set", harness.Installation, "--actor", "admin",
				"--setting", fmt.Sprint("A=", n), "--setting", fmt.Sprint("B=", n)}
		},
		func(n int) []string {
			return harness.RunArgv("--installation "+harness.Installation,
				[]string{"sh", "-c", fmt.Sprintf("yes %d | head -n 20000 > /state/s", n)})
		},
	}
	// Only the calls from the first write to the store's journal on are counted.
	type decider = func(*os.Process, harness.SystemCall) syscall.Errno
	whileWriting := func(decide decider, calls *int) decider {
		writing := false
		return func(writer *os.Process, call harness.SystemCall) syscall.Errno {
			if writing = writing || call.File() == store+"-journal"; !writing {
				return 0
			}
			*calls++
			return decide(writer, call)
		}
	}
	for _, write := range writes {
		var calls int
		h.Intercepted(write(1), whileWriting(killAt(-1), &calls)).Exits(0)
		for n, kills := 2, 0; kills < harness.Size(8, 100) && !h.Failed(); n++ {
			if h.Intercepted(write(n), whileWriting(killAt(random.IntN(calls)), new(int))).Exit == harness.Killed {
				kills++
			}
			h.Call(`test "$A" = "$B"; uniq -c /state/s | awk '{print $1}'`).Prints("20000")
			version := harness.Decode[struct{ Version int }](h.Admin("show", harness.Installation).Exits(0)).Version
			audit := h.Postern("audit", "--json")
			audit.Expect(strings.Count(audit.Out, `"installation.set"`) == version-1, "an entry for each of %d changes", version-1)
		}
	}
	h.Exec(harness.PythonArgv("import sqlite3; print(*sqlite3.connect(sys.argv[1]).execute('pragma integrity_check').fetchone())",
		store)...).Prints("ok")
}
