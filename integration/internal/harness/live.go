package harness

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-cmp/cmp"
)

// Live is a run in progress.
type Live struct {
	ID string

	H      *Host
	Cmd    *exec.Cmd
	Stdin  io.WriteCloser
	Stdout *bufio.Reader
	Stderr strings.Builder
	File   string
}

// NewID names a run. Cgroups are machine-wide, and tests find them by this name.
func NewID() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// Start begins a run and waits for the command to print the line "ready".
func (h *Host) Start(flags string, argv ...string) *Live {
	h.Helper()
	l := &Live{ID: NewID(), H: h}
	l.File = filepath.Join(h.Dir, l.ID+".json")
	l.Cmd = h.Command(RunArgv("--name "+l.ID+" --result "+l.File+" "+flags, argv)...)
	l.Cmd.Stderr = &l.Stderr
	stdout, err := l.Cmd.StdoutPipe()
	h.Must(err)
	l.Stdout = bufio.NewReader(stdout)
	l.Stdin, err = l.Cmd.StdinPipe()
	h.Must(err)
	h.Must(l.Cmd.Start())
	h.Cleanup(func() {
		if l.Cmd.ProcessState == nil {
			l.Signal(syscall.SIGTERM)
			l.End()
		}
	})
	if line := l.Line(); line != "ready" {
		l.End().Expect(false, `"ready" as the first line, got %q`, line)
		h.FailNow()
	}
	return l
}

// Idle starts a run that lasts until Wait is called.
func (h *Host) Idle(flags string) *Live {
	h.Helper()
	return h.Start(flags, "sh", "-c", "echo ready; exec cat")
}

// Line returns the command's next line of output, or "" at its end.
func (l *Live) Line() string {
	line, _ := l.Stdout.ReadString('\n')
	return strings.TrimSuffix(line, "\n")
}

// Ask sends the command a line and returns its next one.
func (l *Live) Ask(line string) string {
	fmt.Fprintln(l.Stdin, line)
	return l.Line()
}

// Signal signals postern itself.
func (l *Live) Signal(s syscall.Signal) { l.H.Must(l.Cmd.Process.Signal(s)) }

// End waits for postern to exit, with the command's stdin still open.
func (l *Live) End() Outcome {
	l.H.Helper()
	rest, err := io.ReadAll(l.Stdout)
	l.H.Must(err)
	status := l.H.Status(l.Cmd, l.Cmd.Wait())
	return Outcome{l.H.T, l.Cmd.Args, status, string(rest), l.Stderr.String()}
}

// Result waits for the run to end by itself.
func (l *Live) Result() Result {
	l.H.Helper()
	out := l.End()
	return ParseResult(out, l.H.Read(l.File))
}

// Wait closes the command's stdin and returns the result.
func (l *Live) Wait() Result {
	l.H.Helper()
	l.Stdin.Close()
	return l.Result()
}

// NetworkState is what postern must never change on the host, even during a run.
func (h *Host) NetworkState() string {
	h.Helper()
	return h.Exec("sh", "-ec", `ip -brief link; ip -brief address; ip rule; ip -6 rule
		ip route show table all; nft list ruleset
		grep -rs . /proc/sys/net/ipv4/conf /proc/sys/net/ipv6/conf /proc/sys/net/ipv4/ip_* /proc/sys/net/ipv4/ping_group_range || :`).
		Exits(0).Out
}

// Traces lists what a run could leave behind: mounts, namespace links, folders,
// processes, and the cgroups of the run with this id.
func (h *Host) Traces(id string) []string {
	h.Helper()
	traces := strings.Split(h.Read("/proc/self/mountinfo"), "\n")
	for _, pattern := range []string{"/run/netns/*", "/run/postern/runs/*", Lab.Dir + "/*/postern-runtime/runs/*"} {
		paths, err := filepath.Glob(pattern)
		h.Must(err)
		traces = append(traces, paths...)
	}
	return append(append(traces, Processes()...), Cgroups(id)...)
}

// ExpectTraces compares the traces with an earlier list.
func (h *Host) ExpectTraces(id string, before []string) {
	h.Helper()
	if diff := cmp.Diff(before, h.Traces(id)); diff != "" {
		h.Errorf("something was left (+):\n%s", diff)
	}
}

// ExpectProcesses waits until just those of an earlier list are there.
func (h *Host) ExpectProcesses(before []string) {
	h.Helper()
	h.Eventually(func() error {
		if now := Processes(); !slices.Equal(now, before) {
			return fmt.Errorf("still running: %v", now)
		}
		return nil
	})
}

// Processes lists the lab's processes, zombies included.
func Processes() (list []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is valid
	for _, path := range paths {
		if name, err := os.ReadFile(path); err == nil {
			list = append(list, filepath.Dir(path)+" "+strings.TrimSpace(string(name)))
		}
	}
	return list
}

func Cgroups(id string) (list []string) {
	// Other cgroups may vanish during the walk.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(path), "postern-"+id+"-") {
			list = append(list, path)
		}
		return nil
	})
	return list
}
