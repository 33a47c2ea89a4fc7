// Package harness is what the groups of integration tests share: it runs postern and
// other programs in the lab, and checks how they end. A test starts with [New].
package harness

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
	"github.com/postern/postern/internal/authority/pgtest"
	"github.com/postern/postern/runner"
)

// Timeout bounds every wait, so that a hang fails one test. It measures nothing.
const Timeout = 30 * time.Second

// Lab is the lab that this test binary runs in.
var Lab *lab.Lab

// Main is every group's TestMain: it runs the tests in a new lab.
func Main(m *testing.M) {
	runner.Init()
	if len(os.Args) > 4 && os.Args[1] == embedder {
		os.Exit(embed(os.Args[2:]))
	}
	lab.Main(func(l *lab.Lab) int {
		Lab = l
		defer pgtest.CloseShared()
		return m.Run()
	})
}

// Host runs one test's programs on the lab's host. Its fields apply to every program
// that it starts afterwards.
type Host struct {
	*testing.T
	Dir   string              // the current folder, empty at first
	Env   []string            // added to the environment
	Stdin string              // not for Start, whose stdin is a pipe
	User  *syscall.Credential // nil for root
	// Store is the path or URL of the test's own store, if it has one.
	Store string
	// Patience is added to Timeout for each program, where one has to wait for many others.
	Patience time.Duration

	enter      []string // comes before each command on another machine
	oldQueries int
	Witnessed  int
}

// New starts a test, which fails if a packet reaches a forbidden address.
func New(t *testing.T) *Host {
	t.Helper()
	h := &Host{T: t, oldQueries: len(Lab.DNS.Queries())}
	h.Dir = h.Folder()
	h.Witnessed = h.Witness()
	t.Cleanup(func() {
		if n := h.Witness() - h.Witnessed; n != 0 {
			t.Errorf("%d packets reached a forbidden address", n)
		}
	})
	return h
}

// Witness returns how many packets have reached a forbidden address.
func (h *Host) Witness() int {
	n, err := lab.Witness()
	h.Must(err)
	return n
}

func (h *Host) Must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// Folder makes an empty folder that every user can reach.
func (h *Host) Folder() string {
	dir, err := os.MkdirTemp(Lab.Dir, "work-")
	h.Must(err)
	h.Must(os.Chmod(dir, 0o755))
	h.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// Path resolves name from the current folder.
func (h *Host) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(h.Dir, name)
}

// Write creates a file with its folders, and returns its path.
func (h *Host) Write(name, text string) string {
	h.Helper()
	h.Must(os.MkdirAll(filepath.Dir(h.Path(name)), 0o755))
	h.Must(os.WriteFile(h.Path(name), []byte(text), 0o644))
	return h.Path(name)
}

func (h *Host) Read(name string) string {
	h.Helper()
	data, err := os.ReadFile(h.Path(name))
	h.Must(err)
	return string(data)
}

func (h *Host) Exists(name string) bool {
	_, err := os.Lstat(h.Path(name))
	return err == nil
}

// Records adds DNS records for this test.
func (h *Host) Records(records ...string) { h.Cleanup(Lab.DNS.Add(records...)) }

// Asked reports whether a name server has heard of name during this test.
func (h *Host) Asked(name string) bool {
	return slices.ContainsFunc(Lab.DNS.Queries()[h.oldQueries:], func(q lab.Query) bool { return strings.Contains(q.Name, name) })
}

// Serve runs a TCP server on every address of the internet, and returns its port.
func (h *Host) Serve(handle func(net.Conn)) int {
	var listener net.Listener
	h.Must(lab.InInternet(func() (err error) {
		listener, err = net.Listen("tcp", ":0")
		return err
	}))
	h.Cleanup(func() { listener.Close() })
	go lab.Accept(listener, handle)
	return listener.Addr().(*net.TCPAddr).Port
}

// Eventually waits until check returns nil.
func (h *Host) Eventually(check func() error) {
	h.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(10 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			h.Must(err)
			return
		}
	}
}

// Command prepares a program, which fails the test if it hangs.
func (h *Host) Command(argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout+h.Patience)
	h.Cleanup(cancel)
	return h.commandUntil(ctx, argv)
}

func (h *Host) commandUntil(ctx context.Context, argv []string) *exec.Cmd {
	argv = slices.Concat(h.enter, argv)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.Dir, append(os.Environ(), h.Env...), Timeout
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.User}
	cmd.Cancel = func() error {
		h.Errorf("%q hung", argv)
		return cmd.Process.Kill()
	}
	return cmd
}

// Exec runs any program on the host, outside a sandbox.
func (h *Host) Exec(argv ...string) Outcome {
	h.Helper()
	var stdout, stderr strings.Builder
	cmd := h.Command(argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(h.Stdin), &stdout, &stderr
	status := h.Status(cmd, cmd.Run())
	return Outcome{h.T, argv, status, stdout.String(), stderr.String()}
}

func (h *Host) Status(cmd *exec.Cmd, err error) int {
	h.Helper()
	if cmd.ProcessState == nil || cmd.ProcessState.Success() {
		h.Must(err)
	}
	return lab.Status(cmd.ProcessState.Sys().(syscall.WaitStatus))
}

// Postern runs the binary with exactly these arguments.
func (h *Host) Postern(args ...string) Outcome {
	h.Helper()
	return h.Exec(append([]string{Lab.Postern}, args...)...)
}

// Run is `postern run --json FLAGS -- ARGV`. Flags are split at spaces.
func (h *Host) Run(flags string, argv ...string) Result {
	h.Helper()
	if *served {
		if request := h.requestFor(flags, argv); request != nil {
			return h.runServed(request)
		}
	}
	return h.ExecRun(RunArgv("--json "+flags, argv)...)
}

// ExecRun runs a program that ends in `postern run --json`, and returns that run's result.
func (h *Host) ExecRun(argv ...string) Result {
	h.Helper()
	out := h.Exec(argv...)
	r := ParseResult(out, out.Out)
	r.Out, r.Err = r.Stdout.Text, r.Stderr.Text+out.Err
	// So that checks and failures see them as they would without --json.
	for _, p := range r.Errors {
		r.Err += fmt.Sprintln(p.Code, p.Message, p.Hint)
	}
	return r
}

// Sh runs a shell script in a sandbox. It stops at the first failure.
func (h *Host) Sh(flags, script string) Result {
	h.Helper()
	return h.Run(flags, "sh", "-ec", script)
}

// Python runs a script in a sandbox, with os, socket and sys imported.
func (h *Host) Python(flags, script string, args ...any) Result {
	h.Helper()
	return h.Run(flags, PythonArgv(script, args...)...)
}

// Curl fetches a URL from a sandbox.
func (h *Host) Curl(flags string, args ...string) Result {
	h.Helper()
	return h.Run(flags, append([]string{"curl", "-fsS"}, args...)...)
}

func RunArgv(flags string, argv []string) []string {
	return slices.Concat([]string{Lab.Postern, "run"}, strings.Fields(flags), []string{"--"}, argv)
}

func PythonArgv(script string, args ...any) []string {
	argv := []string{"/usr/bin/python3", "-uc", "import os, socket, sys\n" + script}
	for _, arg := range args {
		argv = append(argv, fmt.Sprint(arg))
	}
	return argv
}

// Outcome describes the end of a command that the test started and waited for itself.
func (h *Host) Outcome(cmd *exec.Cmd, status int, stdout, stderr string) Outcome {
	return Outcome{h.T, cmd.Args, status, stdout, stderr}
}
