//go:build integration

package faults

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// killAt kills a process as the nth call from now is made.
func killAt(n int) harness.Decider {
	return func(victim *os.Process, _ harness.SystemCall) syscall.Errno {
		n--
		if n == -1 {
			_ = victim.Kill() // It may have ended.
		}
		return 0
	}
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
	update := func(decide harness.Decider) (calls int, out harness.Outcome) {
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
	kills := 0
	for kills < harness.Size(10, 200) && !h.Failed() {
		if _, out := update(killAt(random.IntN(calls))); out.Exit != 0 {
			out.Expect(out.Err != "" && !strings.Contains(out.Err, "goroutine "), "update to say that the run has gone")
			kills++
		}
	}
	h.Figure("%d kills of postern, among %d calls", kills, calls)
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
	whileWriting := func(decide harness.Decider, calls *int) harness.Decider {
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
		kills := 0
		for n := 2; kills < harness.Size(8, 100) && !h.Failed(); n++ {
			if h.Intercepted(write(n), whileWriting(killAt(random.IntN(calls)), new(int))).Exit == harness.Killed {
				kills++
			}
			h.Call(`test "$A" = "$B"; uniq -c /state/s | awk '{print $1}'`).Prints("20000")
			version := harness.Decode[struct{ Version int }](h.Admin("show", harness.Installation).Exits(0)).Version
			audit := h.Postern("audit", "--json")
			audit.Expect(strings.Count(audit.Out, `"installation.set"`) == version-1, "an entry for each of %d changes", version-1)
		}
		h.Figure("%d kills of postern, among %d calls", kills, calls)
	}
	h.Exec(harness.PythonArgv("import sqlite3; print(*sqlite3.connect(sys.argv[1]).execute('pragma integrity_check').fetchone())",
		store)...).Prints("ok")
}
