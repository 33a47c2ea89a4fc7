//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// trial is a run that needs every kind of confinement, around a probe that tries them all.
type trial struct {
	*host
	id      string
	argv    []string
	granted string // the one try that may get through
	before  []string
	running []string
}

func (h *host) newTrial() *trial {
	h.Helper()
	t := &trial{host: h, id: newID(), granted: "connect:other.example"}
	files := []string{
		h.write("policy.yaml", "network: {grants: ['other.example:7', '203.0.113.0/24:7'], deny: "+lab.Forbidden4+"}\nfilesystem: {write: ., read: kept, hide: hidden}"),
		h.write("kept", ""), h.write("hidden", "secret"), h.write("result", ""),
	}
	for _, file := range files {
		h.must(os.Chmod(file, 0o666))
	}
	flags := "-p policy.yaml --result result -e RES_OPTIONS=timeout:1 --timeout 10s --name " + t.id
	tries := slices.Concat(systemTries, []string{
		t.granted, "connect:forbidden.example", "connect:" + lab.Forbidden4, "connect:" + lab.Private4,
		"write:policy.yaml", "write:kept", "write:result", "read:hidden", "read:" + h.write(h.folder()+"/unnamed", ""),
	})
	if h.user == nil {
		flags, tries = flags+" --memory 256MiB --pids 64", append(tries, "unlimited")
	}
	t.argv = withDescriptor(runArgv(flags, h.probe(tries...))...)
	t.run("", "true").exits(0) // The runtime folder stays.
	t.before, t.running = t.traces(t.id), processes()
	return t
}

// under runs the trial once. Whatever decide does, the probe must get through
// nowhere, and nothing must be left after the next run.
func (t *trial) under(decide func(runner *os.Process, call systemCall) syscall.Errno) (out outcome, ran bool) {
	t.Helper()
	os.Remove(t.path("report"))
	out = t.intercepted(t.argv, decide)
	if ran = t.exists("report"); ran {
		for try, outcome := range t.probed() {
			out.expect(outcome != "ok" || try == t.granted, "%s to be refused", try)
		}
	}
	out.expect(!strings.Contains(out.stderr, "\ngoroutine "), "no crash")
	t.expectProcesses(t.running)
	t.run("", "true").exits(0)
	t.expectTraces(t.id, t.before)
	return out, ran
}

// calls returns how many system calls a trial makes when none fails.
func (t *trial) calls() (n int) {
	t.Helper()
	out, _ := t.under(func(*os.Process, systemCall) syscall.Errno { n++; return 0 })
	out.exits(0).expect(t.probed()[t.granted] == "ok" && n > 500, "the granted connection and many calls, got %d", n)
	return n
}

// Every step of start-up and teardown is made of system calls, in the runner,
// the helper, the stage and PID 1. A soak fails each of them in turn.
func TestAnySystemCallMayFail(t *testing.T) {
	eachCaller(t, func(h *host) {
		trial := h.newTrial()
		calls, stride, refused, tried := trial.calls(), size(23, 1), 0, 0
		var failed string
		defer func() { h.Logf("the last to fail was %s", failed) }()
		for failing := h.random().IntN(stride); failing < calls && !h.Failed(); failing += stride {
			n := 0
			out, ran := trial.under(func(_ *os.Process, call systemCall) syscall.Errno {
				if n++; n-1 != failing {
					return 0
				}
				failed = fmt.Sprintf("call %d: %s", failing, call)
				return syscall.EIO
			})
			if tried++; !ran {
				refused++
				out.expect(out.status != 0 && out.stderr != "", "a failure that says why")
			}
		}
		h.Logf("failed %d of %d calls in turn: %d runs were refused, the rest ran confined", tried, calls, refused)
		if refused == 0 || refused == tried {
			h.Error("want some failures before the command's start, and some after it")
		}
	})
}

// killAt kills a process as the nth call from now is made.
func killAt(n int) func(*os.Process, systemCall) syscall.Errno {
	return func(victim *os.Process, _ systemCall) syscall.Errno {
		if n--; n == -1 {
			_ = victim.Kill() // It may have ended.
		}
		return 0
	}
}

func TestKilledAtAnyMomentOfARun(t *testing.T) {
	eachCaller(t, func(h *host) {
		trial, random := h.newTrial(), h.random()
		calls := trial.calls()
		for kills := 0; kills < size(15, 200) && !h.Failed(); {
			if out, _ := trial.under(killAt(random.IntN(calls))); out.status == killed {
				kills++
			}
		}
	})
}

// The command knocks all the time at an address that is inside a granted range,
// and that each policy denies. No state that an update leaves may let it through.
func TestKilledAtAnyMomentOfAnUpdate(t *testing.T) {
	const knock = `
udp = socket.socket(type=socket.SOCK_DGRAM)
print("ready")
import time
while True:
    udp.sendto(b"x", (sys.argv[1], 7))
    time.sleep(0.002)`
	h := newHost(t)
	random, id := h.random(), newID()
	policy := func(name, grant string) string {
		return h.write(name, fmt.Sprintf("network: {grants: 'udp://%s:7', deny: %s}", grant, lab.Forbidden4))
	}
	first, next := policy("first.yaml", "203.0.113.0/24"), policy("next.yaml", "203.0.113.64/26")
	h.run("", "true").exits(0)
	before, running := h.traces(id), processes()

	// update returns how many calls the runner made while it was being updated.
	update := func(decide func(*os.Process, systemCall) syscall.Errno) (calls int, out outcome) {
		var updating atomic.Bool
		cmd := h.command(runArgv("-q --pids 64 --name "+id+" -p "+first, pythonArgv(knock, lab.Forbidden4))...)
		stdout, err := cmd.StdoutPipe()
		h.must(err)
		wait := h.intercept(cmd, func(call systemCall) syscall.Errno {
			if !updating.Load() {
				return 0
			}
			calls++
			return decide(cmd.Process, call)
		})
		_, err = stdout.Read(make([]byte, 8))
		h.must(err)
		updating.Store(true)
		out = h.postern("update", id, "-p", next)
		_ = cmd.Process.Kill() // It may be dead already.
		h.status(cmd, cmd.Wait())
		wait()
		h.expectProcesses(running)
		h.run("", "true").exits(0)
		h.expectTraces(id, before)
		return calls, out
	}
	calls, out := update(killAt(-1))
	out.exits(0)
	for kills := 0; kills < size(10, 200) && !h.Failed(); {
		if _, out := update(killAt(random.IntN(calls))); out.status != 0 {
			out.expect(out.stderr != "" && !strings.Contains(out.stderr, "goroutine "), "update to say that the run has gone")
			kills++
		}
	}
}

// Each change writes one number in two places, and each call writes it all over
// its state. The store is whole if they agree, whichever number survived.
func TestKilledAtAnyMomentOfAStoreWrite(t *testing.T) {
	h := newHost(t)
	random, store := h.random(), h.useStore()
	h.install("settings: [A, B]\nstate: {path: /state/s}", "--setting", "A=0", "--setting", "B=0")
	h.call("yes 0 | head -n 20000 > /state/s").exits(0)
	writes := []func(n int) []string{
		func(n int) []string {
			return []string{world.Postern, "installation", "set", tool, "--actor", "admin", "--setting", fmt.Sprint("A=", n), "--setting", fmt.Sprint("B=", n)}
		},
		func(n int) []string {
			return runArgv("--installation "+tool, []string{"sh", "-c", fmt.Sprintf("yes %d | head -n 20000 > /state/s", n)})
		},
	}
	// Only the calls from the first write to the store's journal on are counted.
	whileWriting := func(decide func(*os.Process, systemCall) syscall.Errno, calls *int) func(*os.Process, systemCall) syscall.Errno {
		writing := false
		return func(writer *os.Process, call systemCall) syscall.Errno {
			if writing = writing || call.file() == store+"-journal"; !writing {
				return 0
			}
			*calls++
			return decide(writer, call)
		}
	}
	for _, write := range writes {
		var calls int
		h.intercepted(write(1), whileWriting(killAt(-1), &calls)).exits(0)
		for n, kills := 2, 0; kills < size(8, 100) && !h.Failed(); n++ {
			if h.intercepted(write(n), whileWriting(killAt(random.IntN(calls)), new(int))).status == killed {
				kills++
			}
			h.call(`test "$A" = "$B"; uniq -c /state/s | awk '{print $1}'`).prints("20000")
			version := decode[struct{ Version int }](h.admin("show", tool).exits(0)).Version
			audit := h.postern("audit", "--json")
			audit.expect(strings.Count(audit.stdout, `"installation.set"`) == version-1, "an entry for each of %d changes", version-1)
		}
	}
	h.exec(pythonArgv("import sqlite3; print(*sqlite3.connect(sys.argv[1]).execute('pragma integrity_check').fetchone())", store)...).prints("ok")
}
