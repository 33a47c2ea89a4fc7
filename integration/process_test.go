//go:build integration

package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestExitStatuses(t *testing.T) {
	h := newHost(t)
	h.run("", "true").ends("exited", 0)
	h.sh("", "exit 42").ends("exited", 42)
	h.sh("", "exit 137").ends("exited", 137)
	r := h.sh("", "kill -KILL $$").ends("signaled", 137)
	r.expect(r.Signal != nil, "the signal in the result")
	h.sh("", "kill -TERM $$").ends("signaled", 143)
	h.run("--read .", h.write("plain", "not a program")).exits(126)
	h.run("", "no-such-command").exits(127).says("no-such-command")
}

func TestInvisibleCommandSaysWhatToAdd(t *testing.T) {
	h := newHost(t)
	tool := h.write("tools/greet", "#!/bin/sh\necho hello\n")
	h.must(os.Chmod(tool, 0o755))
	h.env = []string{"PATH=" + h.path("tools") + ":" + os.Getenv("PATH")}
	for _, name := range []string{tool, "greet"} {
		h.postern("run", "--", name).exits(127).says("--read", h.path("tools"))
		h.run("--read tools", name).prints("hello")
	}
}

func TestArgumentsAreNotShellText(t *testing.T) {
	newHost(t).run("", "printf", "[%s]", "a b", "", "$HOME;*", "--json").prints("[a b][][$HOME;*][--json]")
}

func TestStreamsFlowAsOutside(t *testing.T) {
	h := newHost(t)
	h.stdin = strings.Repeat("\x00\xffline\n", 300_000)
	out := h.postern("run", "--", "sh", "-c", "cat; echo aside >&2").exits(0)
	out.expect(out.stdout == h.stdin && out.stderr == "aside\n", "the streams unchanged and apart")
	h.postern("run", "--", "true").prints("")
}

func TestSignalsAreForwarded(t *testing.T) {
	h := newHost(t)
	run := h.start("", pythonArgv(`
import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready")
for _ in wanted:
    print(signal.strsignal(signal.sigwait(wanted)).lower())`)...)
	for _, s := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM} {
		run.signal(s)
		if got := run.line(); got != s.String() {
			t.Fatalf("sent %v, and the command got %q", s, got)
		}
	}
	run.result().ends("exited", 0)
}

func TestSignalsStartAtTheirDefaults(t *testing.T) {
	newHost(t).run("", "grep", "-cE", `^Sig(Blk|Ign):\s0+$`, "/proc/self/status").prints("2")
}

func TestOrphansAreReaped(t *testing.T) {
	// A zombie would keep its /proc entry, and the loop would not end.
	newHost(t).sh("", `pid=$(sh -c 'sleep 0.1 >/dev/null & echo $!'); while test -e /proc/$pid; do sleep 0.02; done`).exits(0)
}

func TestClosedReaderGivesSIGPIPE(t *testing.T) {
	newHost(t).exec("bash", "-c", `"$0" run -- yes | head -n 1; echo "${PIPESTATUS[0]}"`, world.Postern).prints("y\n141")
}
