package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// refillTime lets the server prepare its next sandbox, so that this does not slow the other side.
const refillTime = 100 * time.Millisecond

// servedPostern is `postern serve` with its default settings, and a client of it.
type servedPostern struct {
	process *exec.Cmd
	client  *http.Client
}

func serve(l *lab.Lab) (*servedPostern, error) {
	socket := filepath.Join(l.Dir, "bench.sock")
	s := &servedPostern{exec.Command(l.Postern, "serve", "--socket", socket), &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
		MaxIdleConnsPerHost: callsAtOnce(),
	}}}
	var said bytes.Buffer
	s.process.Stderr = &said
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(apart) {
		answer, err := s.client.Get("http://postern/healthz")
		if err == nil {
			time.Sleep(settleTime)
			return s, answer.Body.Close()
		} else if time.Now().After(deadline) {
			return nil, fmt.Errorf("postern serve: %w\n%s", errors.Join(err, s.stop()), &said)
		}
	}
}

func (s *servedPostern) stop() error {
	s.client.CloseIdleConnections()
	return errors.Join(s.process.Process.Signal(syscall.SIGTERM), s.process.Wait())
}

// freshCall has three grants and a writable folder. No earlier call had that folder or the second grant.
type freshCall struct {
	grants []string
	folder string
}

func newCall(l *lab.Lab) (freshCall, error) {
	folder, err := os.MkdirTemp(l.Dir, "call-")
	return freshCall{[]string{server, "n" + strings.ToLower(rand.Text()) + ".example", lab.Other4 + ":7"}, folder}, err
}

func (c freshCall) cold(l *lab.Lab) error {
	argv := []string{l.Postern, "run", "--write", c.folder}
	for _, grant := range c.grants {
		argv = append(argv, "--allow", grant)
	}
	_, err := output(append(argv, "--", "/bin/true")...)
	return err
}

func (s *servedPostern) call(c freshCall) error {
	request, err := json.Marshal(map[string]any{
		"args":   []string{"/bin/true"},
		"policy": map[string]map[string][]string{"network": {"grants": c.grants}, "filesystem": {"write": {c.folder}}},
	})
	if err != nil {
		return err
	}
	answer, err := s.client.Post("http://postern/v1/runs", "application/json", bytes.NewReader(request))
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	var result struct{ ExitCode *int }
	if err == nil && (json.Unmarshal(body, &result) != nil || result.ExitCode == nil || *result.ExitCode != 0) {
		err = fmt.Errorf("the served call failed: %s %s", answer.Status, body)
	}
	return err
}

// served times a call through the server, from the request to the end of the answer.
func served(l *lab.Lab) (t table, err error) {
	s, err := serve(l)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	sides := []sandbox{prefixed("served call"), bubblewrap()}
	samples, err := sampleInTurns(*rounds, func(argv []string) (float64, error) {
		if argv[0] != "/bin/true" {
			return wholeProcess(argv)
		}
		call, err := newCall(l)
		if err != nil {
			return 0, err
		}
		time.Sleep(apart)
		defer time.Sleep(refillTime)
		start := time.Now()
		err = s.call(call)
		return milliseconds(time.Since(start)), err
	}, []string{"/bin/true"}, sides...)
	if err != nil {
		return nil, err
	}
	t = tabulateStarts(sides, samples)
	return append(t, t.ratio(0, 1).atMost(0.75)), nil
}

func callsAtOnce() int { return 2 * runtime.NumCPU() }

// sustained counts calls with no pause between them, so the server has no idle time in which to prepare.
func sustained(l *lab.Lab) (t table, err error) {
	s, err := serve(l)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	const turns = 3
	for _, atOnce := range []int{1, callsAtOnce()} {
		var rates [2][]float64
		for range turns {
			for side, call := range []func(freshCall) error{s.call, func(c freshCall) error { return c.cold(l) }} {
				rate, err := callRate(*rounds, atOnce, func(int) error {
					c, err := newCall(l)
					if err != nil {
						return err
					}
					return call(c)
				})
				if err != nil {
					return nil, err
				}
				rates[side] = append(rates[side], rate)
				time.Sleep(3 * refillTime)
			}
		}
		var pair table
		for side, name := range []string{"server", "postern run"} {
			pair = append(pair, row{what: fmt.Sprintf("%s, %d at once", name, atOnce), value: median(rates[side]), unit: "calls/s"})
		}
		t = append(append(t, pair...), pair.ratio(0, 1).atLeast(1.4))
	}
	return t, nil
}
