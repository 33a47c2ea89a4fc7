// Command bench measures postern beside other sandboxes, in the offline lab.
// Start it with `make bench`. Compare figures only within one run.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/lab"
)

var measurements = []struct {
	name, title string
	take        func(*lab.Lab) (table, error)
	charted     bool
}{
	{"startup", "Start-up around /bin/true, less is better", startup, true},
	{"served", "A served call with a new grant and a new writable folder", served, false},
	{"sustained", "Calls without a pause, more is better", sustained, false},
	{"timeline", "Where postern's start-up goes", timeline, false},
	{"callers", "Start-up and memory by kind of call", callers, false},
	{"installation", "Start-up of an installation", installation, false},
	{"store-calls", "Calls of installations in a large store, more is better", storeCalls, false},
	{"store-connections", "Connections to PostgreSQL with 100 live runs", storeConnections, false},
	{"large-package", "Start-up of a package with 20,000 files", largePackage, false},
	{"image-start", "Start-up in a cached image", imageStart, false},
	{"image-pull", "Pulling and unpacking an image", imagePull, false},
	{"grants", "Start-up with many grants", grants, false},
	{"crowd", "Start-up and memory with 100 live runs", crowd, false},
	{"bulk", "One TCP download, more is better", bulk, true},
	{"connections", "New connections, more is better", connections, true},
	{"lookups", "A repeated DNS look-up, less is better", lookups, true},
	{"https-download", "One decrypted download, more is better", httpsDownload, false},
	{"https-requests", "Decrypted requests on one connection, more is better", httpsRequests, false},
	{"https-first", "Time to the first decrypted answer, less is better", httpsFirst, false},
}

var (
	only     = flag.String("run", ".", "take only the measurements that match this regular expression")
	rounds   = flag.Int("rounds", 60, "samples behind each median of a start-up or a first answer")
	srt      = flag.String("srt", "srt", "sandbox-runtime's program")
	marking  = flag.String("timeline", "", "a postern that was built with the tag timeline")
	chartOut = flag.String("chart", "", "the SVG file to draw")
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == "client" {
		beClient(os.Args[2])
	}
	flag.Parse()
	lab.Main(func(l *lab.Lab) int {
		if err := report(l); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			return 1
		}
		return 0
	})
}

func report(l *lab.Lab) error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	if *rounds < 1 {
		return fmt.Errorf("-rounds is %d, and must be at least 1", *rounds)
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	fmt.Printf("Linux %s, %s, %d CPUs\n", unix.ByteSliceToString(system.Release[:]), runtime.GOARCH, runtime.NumCPU())
	if err := prepareTraffic(l); err != nil {
		return err
	}

	var panels []panel
	for _, m := range measurements {
		if !wanted.MatchString(m.name) {
			continue
		}
		t, err := m.take(l)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		fmt.Printf("\n%s: %s\n", m.name, m.title)
		t.print()
		if m.charted {
			panels = append(panels, panel{m.title, t})
		}
	}
	if *chartOut == "" {
		return nil
	}
	return os.WriteFile(*chartOut, chart(panels), 0o644)
}
