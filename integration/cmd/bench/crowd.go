package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

const (
	crowdSize = 100
	// The kernel takes namespaces apart in the background.
	settleTime = time.Second
)

// crowd times each sandbox alone and beside 100 idle runs of its own kind, in
// turns, and weighs those runs.
func crowd(l *lab.Lab) (table, error) {
	var slowdowns, sizes table
	for _, each := range []struct {
		sandbox
		turns int // fewer for the one whose crowd takes a minute to start
	}{{postern(l), 3}, {runc(l, ""), 3}, {bubblewrap(), 3}, {pasta(), 3}, {sandboxRuntime(l), 1}} {
		var alone, beside, size []float64
		sample := func(into *[]float64) error {
			time.Sleep(settleTime)
			ms, err := takeTurns(*rounds/3+1, wholeProcess, []string{"/bin/true"}, each.sandbox)
			*into = append(*into, ms...)
			return err
		}
		for range each.turns {
			if err := sample(&alone); err != nil {
				return nil, err
			}
			before := processes()
			stop, err := gather(each.sandbox)
			if err == nil {
				err = sample(&beside)
				size = append(size, proportionalSize(before)/crowdSize)
			}
			if err := errors.Join(err, stop()); err != nil {
				return nil, fmt.Errorf("%s: %w", each.name, err)
			}
		}
		slowdowns = append(slowdowns,
			row{what: each.name + ", start-up beside them / alone", value: median(beside) / median(alone), unit: times})
		sizes = append(sizes, row{what: each.name + ", proportional memory of each", value: median(size), unit: "MiB"})
	}
	slowdowns[0], sizes[0] = slowdowns[0].atMost(1.3), sizes[0].atMost(15)
	return append(slowdowns, sizes...), nil
}

// idleCommand is left out of the sizes.
const idleCommand = "cat"

// gather starts the crowd. Each runs until stop closes the stdin that they share.
func gather(s sandbox) (stop func() error, err error) {
	stdin, hold, err := os.Pipe()
	var started []*exec.Cmd
	stop = func() (err error) {
		stdin.Close()
		hold.Close()
		for _, cmd := range started {
			err = errors.Join(err, cmd.Wait())
		}
		return err
	}
	for err == nil && len(started) < crowdSize {
		var argv []string
		if argv, err = s.argv("sh", "-c", "echo ready; exec "+idleCommand); err != nil {
			break
		}
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin = stdin
		stdout, pipeErr := cmd.StdoutPipe()
		err = errors.Join(pipeErr, cmd.Start())
		if err == nil {
			started = append(started, cmd)
			_, err = bufio.NewReader(stdout).ReadString('\n')
		}
	}
	return stop, err
}

func processes() []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	return dirs
}

// proportionalSize sums the mebibytes of the lab's processes other than those
// given. Pages that several share are divided among them.
func proportionalSize(others []string) (total float64) {
	for _, dir := range processes() {
		// One that has gone has no size.
		name, _ := os.ReadFile(dir + "/comm")
		sizes, _ := os.ReadFile(dir + "/smaps_rollup")
		_, rest, _ := strings.Cut(string(sizes), "\nPss:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err == nil && string(name) != idleCommand+"\n" && !slices.Contains(others, dir) {
			total += kib / 1024
		}
	}
	return total
}
