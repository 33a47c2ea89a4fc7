package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A side takes one sample from a command line.
type side func(argv []string) (float64, error)

// takeTurns returns each sandbox's median for one command.
func takeTurns(rounds int, sample side, command []string, sandboxes ...sandbox) (medians []float64, err error) {
	samples, err := sampleInTurns(rounds, sample, command, sandboxes...)
	for _, s := range samples {
		medians = append(medians, median(s))
	}
	return medians, err
}

// sampleInTurns returns each sandbox's samples for one command. They alternate, and
// the first turn rotates, so that noise and deferred cleanup fall on all alike.
func sampleInTurns(rounds int, sample side, command []string, sandboxes ...sandbox) ([][]float64, error) {
	argvs := make([][]string, len(sandboxes))
	for i, s := range sandboxes {
		var err error
		if argvs[i], err = s.argv(command...); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	const warmUp = 1
	samples := make([][]float64, len(sandboxes))
	for round := range warmUp + rounds {
		for turn := range sandboxes {
			i := (round + turn) % len(sandboxes)
			value, err := sample(argvs[i])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", sandboxes[i].name, err)
			}
			if round >= warmUp {
				samples[i] = append(samples[i], value)
			}
		}
	}
	return samples, nil
}

// percentile99 is by nearest rank, so of fewer than 100 samples it is the largest.
func percentile99(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[(len(samples)*99+99)/100-1]
}

func median(samples []float64) float64 {
	s := slices.Sorted(slices.Values(samples))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// apart is the pause before a start. Tool calls do not come back to back, and
// those that do find caches warm and the kernel's grace periods under way.
const apart = 50 * time.Millisecond

// wholeProcess times a command from fork to exit, in milliseconds.
func wholeProcess(argv []string) (float64, error) {
	time.Sleep(apart)
	start := time.Now()
	_, err := output(argv...)
	return milliseconds(time.Since(start)), err
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// printed takes the number that a command prints.
func printed(argv []string) (float64, error) {
	out, err := output(argv...)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
}

func output(argv ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", argv[0], err, out, &stderr)
	}
	return out, nil
}
