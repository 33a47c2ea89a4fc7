package suggest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// numbered joins format for each number from 1 to n.
func numbered(n int, format, separator string) string {
	var items []string
	for i := range n {
		items = append(items, fmt.Sprintf(format, i+1))
	}
	return strings.Join(items, separator)
}

// Allocations stand for work here: each admission and each verdict that matches makes some.
func TestWorkGrowsLinearly(t *testing.T) {
	for name, c := range map[string]struct{ policy, ceiling, denied string }{
		"names":                   {denied: "tcp,h%d.test,,443"},
		"names outside a ceiling": {ceiling: "c%d.test", denied: "tcp,h%d.test,,443"},
		"ports outside a ceiling": {ceiling: "c%d.test", denied: "tcp,c1.test,,1%04d"},
		"look-ups and a ceiling":  {ceiling: "c%d.test", denied: "dns,h%d.test"},
		"grants with binaries": {policy: "{host: 'h%[1]d.test:1%04[1]d', binary: /bin/x}",
			denied: "tcp,h%d.test,,22,port-not-granted,/bin/x"},
	} {
		work := func(n int) float64 {
			var in Input
			if c.policy != "" {
				in.Policy = source("network: {grants: [" + numbered(n, c.policy, ", ") + "]}")
			}
			if c.ceiling != "" {
				in.Ceilings = []policy.Source{*source("network: {grants: [" + numbered(n, c.ceiling, ", ") + "]}")}
			}
			denied := entries(numbered(n, c.denied, " "))
			return testing.AllocsPerRun(1, func() { suggestion(t, in, denied, "") })
		}
		if small, large := work(200), work(800); large > 5*small {
			t.Errorf("%s: four times the input takes %.1f times the work", name, large/small)
		}
	}
}

func TestTooManyAttemptsAreRefused(t *testing.T) {
	runOf := func(n int) Run {
		runs, err := Read(*source(`{"version": 1, "status": "exited", "network": {"denied": [{}]}}`))
		if err != nil {
			t.Fatal(err)
		}
		for i := range n {
			runs[0].Network.Denied = append(runs[0].Network.Denied, attempt{Host: fmt.Sprintf("h%d.test", i)})
		}
		return runs[0]
	}
	oneHost := source("network: {grants: [" + numbered(4096, "a.test:%d", ", ") + "]}")
	run := runOf(8000)
	if _, err := Make(Input{Runs: []Run{run, run}, Policy: oneHost}); err != nil {
		t.Errorf("repeats count against the limit: %v", err)
	}
	for _, in := range []Input{{Runs: []Run{runOf(mostAttempts)}}, {Runs: []Run{runOf(9000)}, Policy: oneHost}} {
		_, err := Make(in)
		if problem, _ := errors.AsType[policy.Problem](err); problem.Code != "TOO_LARGE" {
			t.Errorf("got %v, want TOO_LARGE", err)
		}
	}
}
