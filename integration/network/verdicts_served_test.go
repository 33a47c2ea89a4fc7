//go:build integration

package network

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestModelAndKernelGiveOneVerdictThroughTheServer(t *testing.T) {
	const attemptsEach = 100
	h := harness.New(t)
	servePlaces(h)
	s, random := h.Server(), h.Random()
	for n := 0; n < harness.Size(10, 1000) && !t.Failed(); n++ {
		policy := drawPolicy(random)
		call := s.Stream(harness.Object{"args": harness.PythonArgv(attempter), "policy": policy.String(), "stdinOpen": true}, "").Await("ready\n")
		input, refusals := "/v1/runs/"+call.ID+"/stdin", 0
		for i := range attemptsEach {
			// Addresses come first, as a look-up opens its name's address.
			a := attempt{oneOf(random, places), i >= attemptsEach/2, oneOf(random, []string{"tcp", "udp"}), oneOf(random, verdictPorts)}
			clear(call.Output)
			s.Do("POST", input, fmt.Sprintln(a.protocol, a.host(), a.port)).Exits(http.StatusOK)
			if got, want := strings.TrimSpace(call.Await("\n").Output["stdout"]), policy.outcome(a); got != want {
				h.Errorf("%s (%s): want %s, got %s, under\n%s", a, a.address, want, got, policy)
			} else if got == refused {
				refusals++
			}
		}
		expectRulesetRefused(h, call.ID, refusals)
		s.Do("POST", input+"?close=true", nil).Exits(http.StatusOK)
		call.Result().Exits(0)
	}
}
