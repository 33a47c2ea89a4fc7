//go:build integration

package sandbox

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestProbeGetsThroughNowhere(t *testing.T) {
	outside := harness.New(t).ProbeOutside(harness.SystemTries...)
	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec(harness.WithDescriptor(harness.RunArgv("-w .", h.Probe(harness.SystemTries...))...)...).Exits(0)
		h.ExpectConfined(outside)
		h.Sh("", "cat /proc/keys /proc/interrupts; ls /proc | grep -c '^[0-9]'; ls /dev | xargs").
			Prints("4\nfd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
	})
}
