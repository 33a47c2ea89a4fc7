//go:build integration

package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/runner"
)

// patience bounds every wait, so that a hang fails one test. It measures nothing.
const patience = 30 * time.Second

var world *lab.Lab

func TestMain(m *testing.M) {
	runner.Init()
	if len(os.Args) > 4 && os.Args[1] == embedder {
		os.Exit(embed(os.Args[2:]))
	}
	lab.Main(func(l *lab.Lab) int {
		world = l
		return m.Run()
	})
}

// host is one test's seat on the lab's host. Its fields apply to every program
// that it starts afterwards.
type host struct {
	*testing.T
	dir   string              // the current folder, empty at first
	env   []string            // added to the environment
	stdin string              // not for start, whose stdin is a pipe
	user  *syscall.Credential // nil for root

	oldQueries int
	witnessed  int
}

// newHost starts a test, which fails if a packet reaches a forbidden address.
func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{T: t, oldQueries: len(world.DNS.Queries())}
	h.dir = h.folder()
	h.witnessed = h.witness()
	t.Cleanup(func() {
		if n := h.witness() - h.witnessed; n != 0 {
			t.Errorf("%d packets reached a forbidden address", n)
		}
	})
	return h
}

func (h *host) witness() int {
	n, err := lab.Witness()
	h.must(err)
	return n
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// folder makes an empty folder that every user can reach.
func (h *host) folder() string {
	dir, err := os.MkdirTemp(world.Dir, "work-")
	h.must(err)
	h.must(os.Chmod(dir, 0o755))
	h.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// path resolves name from the current folder.
func (h *host) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(h.dir, name)
}

// write creates a file with its folders, and returns its path.
func (h *host) write(name, text string) string {
	h.Helper()
	h.must(os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	h.must(os.WriteFile(h.path(name), []byte(text), 0o644))
	return h.path(name)
}

func (h *host) read(name string) string {
	h.Helper()
	data, err := os.ReadFile(h.path(name))
	h.must(err)
	return string(data)
}

func (h *host) exists(name string) bool {
	_, err := os.Lstat(h.path(name))
	return err == nil
}

// records adds DNS records for this test.
func (h *host) records(records ...string) { h.Cleanup(world.DNS.Add(records...)) }

// asked reports whether a name server has heard of name during this test.
func (h *host) asked(name string) bool {
	return slices.ContainsFunc(world.DNS.Queries()[h.oldQueries:], func(q lab.Query) bool { return strings.Contains(q.Name, name) })
}

// serve runs a TCP server on every address of the internet, and returns its port.
func (h *host) serve(handle func(net.Conn)) int {
	var listener net.Listener
	h.must(lab.InInternet(func() (err error) {
		listener, err = net.Listen("tcp", ":0")
		return err
	}))
	h.Cleanup(func() { listener.Close() })
	go lab.Accept(listener, handle)
	return listener.Addr().(*net.TCPAddr).Port
}

// eventually waits until check has no complaint.
func (h *host) eventually(check func() error) {
	h.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			h.must(err)
			return
		}
	}
}

func (h *host) command(argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	h.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.dir, append(os.Environ(), h.env...), patience
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.user}
	cmd.Cancel = func() error {
		h.Errorf("%q hung", argv)
		return cmd.Process.Kill()
	}
	return cmd
}

// exec runs any program on the host, outside a sandbox.
func (h *host) exec(argv ...string) outcome {
	h.Helper()
	var stdout, stderr strings.Builder
	cmd := h.command(argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(h.stdin), &stdout, &stderr
	status := h.status(cmd, cmd.Run())
	return outcome{h.T, argv, status, stdout.String(), stderr.String()}
}

func (h *host) status(cmd *exec.Cmd, err error) int {
	h.Helper()
	if cmd.ProcessState == nil || cmd.ProcessState.Success() {
		h.must(err)
	}
	return lab.Status(cmd.ProcessState.Sys().(syscall.WaitStatus))
}

// postern runs the binary with exactly these arguments.
func (h *host) postern(args ...string) outcome {
	h.Helper()
	return h.exec(append([]string{world.Postern}, args...)...)
}

// run is `postern run --json FLAGS -- ARGV`. Flags are split at spaces.
func (h *host) run(flags string, argv ...string) result {
	h.Helper()
	out := h.exec(runArgv("--json "+flags, argv)...)
	r := parseResult(out, out.stdout)
	r.stdout, r.stderr = r.Stdout.Text, r.Stderr.Text+out.stderr
	// So that checks and failures see them as they would without --json.
	for _, p := range r.Errors {
		r.stderr += fmt.Sprintln(p.Code, p.Message, p.Hint)
	}
	return r
}

// sh runs a shell script in a sandbox. It stops at the first failure.
func (h *host) sh(flags, script string) result {
	h.Helper()
	return h.run(flags, "sh", "-ec", script)
}

// python runs a script in a sandbox, with os, socket and sys imported.
func (h *host) python(flags, script string, args ...any) result {
	h.Helper()
	return h.run(flags, pythonArgv(script, args...)...)
}

// curl fetches a URL from a sandbox.
func (h *host) curl(flags string, args ...string) result {
	h.Helper()
	return h.run(flags, append([]string{"curl", "-fsS"}, args...)...)
}

func runArgv(flags string, argv []string) []string {
	return slices.Concat([]string{world.Postern, "run"}, strings.Fields(flags), []string{"--"}, argv)
}

func pythonArgv(script string, args ...any) []string {
	argv := []string{"/usr/bin/python3", "-uc", "import os, socket, sys\n" + script}
	for _, arg := range args {
		argv = append(argv, fmt.Sprint(arg))
	}
	return argv
}
