//go:build integration

package server

import (
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

const preparedNow, preparedStarts, coldStarts = "postern_prepared_sandboxes", "postern_prepared_starts_total", "postern_cold_starts_total"

func TestTheServerUsesPreparedSandboxes(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		cold, s := h.Server("--prepare", "0"), h.Server("--prepare", "1")
		for _, c := range []struct {
			fields   harness.Object
			prepared bool
		}{
			{harness.Object{"allow": []string{"web.example"}}, true},
			{harness.Object{"write": []string{h.Dir}, "cwd": h.Dir}, h.User == nil},
			{harness.Object{"allow": []string{"GET https://web.example/**"}}, h.User == nil},
		} {
			s.AwaitMetric(preparedNow, 1)
			before := s.Metric(preparedStarts)
			want, got := cold.Sh(c.fields, "set +e"+describeSandbox).Exits(0), s.Sh(c.fields, "set +e"+describeSandbox).Exits(0)
			a, b := sortedLines(want.Out+want.Err), sortedLines(got.Out+got.Err)
			if only := lacking(b, a) + lacking(a, b); only != "" {
				h.Errorf("%v: these lines differ:\n%s", c.fields, only)
			}
			got.Expect(s.Metric(preparedStarts) > before == c.prepared, "prepared to be %v for %v", c.prepared, c.fields)
		}
		if cold.Metric(preparedStarts) != 0 || cold.Metric(coldStarts) != 3 || s.Metric(preparedStarts)+s.Metric(coldStarts) != 3 {
			h.Error("the starts are counted wrongly")
		}
	})
}

func TestPreparedSandboxesEndWithTheServer(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		before := harness.Processes()
		s := h.Server()
		s.AwaitMetric(preparedNow, 4)
		if pids := waitingInits(h); len(pids) != 4 {
			h.Errorf("want 4 sandboxes, got %v", pids)
		}
		h.Must(s.Cmd.Process.Kill())
		_ = s.Cmd.Wait() // It was killed.
		h.ExpectProcesses(before)
	})
}

func TestTheNumberOfPreparedSandboxesIsChecked(t *testing.T) {
	h := harness.New(t)
	for _, number := range []string{"-1", "257"} {
		h.Postern("serve", "--socket", h.Path("api.sock"), "--prepare", number).Fails().Says("from 0 to 256")
	}
}

// Without root, the mounts are copied early in a sandbox's preparation.
func TestAMountDuringThePreparationIsNotMissed(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	s := h.Server("--prepare", "1")
	for delay := range 8 {
		s.AwaitMetric(preparedNow, 1)
		s.Sh(nil, "true").Exits(0)
		time.Sleep(time.Duration(delay) * 2 * time.Millisecond)
		h.Must(syscall.Mount("fresh", "/usr/local/src", "tmpfs", 0, "")) // in the lab's own mount namespace
		s.AwaitMetric(preparedNow, 1)
		seen := s.Sh(nil, `grep -c " fresh " /proc/self/mountinfo`)
		h.Must(syscall.Unmount("/usr/local/src", syscall.MNT_DETACH))
		seen.Prints("1")
	}
}
