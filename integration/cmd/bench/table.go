package main

import (
	"fmt"
	"os"
	"text/tabwriter"
)

// table is the figures of one measurement.
type table []row

type row struct {
	what  string
	value float64
	unit  string
	// tail is the 99th percentile if value is the median of starts, and otherwise 0.
	tail float64
	// target is empty if there is none.
	target string
	missed bool
}

const times = "times"

func tabulate(unit string, sandboxes []sandbox, values []float64) (t table) {
	for i, value := range values {
		t = append(t, row{what: sandboxes[i].name, value: value, unit: unit})
	}
	return t
}

func tabulateStarts(sandboxes []sandbox, samples [][]float64) (t table) {
	for i, ms := range samples {
		t = append(t, row{what: sandboxes[i].name, value: median(ms), unit: "ms", tail: percentile99(ms)})
	}
	return t
}

func (t table) ratio(i, j int) row {
	return row{what: t[i].what + " / " + t[j].what, value: t[i].value / t[j].value, unit: times}
}

func (t table) difference(i, j int) row {
	return row{what: t[i].what + " - " + t[j].what, value: t[i].value - t[j].value, unit: t[i].unit}
}

func (r row) atMost(bound float64) row {
	r.target, r.missed = fmt.Sprint("at most ", bound), r.value > bound
	return r
}

func (r row) atLeast(bound float64) row {
	r.target, r.missed = fmt.Sprint("at least ", bound), r.value < bound
	return r
}

func (t table) print() {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, r := range t {
		fmt.Fprintf(out, "  %s\t%9.2f %s", r.what, r.value, r.unit)
		if r.tail != 0 {
			fmt.Fprintf(out, "\t99th percentile %.2f", r.tail)
		}
		if r.missed {
			fmt.Fprintf(out, "\tMISSES the target of %s", r.target)
		} else if r.target != "" {
			fmt.Fprintf(out, "\tmeets the target of %s", r.target)
		}
		fmt.Fprintln(out)
	}
	out.Flush()
}
