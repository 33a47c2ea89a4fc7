package main

import (
	"testing"

	"github.com/postern/postern/policy"
)

func TestARunIsCalledCutOnlyIfItsInstallationWasRefused(t *testing.T) {
	for code, want := range map[string]string{"OUTSIDE_CEILING": "cut", "STORE_UNAVAILABLE": "pending", "HOST_UNSUPPORTED": "pending"} {
		got := outcomeOf("id", &policy.Report{Errors: []policy.Problem{{Code: code}}}, nil)
		if got.Status != "failed" || got.Network != want {
			t.Errorf("%s: %+v", code, got)
		}
	}
}
