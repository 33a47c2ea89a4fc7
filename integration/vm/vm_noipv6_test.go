//go:build integration && vm_noipv6

package vm

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// `make test-vm` boots with ipv6.disable=1 for this test. Unlike the sysctl,
// that leaves no IPv6 sockets, settings or netfilter modules at all.
func TestKernelWithoutIPv6(t *testing.T) {
	if lab.HasIPv6() {
		t.Fatal("this kernel has IPv6: use make test-vm")
	}
	harness.EachCaller(t, func(h *harness.Host) {
		clone := []string{"git", "clone", "https://git.example/repo.git"}
		h.Run("--allow web.example --write .", clone...).Denied("git.example", "not-granted").Fails()
		h.Run("--allow git.example --write .", clone...).Exits(0)
		h.Exec("cat", "repo/README").Prints(lab.Readme)

		// A policy that names IPv6 addresses is still good for its IPv4 ones.
		h.Curl("--allow ["+lab.Other6+"]:80", lab.Other4).Denied(lab.Other4, "not-granted").Fails()
		h.Curl("--allow ["+lab.Other6+"]:80 --allow "+lab.Other4+":80", lab.Other4).Exits(0)
	})
}
