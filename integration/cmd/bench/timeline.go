package main

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// marksFile is where package internal/sys/timeline writes.
const marksFile = "/run/postern-timeline"

// timeline gives the median time from each mark of a start to the next.
func timeline(l *lab.Lab) (table, error) {
	argv, err := postern(l).argv("/bin/true")
	if err != nil {
		return nil, err
	}
	argv[0] += "-timeline"
	if _, err := output("install", "-m", "0755", *marking, argv[0]); err != nil {
		return nil, err
	}
	var order []string
	spans := map[string][]float64{}
	for range *rounds {
		// The stage writes under an id that owns nothing.
		if err := errors.Join(os.WriteFile(marksFile, nil, 0o666), os.Chmod(marksFile, 0o666)); err != nil {
			return nil, err
		}
		time.Sleep(apart)
		name, since := "load postern, start Go", time.Now()
		_, err := output(argv...)
		ended := time.Now()
		marks, readErr := os.ReadFile(marksFile)
		if err := errors.Join(err, readErr); err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(marks) + strconv.FormatInt(ended.UnixNano(), 10) + " ") {
			digits, next, _ := strings.Cut(line, " ")
			nanoseconds, err := strconv.ParseInt(digits, 10, 64)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(order, name) {
				order = append(order, name)
			}
			at := time.Unix(0, nanoseconds)
			spans[name] = append(spans[name], milliseconds(at.Sub(since)))
			name, since = strings.TrimSpace(next), at
		}
	}
	var t table
	total := row{what: "sum", unit: "ms"}
	for _, name := range order {
		t = append(t, row{what: name, value: median(spans[name]), unit: "ms"})
		total.value += median(spans[name])
	}
	return append(t, total), nil
}
