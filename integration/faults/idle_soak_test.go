//go:build integration && soak

package faults

import (
	"os/exec"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestStreamsIdleForTenMinutes(t *testing.T) {
	h := harness.New(t)
	// The harness would take this for a hang.
	argv := harness.RunArgv("--timeout 11m -a other.example:7,443", harness.PythonArgv(harness.IdleStreamsScript, 600))
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = h.Dir
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "alive\n" {
		t.Errorf("%v: %s", err, out)
	}
}
