//go:build integration

package sandbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// Each call pays for package initialisation twice, and three times without root.
// The test counts allocations, not time, as they are the same on every machine.
func TestPackageInitialisationStaysSmall(t *testing.T) {
	// Half of the bytes and two thirds of the allocations are regular expressions in oras-go and go-digest.
	const mostBytes, mostAllocations = 472 << 10, 4100
	h := harness.New(t)
	h.Env = []string{"GODEBUG=inittrace=1"}
	out := h.Postern("version").Exits(0)
	var allBytes, allAllocations int
	for line := range strings.Lines(out.Err) {
		var name string
		var at, took float64
		var bytes, allocations int
		_, err := fmt.Sscanf(line, "init %s @%f ms, %f ms clock, %d bytes, %d allocs", &name, &at, &took, &bytes, &allocations)
		h.Must(err)
		allBytes, allAllocations = allBytes+bytes, allAllocations+allocations
	}
	if allBytes == 0 || allBytes > mostBytes || allAllocations > mostAllocations {
		t.Errorf("%d bytes in %d allocations, want at most %d in %d. Build tables on first use:\n%s",
			allBytes, allAllocations, mostBytes, mostAllocations, out.Err)
	}
}
