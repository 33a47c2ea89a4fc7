package harness

import (
	"fmt"
	"os"
	"syscall"
)

// Decider gets each of postern's system calls, with the process that the test started.
// It returns the error to give the call, or 0.
type Decider func(first *os.Process, call SystemCall) syscall.Errno

// Trial does one job with its system calls passed to decide, and checks what must hold after
// any fault. It returns how postern ended, and whether the job was done in spite of the fault.
type Trial func(decide Decider) (out Outcome, done bool)

// fault acts on one of the calls that it counts.
type fault struct {
	counts func(first *os.Process, call SystemCall) bool
	act    Decider
}

func anyCall(*os.Process, SystemCall) bool { return true }

// try makes the trial with the fault at one call, or at none for -1. Runs differ a little in
// their calls, so this one may have ended sooner: the fault has acted if calls is above nth.
func (h *Host) try(trial Trial, f fault, nth int, check func(out Outcome, done bool)) (calls int) {
	h.Helper()
	at := "no call"
	defer func() {
		if h.Failed() {
			h.Logf("the fault was at %s", at)
		}
	}()
	out, done := trial(func(first *os.Process, call SystemCall) syscall.Errno {
		if !f.counts(first, call) {
			return 0
		}
		if calls++; calls-1 != nth {
			return 0
		}
		at = fmt.Sprintf("call %d: %s", nth, call)
		return f.act(first, call)
	})
	if calls > nth {
		check(out, done)
	}
	return calls
}

// countCalls makes the trial with no fault.
func (h *Host) countCalls(trial Trial, f fault) int {
	h.Helper()
	calls := h.try(trial, f, -1, func(out Outcome, done bool) { out.Exits(0).Expect(done, "the job to be done if nothing fails") })
	if calls == 0 || h.Failed() {
		h.Fatalf("the trial does not work without a fault, and made %d calls", calls)
	}
	return calls
}

// TrustOnlyTheLab keeps the next programs from reading the machine's folder of certificates, which takes more
// system calls than all the rest of a run.
func (h *Host) TrustOnlyTheLab() { h.Env = append(h.Env, "SSL_CERT_DIR="+h.Folder()) }

// FailEachCall makes the trial once for each of its system calls, which then fails with EIO.
// Outside a soak it takes only about quick of the calls, evenly spread.
func (h *Host) FailEachCall(quick int, trial Trial) {
	h.Helper()
	failure := fault{anyCall, func(*os.Process, SystemCall) syscall.Errno { return syscall.EIO }}
	calls := h.countCalls(trial, failure)
	stride, tried, refused := Size(1+calls/quick, max(1, *every)), 0, 0
	for nth := h.Random().IntN(stride); nth < calls && !h.Failed(); nth += stride {
		h.try(trial, failure, nth, func(out Outcome, done bool) {
			if tried++; !done {
				refused++
				out.Expect(out.Exit != 0 && out.Err != "", "a failure that says why")
			}
		})
	}
	h.Figure("%d of %d calls failed in turn: %d times postern gave up with a reason, and otherwise it did the job", tried, calls, refused)
	const enoughForBoth = 40
	if !h.Failed() && (tried == 0 || tried >= enoughForBoth && (refused == 0 || refused == tried)) {
		h.Error("want some failures that stop the job, and some that do not")
	}
}

// KillAtRandom makes the trial until postern has been killed that many times, each at a random system call.
func (h *Host) KillAtRandom(kills int, trial Trial) {
	h.Helper()
	h.kill("postern", kills, trial, fault{anyCall, func(first *os.Process, _ SystemCall) syscall.Errno {
		_ = first.Kill() // It may have ended.
		return 0
	}})
}

// KillChildrenAtRandom is KillAtRandom for the processes that postern starts: the helper, the stage and PID 1.
func (h *Host) KillChildrenAtRandom(kills int, trial Trial) {
	h.Helper()
	h.kill("the helper, the stage or PID 1", kills, trial, fault{
		func(first *os.Process, call SystemCall) bool { return call.process() != first.Pid },
		func(_ *os.Process, call SystemCall) syscall.Errno {
			_ = syscall.Kill(int(call.thread), syscall.SIGKILL) // It may have been killed meanwhile.
			return 0
		},
	})
}

func (h *Host) kill(victim string, kills int, trial Trial, f fault) {
	h.Helper()
	random, calls, killed := h.Random(), h.countCalls(trial, f), 0
	for killed < kills && !h.Failed() {
		h.try(trial, f, random.IntN(calls), func(out Outcome, done bool) {
			killed++
			out.Expect(done || out.Exit != 0, "no success without the job")
		})
	}
	h.Figure("%d kills of %s, among %d calls", killed, victim, calls)
}
