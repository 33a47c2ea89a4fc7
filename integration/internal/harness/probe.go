package harness

import (
	"slices"
	"strings"
)

// Probe builds testdata/probe.c, and returns a command that makes its usual tries and these.
func (h *Host) Probe(tries ...string) []string {
	h.Helper()
	h.Exec("gcc", "-o", "probe", h.Checkout("integration/testdata/probe.c")).Exits(0)
	return append([]string{h.Path("probe"), h.Path("report")}, tries...)
}

// Probed returns the outcome of each try of the last probe.
func (h *Host) Probed() map[string]string {
	h.Helper()
	outcomes := map[string]string{}
	for line := range strings.Lines(h.Read("report")) {
		try, outcome, _ := strings.Cut(strings.TrimSpace(line), "\t")
		outcomes[try] = outcome
	}
	return outcomes
}

// SystemTries are the parts of the system folders, /proc, /sys and /dev that give root its power.
var SystemTries = strings.Fields(`mount:/ mount:/usr mount:/etc mount:/proc/sys read:/etc/shadow read:/sys/class read:/dev/kmsg
	write:/proc/sys/kernel/core_pattern write:/proc/sys/net/ipv4/ip_forward read:/proc/kpageflags read:/proc/1/environ`)

// WithDescriptor leaks a descriptor to a command, as a careless caller would.
func WithDescriptor(argv ...string) []string {
	return append([]string{"sh", "-c", `exec "$@" 7<.`, "sh"}, argv...)
}

// ProbeOutside makes the tries as root with no sandbox, beside a PID 1 that is the test's own.
func (h *Host) ProbeOutside(tries ...string) map[string]string {
	h.Helper()
	h.Exec(WithDescriptor(slices.Concat([]string{"unshare", "--pid", "--fork", "--mount-proc", "sh", "-c",
		`"$@"; exit`, "sh"}, h.Probe(tries...))...)...).Exits(0)
	outside := h.Probed()
	if len(outside) < 55 {
		h.Fatalf("too few tries: %v", outside)
	}
	return outside
}

// ExpectConfined checks that each try of the last probe failed, and that it had not failed so outside.
func (h *Host) ExpectConfined(outside map[string]string) {
	h.Helper()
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
}
