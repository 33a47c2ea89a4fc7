//go:build integration

package release

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// interrupt starts a program, signals it once it has printed a line, and waits for its end.
func interrupt(h *harness.Host, line string, signal syscall.Signal, argv ...string) harness.Outcome {
	h.Helper()
	l := &harness.Live{H: h, Cmd: h.Command(argv...)}
	stdout, err := l.Cmd.StdoutPipe()
	h.Must(err)
	l.Stdout, l.Cmd.Stderr = bufio.NewReader(stdout), &l.Stderr
	h.Must(l.Cmd.Start())
	for got := l.Line(); got != line; got = l.Line() {
		if got == "" {
			return l.End().Expect(false, "the line %q", line)
		}
	}
	l.Signal(signal)
	return l.End()
}

func TestExampleControllers(t *testing.T) {
	h := harness.New(t)
	h.Build(h.Checkout("."), `go build -buildvcs=false -trimpath -ldflags '-s -w' -o "$1" ./examples/controller`, h.Path("controller"))
	for language, program := range map[string][]string{
		"go":     {h.Path("controller")},
		"python": {"/usr/bin/python3", h.Checkout("examples/controller/controller.py")},
	} {
		t.Run(language, func(t *testing.T) {
			h := harness.New(t)
			h.Env = []string{"PATH=" + filepath.Dir(harness.Lab.Postern) + ":" + os.Getenv("PATH"), "PYTHONPATH=" + h.Checkout("clients/python"), "PYTHONDONTWRITEBYTECODE=1"}
			call := func(grant, script string) []string {
				return slices.Concat(program, []string{grant, "sh", "-c", script})
			}
			const fetch = "curl -fsS https://web.example"
			h.Exec(call("web.example", fetch)...).Exits(0).
				Says("event started", `event allowed "web.example"`, "event ended", `result exited "hello from web.example`)
			h.Exec(call("other.example", fetch)...).Fails().Says(`event denied "web.example"`)
			h.Exec(call("web..example", fetch)...).Exits(125).Says("error ", "result refused")

			// The event comes while the command runs, and the command cannot refuse to stop.
			interrupt(h, `event allowed "web.example"`, syscall.SIGINT, call("web.example", "trap '' TERM INT;"+fetch+"; sleep 600")...).
				Fails().Says("event ended", "result stopped")
		})
	}
}
