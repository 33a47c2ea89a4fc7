//go:build integration

package integration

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

// live is a run in progress.
type live struct {
	id string

	h      *host
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
	file   string
}

// newID names a run. Cgroups are machine-wide, and tests find them by this name.
func newID() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// start begins a run and waits for the command to print the line "ready".
func (h *host) start(flags string, argv ...string) *live {
	h.Helper()
	l := &live{id: newID(), h: h}
	l.file = filepath.Join(h.dir, l.id+".json")
	l.cmd = h.command(runArgv("--name "+l.id+" --result "+l.file+" "+flags, argv)...)
	l.cmd.Stderr = &l.stderr
	stdout, err := l.cmd.StdoutPipe()
	h.must(err)
	l.stdout = bufio.NewReader(stdout)
	l.stdin, err = l.cmd.StdinPipe()
	h.must(err)
	h.must(l.cmd.Start())
	h.Cleanup(func() {
		if l.cmd.ProcessState == nil {
			l.signal(syscall.SIGTERM)
			l.end()
		}
	})
	if line := l.line(); line != "ready" {
		l.end().expect(false, `"ready" as the first line, got %q`, line)
		h.FailNow()
	}
	return l
}

// idle starts a run that lasts until wait is called.
func (h *host) idle(flags string) *live {
	h.Helper()
	return h.start(flags, "sh", "-c", "echo ready; exec cat")
}

// line returns the command's next line of output, or "" at its end.
func (l *live) line() string {
	line, _ := l.stdout.ReadString('\n')
	return strings.TrimSuffix(line, "\n")
}

// ask sends the command a line and returns its next one.
func (l *live) ask(line string) string {
	fmt.Fprintln(l.stdin, line)
	return l.line()
}

// signal signals postern itself.
func (l *live) signal(s syscall.Signal) { l.h.must(l.cmd.Process.Signal(s)) }

// end waits for postern to exit, with the command's stdin still open.
func (l *live) end() outcome {
	l.h.Helper()
	rest, err := io.ReadAll(l.stdout)
	l.h.must(err)
	status := l.h.status(l.cmd, l.cmd.Wait())
	return outcome{l.h.T, l.cmd.Args, status, string(rest), l.stderr.String()}
}

// result waits for the run to end by itself.
func (l *live) result() result {
	l.h.Helper()
	out := l.end()
	return parseResult(out, l.h.read(l.file))
}

// wait closes the command's stdin and returns the result.
func (l *live) wait() result {
	l.h.Helper()
	l.stdin.Close()
	return l.result()
}

// networkState is what postern must never change on the host, even during a run.
func (h *host) networkState() string {
	h.Helper()
	return h.exec("sh", "-ec", `ip -brief link; ip -brief address; ip rule; ip -6 rule
		ip route show table all; nft list ruleset
		grep -rs . /proc/sys/net/ipv4/conf /proc/sys/net/ipv6/conf /proc/sys/net/ipv4/ip_* /proc/sys/net/ipv4/ping_group_range || :`).exits(0).stdout
}

// traces lists what runs have while they live: mounts, namespace links, folders,
// processes, and the cgroups of the run with this id.
func (h *host) traces(id string) []string {
	h.Helper()
	traces := strings.Split(h.read("/proc/self/mountinfo"), "\n")
	for _, pattern := range []string{"/run/netns/*", "/run/postern/runs/*", world.Dir + "/*/postern-runtime/runs/*"} {
		paths, err := filepath.Glob(pattern)
		h.must(err)
		traces = append(traces, paths...)
	}
	return append(append(traces, processes()...), cgroups(id)...)
}

// expectTraces compares the traces with an earlier list.
func (h *host) expectTraces(id string, before []string) {
	h.Helper()
	if diff := cmp.Diff(before, h.traces(id)); diff != "" {
		h.Errorf("something was left (+):\n%s", diff)
	}
}

// expectProcesses waits until just those of an earlier list are there.
func (h *host) expectProcesses(before []string) {
	h.Helper()
	h.eventually(func() error {
		if now := processes(); !slices.Equal(now, before) {
			return fmt.Errorf("still running: %v", now)
		}
		return nil
	})
}

// processes lists the lab's processes, zombies included.
func processes() (list []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is valid
	for _, path := range paths {
		if name, err := os.ReadFile(path); err == nil {
			list = append(list, filepath.Dir(path)+" "+strings.TrimSpace(string(name)))
		}
	}
	return list
}

func cgroups(id string) (list []string) {
	// Other cgroups may vanish during the walk.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(path), "postern-"+id+"-") {
			list = append(list, path)
		}
		return nil
	})
	return list
}
