package server

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/runner"
)

func (s *Server) statusRoutes() []route {
	return []route{
		{method: "GET", pattern: "/healthz", summary: "Say whether the server takes calls", answer: health{}, handle: s.health},
		{method: "GET", pattern: "/metrics", summary: "Counters and gauges, as Prometheus text", handle: s.metrics},
	}
}

type health struct {
	Status string `json:"status"`
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request) error {
	if s.calls.isDraining() {
		return errDraining()
	}
	return writeJSON(w, health{"ok"}, nil)
}

// counts are the totals since the server started. The zero value is ready for use.
type counts struct {
	mu       sync.Mutex
	runs     map[runner.Status]int
	refusals map[int]int
	denials  int
	duration time.Duration
}

func (c *counts) run(result runner.Result, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs == nil {
		c.runs = map[runner.Status]int{}
	}
	c.runs[result.Status]++
	c.duration += took
	c.denials += len(result.Network.Denied)
}

func (c *counts) refusal(status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refusals == nil {
		c.refusals = map[int]int{}
	}
	c.refusals[status]++
}

// exposition is Prometheus's text format.
type exposition struct{ bytes.Buffer }

func (e *exposition) family(name, kind, help string) {
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
}

func (e *exposition) single(name, kind, help string, value any) {
	e.family(name, kind, help)
	fmt.Fprintln(e, name, value)
}

func (c *counts) expose(e *exposition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.family("postern_runs_total", "counter", "Runs that have ended, by status.")
	for _, status := range []runner.Status{runner.Exited, runner.Signaled, runner.Timeout, runner.Stopped, runner.OOM, runner.Refused, runner.Failed} {
		fmt.Fprintf(e, "postern_runs_total{status=%q} %d\n", status, c.runs[status])
	}
	e.single("postern_run_seconds_total", "counter", "The time that those runs took.", c.duration.Seconds())
	e.single("postern_denials_total", "counter", "Entries in those runs' lists of denials.", c.denials)
	e.family("postern_http_errors_total", "counter", "Answers other than 200, by status.")
	for _, status := range slices.Sorted(maps.Keys(c.refusals)) {
		fmt.Fprintf(e, "postern_http_errors_total{code=\"%d\"} %d\n", status, c.refusals[status])
	}
}

func (s *Server) metrics(w http.ResponseWriter, _ *http.Request) error {
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	var e exposition
	s.counts.expose(&e)
	e.single("postern_calls", "gauge", "Calls in progress.", len(s.calls.slots))
	e.single("postern_max_calls", "gauge", "The limit on calls in progress.", cap(s.calls.slots))
	pool := s.pool.Stats()
	e.single("postern_prepared_sandboxes", "gauge", "Sandboxes that wait for a call.", pool.Ready)
	e.single("postern_prepared_starts_total", "counter", "Calls that got a prepared sandbox.", pool.Prepared)
	e.single("postern_cold_starts_total", "counter", "Calls for which a sandbox was built.", pool.Cold)
	e.single("postern_connections", "gauge", "Open connections of clients.", len(s.listener.open))
	e.single("process_open_fds", "gauge", "Open file descriptors.", len(descriptors))
	e.single("go_goroutines", "gauge", "Goroutines.", runtime.NumGoroutine())
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = e.WriteTo(impatient{w}) // a client that left needs no answer
	return nil
}
