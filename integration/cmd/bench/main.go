// Command bench measures postern beside other sandboxes, in the offline lab.
// Start it with `make bench`. Compare figures only within one run.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"text/tabwriter"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/lab"
)

// measurements are taken in this order. Each has a file of its own.
var measurements = []struct {
	name string
	take func(*lab.Lab) ([]row, error)
}{
	{"startup", startup},
	{"installation", installation},
	{"memory", memory},
}

// row is one figure in the report.
type row struct {
	what  string
	value float64
	unit  string
	note  string
}

var (
	only   = flag.String("run", ".", "take only the measurements that match this regular expression")
	rounds = flag.Int("rounds", 60, "samples behind each median")
)

func main() {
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

	for _, m := range measurements {
		if !wanted.MatchString(m.name) {
			continue
		}
		rows, err := m.take(l)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		fmt.Printf("\n%s\n", m.name)
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for _, r := range rows {
			fmt.Fprintf(table, "  %s\t%8.2f %s\t%s\n", r.what, r.value, r.unit, r.note)
		}
		table.Flush()
	}
	return nil
}
