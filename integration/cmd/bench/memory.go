package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/postern/postern/integration/internal/lab"
)

// memory reads the runner's size while its command idles after one request.
func memory(l *lab.Lab) ([]row, error) {
	pid, stop, err := idle(posternArgv(l, "sh", "-c", "curl -fsS https://web.example && exec cat"))
	if err != nil {
		return nil, err
	}
	now, nowErr := mebibytes(pid, "status", "VmRSS")
	peak, peakErr := mebibytes(pid, "status", "VmHWM")
	return []row{
		{"runner, resident", now, "MiB", "idle after one HTTPS request"},
		{"runner, peak resident", peak, "MiB", "since its start"},
	}, errors.Join(nowErr, peakErr, stop())
}

// idle starts a command that prints a line and then waits for its stdin to close.
func idle(argv []string) (pid int, stop func() error, err error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return 0, nil, err
	}
	stop = func() error { return errors.Join(stdin.Close(), cmd.Wait()) }
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return 0, nil, errors.Join(err, stop())
	}
	return cmd.Process.Pid, stop, nil
}

// mebibytes reads a "Field: N kB" line from a file in /proc/PID.
func mebibytes(pid int, file, field string) (float64, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(data), "\n"+field+":")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("read %s of process %d: %w", field, pid, err)
	}
	return kib / 1024, nil
}
