//go:build integration

package integration

import (
	"flag"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

var (
	soak = flag.Bool("soak", false, "run the random and the repeated tests at full size")
	seed = flag.Uint64("seed", 1, "the seed of the random tests")
)

// size is how many times a test repeats something, in `make test` and in `make soak`.
func size(quick, full int) int {
	if *soak {
		return full
	}
	return quick
}

func (h *host) random() *rand.Rand {
	h.Logf("seed %d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

func (h *host) await(done <-chan struct{}, what string) {
	h.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		h.Fatalf("waited in vain for %s: %v", what, processes())
	}
}

// footprint is what a process holds.
type footprint struct{ descriptors, threads, residentKiB, peakKiB int }

func (h *host) footprint(pid int) footprint {
	h.Helper()
	dir := "/proc/" + strconv.Itoa(pid)
	open, err := os.ReadDir(dir + "/fd")
	h.must(err)
	status := h.read(dir + "/status")
	number := func(field string) int {
		_, rest, _ := strings.Cut(status, "\n"+field+":")
		n, err := strconv.Atoi(strings.Fields(rest)[0])
		h.must(err)
		return n
	}
	return footprint{len(open), number("Threads"), number("VmRSS"), number("VmHWM")}
}
