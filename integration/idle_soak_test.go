//go:build integration && soak

package integration

import (
	"os/exec"
	"testing"
)

func TestStreamsIdleForTenMinutes(t *testing.T) {
	h := newHost(t)
	// The harness would take this for a hang.
	argv := runArgv("--timeout 11m -a other.example:7,443", pythonArgv(idleStreams, 600))
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = h.dir
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "alive\n" {
		t.Errorf("%v: %s", err, out)
	}
}
