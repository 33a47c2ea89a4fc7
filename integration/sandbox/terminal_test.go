//go:build integration

package sandbox

import (
	"errors"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
)

// listener prints each signal and each line that it gets, numbered, so that one too many shows.
const listener = `import itertools, os, signal, sys
count = itertools.count(1)
def say(text): os.write(1, f"{next(count)}:{text}\n".encode())
signal.signal(signal.SIGINT, lambda *_: say("int"))
signal.signal(signal.SIGCONT, lambda *_: say("cont"))
signal.signal(signal.SIGWINCH, lambda *_: say("%dx%d" % tuple(os.get_terminal_size())))
say("ready")
for line in open("/dev/tty"): say(line.strip())
sys.exit(7)`

func TestKeysAndResizingArriveOnceAndTheTerminalIsRestored(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Write("listener.py", listener)
		term := h.Terminal()
		before := term.Modes()
		term.Types("$P run -r . -- /usr/bin/python3 listener.py\n").Sees("1:ready\r\n")
		term.Types("\x03").Sees("2:int")
		h.Must(pty.Setsize(term.Master, &pty.Winsize{Rows: 30, Cols: 100}))
		term.Sees("3:100x30").Types("one\n").Sees("4:one")

		term.Types("\x1a").Sees("Stopped", "outside> ")
		if term.Modes() != before {
			h.Error("the terminal is raw while postern is suspended")
		}
		term.Types("fg\n").Sees("5:cont").Types("two\n").Sees("6:two")
		term.Types("\x04").Sees("outside> ").Types("echo status $?\n").Sees("status 7")
		if term.Modes() != before {
			h.Error("the terminal was not restored")
		}
	})
}

func TestInteractiveShellHasJobControl(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		term := h.Terminal()
		term.Types("$P run -e PS1='in''side> ' -- bash --norc --noediting\n").Sees("inside> ")
		term.Types("tty; stty size\n").Sees("/dev/pts/0", "24 80", "inside> ")
		term.Types("sh -c 'echo a$((1+1)); exec sleep 600'\n").Sees("a2").Types("\x1a").Sees("Stopped", "inside> ")
		term.Types("exit\n").Sees("stopped jobs", "inside> ").Types("exit 3\n").Sees("outside> ").Types("echo status $?\n").Sees("status 3")
	})
}

func TestTerminalBesidePipesAndInTheBackground(t *testing.T) {
	term := harness.New(t).Terminal()
	const which = `sh -c 'for n in 0 1 2; do test -t $n && printf T || printf P; done; echo'`
	term.Types("echo | $P run -- "+which+"\n").Sees("PTT\r\n", "outside> ")
	term.Types("$P run -- "+which+" | cat\n").Sees("TPT\r\n", "outside> ")
	term.Types("$P run --json -- "+which+"\n").Sees(`"text":"TPP\n"`, "outside> ")
	term.Types("$P run -- "+which+" & wait $!; echo status $?\n").Sees("TTT\r\n", "status 0", "outside> ")
	term.Types("$P run -- curl -s other.example\n").Sees("not granted\r\n", "outside> ")
	term.Types("echo | $P run -- sh -c 'echo a$((1+1)); read x </dev/tty; echo got $x'\n").Sees("a2").Types("keys\n").
		Sees("got keys", "outside> ")
	// Here the caller's terminal makes the signals, and postern passes them on.
	term.Types("</dev/null $P run -- sh -c 'echo a$((1+1)); exec sleep 600'\n").Sees("a2").Types("\x1a").Sees("Stopped", "outside> ")
	term.Types("bg; kill -INT %1; wait %1; echo status $?\n").Sees("status 130")
}

func TestCtrlCEndsTheCallersLoop(t *testing.T) {
	h := harness.New(t)
	term := h.Terminal()
	for _, stdin := range []string{"", "</dev/null"} {
		h.Write("loop", "for n in 1 2; do $P run -- sh -c 'echo asleep; exec sleep 600' "+stdin+"; touch went-on; done")
		term.Types("bash loop\n").Sees("asleep").Types("\x03").Sees("outside> ").Types("echo status $?\n").Sees("status 130", "outside> ")
	}
	if h.Exists("went-on") {
		t.Error("the loop went on")
	}
}

func TestARunStartedInTheBackgroundGetsAnOrdinaryTerminal(t *testing.T) {
	term := harness.New(t).Terminal()
	term.Types("stty -icanon -icrnl; $P run -- sh -c 'echo a$((1+1)); read x; echo got $x' &\n").Sees("a2")
	term.Types("fg; stty sane\n")
	term.H.Eventually(func() error {
		if term.Modes().Lflag&unix.ISIG != 0 {
			return errors.New("postern has not taken the keyboard")
		}
		return nil
	})
	term.Types("keys\r").Sees("got keys")
}

func TestCommandCannotTypeIntoTheCallersTerminal(t *testing.T) {
	h := harness.New(t)
	h.Write("type.py", `import fcntl, os, termios
for fd in 0, 1, 2, os.open("/dev/tty", os.O_RDWR):
    try: [fcntl.ioctl(fd, termios.TIOCSTI, bytes([key])) for key in b"touch typed\n"]
    except PermissionError: print("refused", end=" ")
print(sorted(os.listdir("/dev/pts")))`)
	term := h.Terminal()
	term.Types("$P run -r . -- /usr/bin/python3 type.py\n").Sees("refused refused refused refused ['0', 'ptmx']", "outside> ")
	if term.Types("echo a$((1+1))\n").Sees("a2"); h.Exists("typed") {
		t.Error("the shell outside ran what the command typed")
	}
}
