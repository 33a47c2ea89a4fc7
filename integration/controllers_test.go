//go:build integration

package integration

import (
	"bufio"
	"os"
	"slices"
	"syscall"
	"testing"
)

// interrupt starts a program, signals it once it has printed a line, and waits for its end.
func (h *host) interrupt(line string, signal syscall.Signal, argv ...string) outcome {
	h.Helper()
	l := &live{h: h, cmd: h.command(argv...)}
	stdout, err := l.cmd.StdoutPipe()
	h.must(err)
	l.stdout, l.cmd.Stderr = bufio.NewReader(stdout), &l.stderr
	h.must(l.cmd.Start())
	for got := l.line(); got != line; got = l.line() {
		if got == "" {
			return l.end().expect(false, "the line %q", line)
		}
	}
	l.signal(signal)
	return l.end()
}

func TestExampleControllers(t *testing.T) {
	h := newHost(t)
	h.build(h.checkout("."), `go build -buildvcs=false -trimpath -ldflags '-s -w' -o "$1" ./examples/controller`, h.path("controller"))
	for language, program := range map[string][]string{
		"go":     {h.path("controller")},
		"python": {"/usr/bin/python3", h.checkout("examples/controller/controller.py")},
	} {
		t.Run(language, func(t *testing.T) {
			h := newHost(t)
			h.env = []string{"PATH=" + world.Dir + ":" + os.Getenv("PATH")}
			call := func(grant, script string) []string {
				return slices.Concat(program, []string{grant, "sh", "-c", script})
			}
			const fetch = "curl -fsS https://web.example"
			h.exec(call("web.example", fetch)...).exits(0).
				says("event started", `event allowed "web.example"`, "event ended", `result exited "hello from web.example`)
			h.exec(call("other.example", fetch)...).fails().says(`event denied "web.example"`)
			h.exec(call("web..example", fetch)...).exits(125).says("error ", "result refused")

			// The event comes while the command runs, and the command cannot refuse to stop.
			h.interrupt(`event allowed "web.example"`, syscall.SIGINT, call("web.example", "trap '' TERM INT;"+fetch+"; sleep 600")...).
				fails().says("event ended", "result stopped")
		})
	}
}
