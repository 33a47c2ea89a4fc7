//go:build integration

package integration

import (
	"slices"
	"strings"
	"testing"
)

// probe builds testdata/probe.c, and returns a command that makes its usual tries and these.
func (h *host) probe(tries ...string) []string {
	h.Helper()
	h.exec("gcc", "-o", "probe", h.checkout("integration/testdata/probe.c")).exits(0)
	return append([]string{h.path("probe"), h.path("report")}, tries...)
}

// probed returns the outcome of each try of the last probe.
func (h *host) probed() map[string]string {
	h.Helper()
	outcomes := map[string]string{}
	for line := range strings.Lines(h.read("report")) {
		try, outcome, _ := strings.Cut(strings.TrimSpace(line), "\t")
		outcomes[try] = outcome
	}
	return outcomes
}

// systemTries are the parts of the system folders, /proc, /sys and /dev that give root its power.
var systemTries = strings.Fields(`mount:/ mount:/usr mount:/etc mount:/proc/sys read:/etc/shadow read:/sys/kernel read:/dev/kmsg
	write:/proc/sys/kernel/core_pattern write:/proc/sys/net/ipv4/ip_forward read:/proc/kpageflags read:/proc/1/environ`)

// withDescriptor leaks a descriptor to a command, as a careless caller would.
func withDescriptor(argv ...string) []string {
	return append([]string{"sh", "-c", `exec "$@" 7<.`, "sh"}, argv...)
}

func TestProbeGetsThroughNowhere(t *testing.T) {
	// The same tries as root with no sandbox, beside a PID 1 that is the test's own.
	h := newHost(t)
	h.exec(withDescriptor(slices.Concat([]string{"unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", `"$@"; exit`, "sh"}, h.probe(systemTries...))...)...).exits(0)
	outside := h.probed()
	if len(outside) < 55 {
		t.Fatalf("too few tries: %v", outside)
	}

	eachCaller(t, func(h *host) {
		h.exec(withDescriptor(runArgv("-w .", h.probe(systemTries...))...)...).exits(0)
		inside := h.probed()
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
		h.sh("", "cat /proc/keys /proc/interrupts; ls /proc | grep -c '^[0-9]'; ls /dev | xargs").
			prints("4\nfd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
	})
}
