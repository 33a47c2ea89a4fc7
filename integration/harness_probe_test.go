//go:build integration

package integration

import "strings"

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
