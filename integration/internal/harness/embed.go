package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// embedder, as the first argument, makes the test binary a program that uses package runner.
const embedder = "embed"

// Resources is what that program holds that could leak.
type Resources struct{ Descriptors, Goroutines, HeapKiB, ResidentKiB int }

// embed takes TIMES, GRANTS and a command, and runs the command that many times.
// Each time the command writes to its stderr, and after each tenth of the runs,
// it prints its Resources.
func embed(args []string) int {
	var input policy.Input
	for grant := range strings.FieldsSeq(args[1]) {
		input.Flags = append(input.Flags, policy.Flag{Name: "allow", Value: grant})
	}
	admitted, _ := policy.Admit(input)
	times, _ := strconv.Atoi(args[0])
	for n := 1; n <= times; n++ {
		call := runner.Call{Args: args[2:], Policy: admitted, Stdout: io.Discard, Stderr: measuringWriter{}, OnEvent: func(runner.Event) {}}
		if result := runner.Run(context.Background(), call); result.ExitCode != 0 {
			fmt.Fprintln(os.Stderr, "run", n, "ended with", result.ExitCode, result.Errors)
			return 1
		}
		if times >= 10 && n%(times/10) == 0 {
			measure()
		}
	}
	return 0
}

type measuringWriter struct{}

func (measuringWriter) Write(text []byte) (int, error) {
	measure()
	return os.Stderr.Write(text)
}

// measure waits until the counts stand still, as connections end in the background.
func measure() {
	var now, last Resources
	for last.Descriptors = -1; now != last; time.Sleep(200 * time.Millisecond) {
		open, _ := os.ReadDir("/proc/self/fd")
		now, last = Resources{Descriptors: len(open), Goroutines: runtime.NumGoroutine()}, now
	}
	// A sync.Pool is emptied only by the second garbage collection.
	runtime.GC()
	debug.FreeOSMemory()
	sizes, _ := os.ReadFile("/proc/self/statm")
	pages, _ := strconv.Atoi(strings.Fields(string(sizes))[1])
	now.ResidentKiB = pages * os.Getpagesize() >> 10
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	now.HeapKiB = int(memory.HeapAlloc >> 10)
	_ = json.NewEncoder(os.Stdout).Encode(now)
}

// Embedded runs a command many times through package runner in one process, and returns
// each measurement of that process. Only the timeout of the whole test binary bounds it.
func (h *Host) Embedded(times int, grants string, argv ...string) (all []Resources) {
	h.Helper()
	h.Exec("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), embedder).Exits(0)
	out := h.Build(h.Dir, `exec "$@"`, append([]string{h.Path(embedder), embedder, strconv.Itoa(times), grants}, argv...)...)
	for line := range strings.Lines(out) {
		all = append(all, Resources{})
		h.Must(json.Unmarshal([]byte(line), &all[len(all)-1]))
	}
	h.Figure("%+v", all)
	return all
}

// ExpectFlat compares the last measurement with the one at index settled, by when the caches and pools are full.
func (h *Host) ExpectFlat(all []Resources, measurements, settled int) {
	h.Helper()
	if len(all) != measurements {
		h.Fatalf("want %d measurements", measurements)
	}
	// The relay keeps up to 16 pipes for splicing, and opens them when it first needs them.
	const spareDescriptors, spareKiB, spareResidentKiB = 4, 512, 8 << 10
	early, last := all[settled], all[len(all)-1]
	if last.Descriptors > early.Descriptors+spareDescriptors || last.Goroutines > early.Goroutines ||
		last.HeapKiB > early.HeapKiB+spareKiB ||
		last.ResidentKiB > early.ResidentKiB+spareResidentKiB {
		h.Errorf("grew from %+v to %+v", early, last)
	}
}
