//go:build integration

package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// probeRequest sends the probe as input, since without root a call that names a path gets no prepared sandbox.
func (c *confined) probeRequest() harness.Object {
	request := harness.Object{
		"allow": []string{"other.example:7", "203.0.113.0/24:7"}, "deny": []string{lab.Forbidden4},
		"env": []string{"RES_OPTIONS=timeout:1"}, "timeout": "10s",
	}
	if c.User == nil {
		for _, name := range []string{"kept", "hidden"} {
			c.Must(os.Chmod(c.Write(name, "secret"), 0o666))
		}
		request["cwd"], request["write"], request["read"], request["hide"] = c.Dir, []string{"."}, []string{"kept"}, []string{"hidden"}
		request["pids"], c.tries = 64, append(c.tries, "write:kept", "read:hidden", "unlimited")
	}
	const script = `cat > /tmp/probe; chmod +x /tmp/probe; /tmp/probe /tmp/report "$@"; cat /tmp/report`
	request["stdinBase64"] = []byte(c.Read(c.Probe()[0]))
	request["args"] = append([]string{"sh", "-ec", script, "sh"}, c.tries...)
	return request
}

// post makes a call that the server may fail in any way, and checks the probe's report if the answer has one.
func (c *confined) post(s *harness.Server, request harness.Object) (out harness.Outcome, ran bool) {
	c.Helper()
	body, err := json.Marshal(request)
	c.Must(err)
	answer, err := s.Client.Post("http://postern/v1/runs", "application/json", bytes.NewReader(body))
	if err == nil {
		defer answer.Body.Close()
		body, err = io.ReadAll(answer.Body)
	}
	if err != nil {
		return c.Outcome(s.Cmd, 1, "", err.Error()).Expect(!os.IsTimeout(err), "an answer, or the connection's end"), false
	}
	r := harness.Result{ExitCode: 1} // An error's body has none.
	c.Must(json.Unmarshal(body, &r))
	out = c.Outcome(s.Cmd, r.ExitCode, string(body), r.Stderr.Text)
	for _, problem := range r.Errors {
		out.Err += problem.Message
	}
	os.Remove(c.Path("report"))
	if r.Stdout.Text != "" {
		c.Write("report", r.Stdout.Text)
	}
	return out, c.expectProbeRefused(out)
}

// callOfAServer is a trial of one call in a prepared sandbox, and of the making of the next. A second
// call, which nothing disturbs, then gets that sandbox or a cold one, and must be confined too.
func callOfAServer(h *harness.Host) harness.Trial {
	c := newConfined(h)
	request := c.probeRequest()
	return func(decide harness.Decider) (harness.Outcome, bool) {
		var armed atomic.Bool
		var calls atomic.Int64
		s, wait := h.InterceptedServer(func(server *os.Process, call harness.SystemCall) syscall.Errno {
			if !armed.Load() {
				return 0
			}
			calls.Add(1)
			return decide(server, call)
		}, "--prepare", "1")
		s.AwaitMetric("postern_prepared_sandboxes", 1)
		descriptors := s.Metric("process_open_fds")

		armed.Store(true)
		request["name"] = c.id
		out, ran := c.post(s, request)
		awaitRefill(&calls)
		armed.Store(false)

		s.Client.CloseIdleConnections()
		request["name"] = c.id + "-next"
		next, nextRan := c.post(s, request)
		if nextRan {
			next.Exits(0).Expect(h.Probed()[grantedTry] == "ok", "the granted connection")
			expectDescriptors(s, descriptors)
		}
		_ = s.Cmd.Process.Signal(syscall.SIGTERM) // It may be dead already.
		end := s.Wait()
		wait()
		// A server that cannot accept connections stops, and says so.
		if end.Exit != harness.Killed && !strings.Contains(end.Err, "accept on") {
			end.Exits(0)
			next.Expect(nextRan, "the next call to work")
		}
		c.expectNothingLeft(end)
		for _, file := range []string{s.Socket, s.Log} { // Thousands of folders would slow the search for traces.
			h.Must(os.RemoveAll(filepath.Dir(file)))
		}
		return out, ran
	}
}

// awaitRefill waits until the server makes no more calls and has a sandbox, or seems to have failed to make one.
// Asking the server would add calls. Returning too soon only leaves some of them undisturbed.
func awaitRefill(calls *atomic.Int64) {
	for quiet := 0; quiet < 10; {
		before := calls.Load()
		time.Sleep(15 * time.Millisecond)
		if quiet++; calls.Load() != before {
			quiet = 0
		} else if slices.ContainsFunc(harness.Processes(), func(p string) bool { return strings.HasSuffix(p, " postern-init") }) {
			return
		}
	}
}

func expectDescriptors(s *harness.Server, most float64) {
	s.H.Helper()
	s.H.Eventually(func() error {
		if now := s.Metric("process_open_fds"); now > most {
			open := (&harness.Host{T: s.H.T}).Exec("ls", "-l", fmt.Sprintf("/proc/%d/fd", s.Cmd.Process.Pid)).Out
			return fmt.Errorf("the server went from %v descriptors to %v:\n%s", most, now, open)
		}
		return nil
	})
}

func TestAnySystemCallOfTheServerMayFail(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) { h.FailEachCall(15, callOfAServer(h)) })
}

func TestKilledAtAnyMomentOfAServedCall(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		call := callOfAServer(h)
		h.KillAtRandom(harness.Size(2, 100), call)
		h.KillChildrenAtRandom(harness.Size(3, 50), call)
	})
}
