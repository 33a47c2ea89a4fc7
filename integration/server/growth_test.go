//go:build integration

package server

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// mixedCalls makes calls that end in each way, and returns their number. The costly kinds are rarer.
func mixedCalls(s *harness.Server, times int) (calls int) {
	for n := range times {
		s.Sh(harness.Object{"stdin": "unread", "allow": []string{"web.example"}}, "echo plain").Prints("plain")
		s.Stream(harness.Object{"stdinOpen": true}, "echo streamed").Result().Prints("streamed")
		s.Stream(nil, "echo up; exec sleep 60").Await("up").HangUp()
		s.Sh(harness.Object{"read": []string{"/no/such"}, "stdinOpen": true}, "true").Refused("PATH_NOT_FOUND")
		if calls += 4; n%10 != 0 {
			continue
		}
		s.Sh(harness.Object{
			"allow": []string{"GET https://web.example/"}, "secret": []string{"TOKEN@web.example"},
			"environ": harness.Object{"TOKEN": "a-long-secret-value"},
		}, `curl -fsS --cacert /.postern/ca.pem -H "Authorization: $TOKEN" https://web.example/`).Prints("hello from web.example")
		s.Sh(harness.Object{"overlay": []string{"."}, "cwd": s.H.Dir}, "touch new").Exits(0)
		calls += 2
	}
	return calls
}

func TestTheServerDoesNotGrow(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		log := h.Write(h.Folder()+"/log", "")
		h.Must(os.Chmod(log, 0o666))
		h.Env = append(h.Env, "POSTERN_LOG="+log)
		s := h.Server()
		var calls atomic.Int64
		round := func(times int) {
			var clients sync.WaitGroup
			for range 2 {
				clients.Go(func() { calls.Add(int64(mixedCalls(s, times))) })
			}
			clients.Wait()
			s.AwaitMetric("postern_calls", 0)
			s.AwaitMetric(preparedNow, 4)
			s.Client.CloseIdleConnections()
		}
		var descriptors, goroutines []float64
		var residentMiB []int
		round(1)
		firstOpen, firstRunning := s.Metric("process_open_fds"), s.Metric("go_goroutines")
		rounds := harness.Size(3, 10)
		for n := 0; n < rounds && !h.Failed(); n++ {
			round(harness.Size(4, 200))
			h.Eventually(func() error { // The last sandboxes are destroyed in the background.
				const slack = 10
				open, running := s.Metric("process_open_fds"), s.Metric("go_goroutines")
				if open > firstOpen+slack || running > firstRunning+slack {
					return fmt.Errorf("descriptors went from %v to %v, and goroutines from %v to %v", firstOpen, open, firstRunning, running)
				}
				descriptors, goroutines = append(descriptors, open), append(goroutines, running)
				return nil
			})
			residentMiB = append(residentMiB, h.Footprint(s.Cmd.Process.Pid).ResidentKiB>>10)
		}
		h.Figure("%d calls, %v in a prepared sandbox. After each round: %v descriptors, %v goroutines, %v MiB resident",
			calls.Load(), s.Metric(preparedStarts), descriptors, goroutines, residentMiB)
		if h.Failed() {
			return
		}
		// The size swings between garbage collections, and a few calls are too few for it to settle.
		early, late := slices.Max(residentMiB[:rounds/3]), slices.Min(residentMiB[rounds-rounds/3:])
		if late > early+harness.Size(24, 4) {
			h.Errorf("the server grew from %d to %d MiB", early, late)
		}
		h.Exec("grep", "-c", ".", log).Prints(fmt.Sprint(calls.Load()))
	})
}
