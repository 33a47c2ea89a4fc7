//go:build integration

package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// fetchOnDemand tries other.example for each line of its input, and answers with that line.
const fetchOnDemand = `echo ready; while read n; do curl -so /dev/null other.example && echo "$n reached" || echo "$n denied"; done`

func TestAChangeReachesJustItsOwnRunsInTheServer(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("")
		s := h.Server()
		var shared, own struct{ ID, Ref string }
		s.Do("GET", toolPath, nil).Into(&shared)
		s.Do("POST", "/v1/installations", harness.Object{"ref": shared.Ref, "workspace": "acme", "agent": "a", "actor": "admin"}).Into(&own)
		start := func(id string) *harness.Streamed {
			return s.Stream(harness.Object{"installation": id, "stdinOpen": true}, fetchOnDemand).Await("ready")
		}
		expect := func(run *harness.Streamed, step, outcome string) {
			s.Do("POST", "/v1/runs/"+run.ID+"/stdin", step+"\n").Exits(http.StatusOK)
			if got := run.Await(step + " ").Output["stdout"]; !strings.HasSuffix(got, step+" "+outcome+"\n") {
				h.Fatalf("%s: want %s, got %q", step, outcome, got)
			}
		}
		change := func(method, path, body string, runs int) {
			answer := s.Do(method, path, `{"actor": "admin"`+body+"}").Exits(http.StatusOK)
			answer.Expect(strings.Count(answer.Out, `"status":"applied"`) == runs, "%d runs to take it", runs)
		}
		first, second, other := start(shared.ID), start(shared.ID), start(own.ID)
		expect(first, "before", "denied")
		change("PATCH", toolPath, `, "add": ["other.example"]`, 2)
		expect(first, "added", "reached")
		expect(second, "added", "reached")
		expect(other, "added", "denied")

		// The first run may have kept the leases of all three.
		s.Do("DELETE", "/v1/runs/"+first.ID, nil).Exits(http.StatusOK)
		first.Result()
		s.Do("DELETE", toolPath+"?actor=admin", nil).Exits(http.StatusConflict).Says(second.ID)
		change("PATCH", toolPath, `, "remove": ["other.example"]`, 1)
		expect(second, "removed", "denied")

		s.Do("POST", toolPath+"/disable", `{"actor": "admin"}`).Exits(http.StatusOK)
		second.Result().Fails()
		change("PATCH", "/v1/installations/"+own.ID, `, "add": ["other.example"]`, 1)
		expect(other, "own", "reached")
		s.Do("DELETE", toolPath+"?actor=admin", nil).Exits(http.StatusOK)
		s.Do("POST", "/v1/runs/"+other.ID+"/stdin?close=true", nil).Exits(http.StatusOK)
		other.Result().Exits(0)
		calls := s.Do("GET", "/v1/calls", nil).Says(first.ID, second.ID, other.ID)
		calls.Expect(!strings.Contains(calls.Out, `"lost"`), "no lost call")
	})
}

func TestServedCallsTakeTurnsAtTheStateAndLeaveNothing(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("state: {path: /state/count}")
		s := h.Server("--prepare", "0")
		const atOnce = 4
		call := harness.Object{"installation": harness.Installation}
		round := func() {
			var runs []*harness.Streamed
			for range atOnce {
				runs = append(runs, s.Stream(call, "echo >> /state/count"))
			}
			for _, run := range runs {
				run.Result().Exits(0)
			}
			for range 20 {
				s.Do("GET", toolPath, nil).Exits(http.StatusOK)
			}
		}
		round()
		goroutines, descriptors := s.Metric("go_goroutines"), s.Metric("process_open_fds")
		rounds := harness.Size(3, 100)
		for range rounds {
			round()
		}
		s.Sh(call, "wc -l < /state/count").Prints(fmt.Sprint(atOnce * (rounds + 1)))
		h.Eventually(func() error {
			if g, d := s.Metric("go_goroutines"), s.Metric("process_open_fds"); g > goroutines+2 || d > descriptors+2 {
				return fmt.Errorf("from %v goroutines and %v descriptors to %v and %v", goroutines, descriptors, g, d)
			}
			return nil
		})
		if h.OnPostgreSQL() {
			const held = `SELECT count(*) FROM leases UNION ALL
				SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'`
			h.Eventually(func() error {
				if counts := strings.Fields(h.Exec("psql", "-XAt", h.Store, "-c", held).Exits(0).Out); fmt.Sprint(counts) != "[0 0]" {
					return fmt.Errorf("leases and connections: %v", counts)
				}
				return nil
			})
		}
	})
}
