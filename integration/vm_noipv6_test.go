//go:build integration && vm_noipv6

package integration

import (
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// `make test-vm` boots with ipv6.disable=1 for this test. Unlike the sysctl,
// that leaves no IPv6 sockets, settings or netfilter modules at all.
func TestKernelWithoutIPv6(t *testing.T) {
	if lab.HasIPv6() {
		t.Fatal("this kernel has IPv6: use make test-vm")
	}
	eachCaller(t, func(h *host) {
		clone := []string{"git", "clone", "https://git.example/repo.git"}
		h.run("--allow web.example --write .", clone...).denied("git.example", "not-granted").fails()
		h.run("--allow git.example --write .", clone...).exits(0)
		h.exec("cat", "repo/README").prints(lab.Readme)

		// A policy that names IPv6 addresses is still good for its IPv4 ones.
		h.curl("--allow ["+lab.Other6+"]:80", lab.Other4).denied(lab.Other4, "not-granted").fails()
		h.curl("--allow ["+lab.Other6+"]:80 --allow "+lab.Other4+":80", lab.Other4).exits(0)
	})
}
