package harness

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

var (
	soak  = flag.Bool("soak", false, "run the random and the repeated tests at full size")
	every = flag.Int("every", 1, "in a soak, fail only every nth system call")
	seed  = flag.Uint64("seed", 1, "the seed of the random tests")
)

// Size is how many times a test repeats something, in `make test` and in `make soak`.
func Size(quick, full int) int {
	if *soak {
		return full
	}
	return quick
}

// Figure logs an outcome that the manual quotes, with the test's name.
func (h *Host) Figure(format string, args ...any) {
	h.Helper()
	h.Logf("FIGURE %s: %s", h.Name(), fmt.Sprintf(format, args...))
}

func (h *Host) Random() *rand.Rand {
	h.Logf("seed %d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

func (h *Host) Await(done <-chan struct{}, what string) {
	h.Helper()
	select {
	case <-done:
	case <-time.After(Timeout):
		h.Fatalf("waited in vain for %s: %v", what, Processes())
	}
}

// Footprint is the descriptors, threads and memory of a process.
type Footprint struct{ descriptors, threads, ResidentKiB, PeakKiB int }

func (h *Host) Footprint(pid int) Footprint {
	h.Helper()
	dir := "/proc/" + strconv.Itoa(pid)
	open, err := os.ReadDir(dir + "/fd")
	h.Must(err)
	status := h.Read(dir + "/status")
	number := func(field string) int {
		_, rest, _ := strings.Cut(status, "\n"+field+":")
		n, err := strconv.Atoi(strings.Fields(rest)[0])
		h.Must(err)
		return n
	}
	return Footprint{len(open), number("Threads"), number("VmRSS"), number("VmHWM")}
}
