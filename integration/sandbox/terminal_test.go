//go:build integration

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
)

// terminal is an interactive bash on a pseudo-terminal, outside any sandbox.
type terminal struct {
	h      *harness.Host
	master *os.File

	mu     sync.Mutex
	screen string // what has come since the last match
}

func newTerminal(h *harness.Host) *terminal {
	cmd := h.Command("bash", "--norc", "--noediting", "-i")
	cmd.Env = append(cmd.Env, "PS1=outside> ", "P="+harness.Lab.Postern, "HISTFILE=/dev/null")
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	master, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 24, Cols: 80}, cmd.SysProcAttr)
	h.Must(err)
	term := &terminal{h: h, master: master}
	go func() {
		buffer := make([]byte, 4096)
		for n, err := master.Read(buffer); err == nil; n, err = master.Read(buffer) {
			term.mu.Lock()
			term.screen += string(buffer[:n])
			term.mu.Unlock()
		}
	}()
	h.Cleanup(func() {
		_ = cmd.Process.Signal(unix.SIGHUP) // it may have left already
		_ = cmd.Wait()
		master.Close()
	})
	return term.sees("outside> ")
}

func (term *terminal) types(keys string) *terminal {
	_, err := term.master.WriteString(keys)
	term.h.Must(err)
	return term
}

// sees waits for each text in turn.
func (term *terminal) sees(texts ...string) *terminal {
	term.h.Helper()
	for _, text := range texts {
		term.h.Eventually(func() error {
			term.mu.Lock()
			defer term.mu.Unlock()
			_, rest, found := strings.Cut(term.screen, text)
			if !found {
				return fmt.Errorf("want %q on the screen, got %q", text, term.screen)
			}
			term.screen = rest
			return nil
		})
	}
	return term
}

func (term *terminal) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(term.master.Fd()), unix.TCGETS)
	term.h.Must(err)
	return *modes
}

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
		term := newTerminal(h)
		before := term.modes()
		term.types("$P run -r . -- /usr/bin/python3 listener.py\n").sees("1:ready\r\n")
		term.types("\x03").sees("2:int")
		h.Must(pty.Setsize(term.master, &pty.Winsize{Rows: 30, Cols: 100}))
		term.sees("3:100x30").types("one\n").sees("4:one")

		term.types("\x1a").sees("Stopped", "outside> ")
		if term.modes() != before {
			h.Error("the terminal is raw while postern is suspended")
		}
		term.types("fg\n").sees("5:cont").types("two\n").sees("6:two")
		term.types("\x04").sees("outside> ").types("echo status $?\n").sees("status 7")
		if term.modes() != before {
			h.Error("the terminal was not restored")
		}
	})
}

func TestInteractiveShellHasJobControl(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		term := newTerminal(h)
		term.types("$P run -e PS1='in''side> ' -- bash --norc --noediting\n").sees("inside> ")
		term.types("tty; stty size\n").sees("/dev/pts/0", "24 80", "inside> ")
		term.types("sh -c 'echo a$((1+1)); exec sleep 600'\n").sees("a2").types("\x1a").sees("Stopped", "inside> ")
		term.types("exit\n").sees("stopped jobs", "inside> ").types("exit 3\n").sees("outside> ").types("echo status $?\n").sees("status 3")
	})
}

func TestTerminalBesidePipesAndInTheBackground(t *testing.T) {
	term := newTerminal(harness.New(t))
	const which = `sh -c 'for n in 0 1 2; do test -t $n && printf T || printf P; done; echo'`
	term.types("echo | $P run -- "+which+"\n").sees("PTT\r\n", "outside> ")
	term.types("$P run -- "+which+" | cat\n").sees("TPT\r\n", "outside> ")
	term.types("$P run --json -- "+which+"\n").sees(`"text":"TPP\n"`, "outside> ")
	term.types("$P run -- "+which+" & wait $!; echo status $?\n").sees("TTT\r\n", "status 0", "outside> ")
	term.types("$P run -- curl -s other.example\n").sees("not granted\r\n", "outside> ")
	term.types("echo | $P run -- sh -c 'echo a$((1+1)); read x </dev/tty; echo got $x'\n").sees("a2").types("keys\n").
		sees("got keys", "outside> ")
	// Here the caller's terminal makes the signals, and postern passes them on.
	term.types("</dev/null $P run -- sh -c 'echo a$((1+1)); exec sleep 600'\n").sees("a2").types("\x1a").sees("Stopped", "outside> ")
	term.types("bg; kill -INT %1; wait %1; echo status $?\n").sees("status 130")
}

func TestCtrlCEndsTheCallersLoop(t *testing.T) {
	h := harness.New(t)
	term := newTerminal(h)
	for _, stdin := range []string{"", "</dev/null"} {
		h.Write("loop", "for n in 1 2; do $P run -- sh -c 'echo asleep; exec sleep 600' "+stdin+"; touch went-on; done")
		term.types("bash loop\n").sees("asleep").types("\x03").sees("outside> ").types("echo status $?\n").sees("status 130", "outside> ")
	}
	if h.Exists("went-on") {
		t.Error("the loop went on")
	}
}

func TestARunStartedInTheBackgroundGetsAnOrdinaryTerminal(t *testing.T) {
	term := newTerminal(harness.New(t))
	term.types("stty -icanon -icrnl; $P run -- sh -c 'echo a$((1+1)); read x; echo got $x' &\n").sees("a2")
	term.types("fg; stty sane\n")
	term.h.Eventually(func() error {
		if term.modes().Lflag&unix.ISIG != 0 {
			return errors.New("postern has not taken the keyboard")
		}
		return nil
	})
	term.types("keys\r").sees("got keys")
}

func TestCommandCannotTypeIntoTheCallersTerminal(t *testing.T) {
	h := harness.New(t)
	h.Write("type.py", `import fcntl, os, termios
for fd in 0, 1, 2, os.open("/dev/tty", os.O_RDWR):
    try: [fcntl.ioctl(fd, termios.TIOCSTI, bytes([key])) for key in b"touch typed\n"]
    except PermissionError: print("refused", end=" ")
print(sorted(os.listdir("/dev/pts")))`)
	term := newTerminal(h)
	term.types("$P run -r . -- /usr/bin/python3 type.py\n").sees("refused refused refused refused ['0', 'ptmx']", "outside> ")
	if term.types("echo a$((1+1))\n").sees("a2"); h.Exists("typed") {
		t.Error("the shell outside ran what the command typed")
	}
}
