package harness

import "strings"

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
