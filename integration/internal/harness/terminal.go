package harness

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Terminal is an interactive bash on a pseudo-terminal, outside any sandbox.
type Terminal struct {
	H      *Host
	Master *os.File

	mu     sync.Mutex
	screen string // what has come since the last match
}

// Terminal starts a shell in which $P is postern.
func (h *Host) Terminal() *Terminal {
	cmd := h.Command("bash", "--norc", "--noediting", "-i")
	cmd.Env = append(cmd.Env, "PS1=outside> ", "P="+Lab.Postern, "HISTFILE=/dev/null")
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	master, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 24, Cols: 80}, cmd.SysProcAttr)
	h.Must(err)
	term := &Terminal{H: h, Master: master}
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
	return term.Sees("outside> ")
}

func (term *Terminal) Types(keys string) *Terminal {
	_, err := term.Master.WriteString(keys)
	term.H.Must(err)
	return term
}

// Sees waits for each text in turn.
func (term *Terminal) Sees(texts ...string) *Terminal {
	term.H.Helper()
	for _, text := range texts {
		term.H.Eventually(func() error {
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

func (term *Terminal) Modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(term.Master.Fd()), unix.TCGETS)
	term.H.Must(err)
	return *modes
}
