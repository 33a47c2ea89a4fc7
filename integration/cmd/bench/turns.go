package main

import (
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// A side takes one sample.
type side func() (float64, error)

// takeTurns returns each side's median. Sides alternate, and the first turn
// rotates, so that noise and one side's deferred cleanup fall on all alike.
func takeTurns(rounds int, sides ...side) ([]float64, error) {
	const warmUp = 3
	samples := make([][]float64, len(sides))
	for round := range warmUp + rounds {
		for turn := range sides {
			i := (round + turn) % len(sides)
			value, err := sides[i]()
			if err != nil {
				return nil, err
			}
			if round >= warmUp {
				samples[i] = append(samples[i], value)
			}
		}
	}
	medians := make([]float64, len(sides))
	for i, s := range samples {
		slices.Sort(s)
		medians[i] = (s[(len(s)-1)/2] + s[len(s)/2]) / 2
	}
	return medians, nil
}

// wholeProcess times a command from fork to exit, in milliseconds.
func wholeProcess(argv ...string) side {
	return func() (float64, error) {
		cmd := exec.Command(argv[0], argv[1:]...)
		start := time.Now()
		if out, err := cmd.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%s: %w\n%s", argv[0], err, out)
		}
		return time.Since(start).Seconds() * 1000, nil
	}
}
