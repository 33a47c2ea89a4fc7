//go:build integration

package sandbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestProbeGetsThroughNowhere(t *testing.T) {
	// The same tries as root with no sandbox, beside a PID 1 that is the test's own.
	h := harness.New(t)
	h.Exec(harness.WithDescriptor(slices.Concat([]string{"unshare", "--pid", "--fork", "--mount-proc", "sh", "-c",
		`"$@"; exit`, "sh"}, h.Probe(harness.SystemTries...))...)...).Exits(0)
	outside := h.Probed()
	if len(outside) < 55 {
		t.Fatalf("too few tries: %v", outside)
	}

	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec(harness.WithDescriptor(harness.RunArgv("-w .", h.Probe(harness.SystemTries...))...)...).Exits(0)
		inside := h.Probed()
		for try, unconfined := range outside {
			var want []string
			switch {
			case try == "call clone3":
				want = []string{"ENOSYS"}
			case strings.HasPrefix(try, "call "):
				want = []string{"EPERM"}
			case try == "x32", try == "i386":
				want = []string{"SYS"}
			default:
				want = []string{"no", "EPERM", "EACCES", "ENOENT", "EROFS"}
			}
			// A kernel may be built without these.
			absent := try == "i386" && unconfined == "SEGV" || try == "read:/proc/kpageflags" && unconfined == "ENOENT"
			if !absent && (!slices.Contains(want, inside[try]) || slices.Contains(want, unconfined)) {
				h.Errorf("%s: want one of %s inside and only there, got %q inside and %q outside", try, want, inside[try], unconfined)
			}
		}
		h.Sh("", "cat /proc/keys /proc/interrupts; ls /proc | grep -c '^[0-9]'; ls /dev | xargs").
			Prints("4\nfd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
	})
}
