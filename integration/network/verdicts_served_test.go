//go:build integration

package network

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestModelAndKernelGiveOneVerdictThroughTheServer(t *testing.T) {
	outer := harness.New(t)
	servePlaces(outer)
	random := outer.Random()
	harness.EachCaller(t, func(h *harness.Host) {
		s, counts := h.Server(), tally{}
		for n := 0; n < harness.Size(3, 170) && !h.Failed(); n++ {
			policy := drawPolicy(random)
			call := s.Stream(harness.Object{"args": harness.PythonArgv(attempter), "policy": policy.String(), "stdinOpen": true}, "").Await("ready\n")
			input := "/v1/runs/" + call.ID + "/stdin"
			ask := func(line string) string {
				clear(call.Output)
				s.Do("POST", input, line+"\n").Exits(http.StatusOK)
				return strings.TrimSpace(call.Await("\n").Output["stdout"])
			}
			compareKernel(h, call.ID, ask, policy, drawAttempts(random), counts)
			s.Do("POST", input+"?close=true", nil).Exits(http.StatusOK)
			if call.Result().Exits(0); h.Failed() {
				h.Logf("policy %d:\n%s", n, policy)
			}
		}
		counts.report(h)
	})
}
