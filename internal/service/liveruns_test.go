package service

import (
	"testing"

	"github.com/postern/postern/policy"
)

func TestARunIsCalledCutOnlyIfItsInstallationWasRefused(t *testing.T) {
	networks := map[string]string{"OUTSIDE_CEILING": "cut", "STORE_UNAVAILABLE": "pending", "HOST_UNSUPPORTED": "pending"}
	for code, want := range networks {
		got := outcomeOf("id", &policy.Report{Errors: []policy.Problem{{Code: code}}}, nil)
		if got.Status != "failed" || got.Network != want {
			t.Errorf("%s: %+v", code, got)
		}
	}
}
