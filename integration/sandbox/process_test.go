//go:build integration

package sandbox

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestExitStatuses(t *testing.T) {
	h := harness.New(t)
	h.Run("", "true").Ends("exited", 0)
	h.Sh("", "exit 42").Ends("exited", 42)
	h.Sh("", "exit 137").Ends("exited", 137)
	r := h.Sh("", "kill -KILL $$").Ends("signaled", 137)
	r.Expect(r.Signal != nil, "the signal in the result")
	h.Sh("", "kill -TERM $$").Ends("signaled", 143)
	h.Run("--read .", h.Write("plain", "not a program")).Exits(126)
	h.Run("", "no-such-command").Exits(127).Says("no-such-command")
}

func TestInvisibleCommandSaysWhatToAdd(t *testing.T) {
	h := harness.New(t)
	tool := h.Write("tools/greet", "#!/bin/sh\necho hello\n")
	h.Must(os.Chmod(tool, 0o755))
	h.Env = []string{"PATH=" + h.Path("tools") + ":" + os.Getenv("PATH")}
	for _, name := range []string{tool, "greet"} {
		h.Postern("run", "--", name).Exits(127).Says("--read", h.Path("tools"))
		h.Run("--read tools", name).Prints("hello")
	}
}

func TestArgumentsAreNotShellText(t *testing.T) {
	harness.New(t).Run("", "printf", "[%s]", "a b", "", "$HOME;*", "--json").Prints("[a b][][$HOME;*][--json]")
}

func TestStreamsFlowAsOutside(t *testing.T) {
	h := harness.New(t)
	h.Stdin = strings.Repeat("\x00\xffline\n", 300_000)
	out := h.Postern("run", "--", "sh", "-c", "cat; echo aside >&2").Exits(0)
	out.Expect(out.Out == h.Stdin && out.Err == "aside\n", "the streams unchanged and apart")
	h.Postern("run", "--", "true").Prints("")
}

func TestSignalsAreForwarded(t *testing.T) {
	h := harness.New(t)
	run := h.Start("", harness.PythonArgv(`
import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready")
for _ in wanted:
    print(signal.strsignal(signal.sigwait(wanted)).lower())`)...)
	for _, s := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM} {
		run.Signal(s)
		if got := run.Line(); got != s.String() {
			t.Fatalf("sent %v, and the command got %q", s, got)
		}
	}
	run.Result().Ends("exited", 0)
}

func TestSignalsStartAtTheirDefaults(t *testing.T) {
	harness.New(t).Run("", "grep", "-cE", `^Sig(Blk|Ign):\s0+$`, "/proc/self/status").Prints("2")
}

func TestOrphansAreReaped(t *testing.T) {
	// A zombie would keep its /proc entry, and the loop would not end.
	harness.New(t).Sh("", `pid=$(sh -c 'sleep 0.1 >/dev/null & echo $!'); while test -e /proc/$pid; do sleep 0.02; done`).Exits(0)
}

func TestClosedReaderGivesSIGPIPE(t *testing.T) {
	harness.New(t).Exec("bash", "-c", `"$0" run -- yes | head -n 1; echo "${PIPESTATUS[0]}"`, harness.Lab.Postern).Prints("y\n141")
}
