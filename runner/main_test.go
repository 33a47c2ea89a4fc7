//go:build integration

package runner

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

// admit takes flags as "name=value".
func admit(t *testing.T, flags ...string) *policy.Policy {
	t.Helper()
	var input policy.Input
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		input.Flags = append(input.Flags, policy.Flag{Name: name, Value: value})
	}
	admitted, report := policy.Admit(input)
	if !report.Valid {
		t.Fatal(report.Errors)
	}
	return admitted
}

// holdings is what this process has that a run could leak.
func holdings() map[string]int {
	count := func(pattern string) int {
		names, _ := filepath.Glob(pattern)
		return len(names)
	}
	return map[string]int{
		"descriptors": count("/proc/self/fd/*"), "goroutines": runtime.NumGoroutine(), "processes": count("/proc/[0-9]*"),
		"runs": count("/run/postern/runs/*"), "links": count("/run/netns/*"),
	}
}

// expectNoLeak checks, when the test ends, that the holdings return to what they are now.
func expectNoLeak(t *testing.T) {
	t.Helper()
	// The first run starts what the Go runtime keeps, such as its poller.
	Run(t.Context(), Call{Args: []string{"true"}, Policy: admit(t)})
	time.Sleep(100 * time.Millisecond)
	before := holdings()
	t.Cleanup(func() {
		var diff string
		for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if diff = cmp.Diff(before, holdings()); diff == "" {
				return
			}
		}
		t.Errorf("leaked (+):\n%s", diff)
	})
}

func TestAFailureAtAnyStepStartsNothingAndLeavesNothing(t *testing.T) {
	expectNoLeak(t)
	dir := t.TempDir()
	call := Call{
		Name: "steps", Args: []string{"touch", dir + "/ran"}, Stdin: strings.NewReader("x"),
		Policy: admit(t, "allow=a.example", "write="+dir, "pids=16", "memory=64MiB"),
	}
	for n, failing := range append(steps(), step{name: "none"}) {
		order := steps()
		if n < len(order) {
			order[n].take = func(*run) error { return errors.New("injected") }
		}
		result := newRun(t.Context(), call).through(order)
		_, err := os.Stat(dir + "/ran")
		if failing.name == "none" {
			if result.ExitCode != 0 || err != nil {
				t.Errorf("with no failure: %+v", result)
			}
		} else if err == nil || result.Status != Refused || result.ExitCode != 125 || result.Errors[0].Message != failing.name+": injected" {
			t.Errorf("%s: ran %v, %+v", failing.name, err == nil, result)
		}
	}
}

func TestCallsAtOnceKeepTheirOwnStreamsAndLeakNothing(t *testing.T) {
	expectNoLeak(t)
	admitted := admit(t, "allow=a.example")
	var calls sync.WaitGroup
	for n := range 8 {
		calls.Go(func() {
			for range 10 {
				text := strings.Repeat(string(rune('a'+n)), 100_000)
				result := Run(t.Context(), Call{Args: []string{"cat"}, Policy: admitted, Stdin: strings.NewReader(text), Capture: true})
				if result.ExitCode != 0 || result.Stdout.Text != text {
					t.Errorf("status %d, %d bytes, %v", result.ExitCode, result.Stdout.Bytes, result.Errors)
				}
			}
		})
	}
	calls.Wait()
}

func TestAReaderThatFailsIsReported(t *testing.T) {
	run := func(script string, rest io.Reader) Result {
		stdin := io.MultiReader(strings.NewReader("begun"), rest)
		return Run(t.Context(), Call{Args: []string{"sh", "-c", script}, Policy: admit(t), Stdin: stdin, Capture: true})
	}
	failed := run("cat", iotest.ErrReader(errors.New("injected")))
	if w := failed.Warnings; failed.Stdout.Text != "begun" || len(w) != 1 || w[0].Code != "INPUT_LOST" || !strings.HasSuffix(w[0].Message, "injected") {
		t.Errorf("a reader that fails: %q, %+v", failed.Stdout.Text, w)
	}
	unread := run("head -c 5", strings.NewReader(strings.Repeat("x", 1<<20)))
	if unread.Stdout.Text != "begun" || len(unread.Warnings) > 0 {
		t.Errorf("input that is left unread: %q, %+v", unread.Stdout.Text, unread.Warnings)
	}
}

func TestCancellingStopsTheCommand(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var events []string
	call := Call{Args: []string{"sleep", "600"}, Policy: admit(t), OnEvent: func(event Event) {
		events = append(events, event.Type)
		cancel()
	}}
	if result := Run(ctx, call); result.Status != Stopped || result.Signal != "SIGTERM" || !slices.Equal(events, []string{"started", "ended"}) {
		t.Errorf("%+v after %v", result, events)
	}
	if result := Run(ctx, call); result.Status != Refused || result.Errors[0].Code != "CANCELLED" {
		t.Errorf("already cancelled: %+v", result)
	}
}

func TestMountsEnvironAndState(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/f", []byte("mounted\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var saved string
	result := Run(t.Context(), Call{
		Args: []string{"sh", "-c", "echo $GIVEN | cat - /in/f >> /kept/s; ! touch /in/f"}, Policy: admit(t, "env=GIVEN"),
		Environ: []string{"GIVEN=value"}, Mounts: []Mount{{Source: dir, Target: "/in"}},
		State: &State{Path: "/kept/s", Data: []byte("old\n"), MaxSize: 99, Save: func(data []byte) error { saved = string(data); return nil }},
	})
	if saved != "old\nvalue\nmounted\n" || result.ExitCode != 0 {
		t.Errorf("%q after %+v", saved, result)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	admitted := admit(t)
	for want, call := range map[string]Call{
		"no admitted policy": {Args: []string{"true"}},
		"no command":         {Policy: admitted},
		"NUL":                {Args: []string{"echo", "a\x00b"}, Policy: admitted},
		"cannot be a run's":  {Args: []string{"true"}, Policy: admitted, Name: "../x"},
		"nothing can be":     {Args: []string{"true"}, Policy: admitted, Mounts: []Mount{{Source: "/etc", Target: "/usr/x"}}},
	} {
		if result := Run(t.Context(), call); result.Status != Refused || !strings.Contains(result.Errors[0].Message, want) {
			t.Errorf("want %q, got %+v", want, result)
		}
	}
}

func TestCancellingEndsABlockedStartAndLeavesNothingOnceItReturns(t *testing.T) {
	expectNoLeak(t)
	dir := t.TempDir()
	for n := range steps() {
		ctx, cancel := context.WithCancel(t.Context())
		order, unblock := steps(), make(chan struct{})
		take := order[n].take
		order[n].take = func(r *run) error {
			cancel()
			<-unblock
			return take(r)
		}
		result := newRun(ctx, Call{Args: []string{"touch", dir + "/ran"}, Policy: admit(t, "write="+dir)}).through(order)
		close(unblock)
		if result.Status != Refused || result.Errors[0].Code != "CANCELLED" || !strings.HasSuffix(result.Errors[0].Message, order[n].name) {
			t.Errorf("%s: %+v", order[n].name, result)
		}
	}
	time.Sleep(100 * time.Millisecond)
	if _, err := os.Stat(dir + "/ran"); err == nil {
		t.Error("a command ran after its call was refused")
	}
}

func TestPrepareCompletesOrRefusesTheCall(t *testing.T) {
	result := Run(t.Context(), Call{Args: []string{"echo"}, Capture: true, Prepare: func(_ context.Context, call Call) (Call, error) {
		call.Args, call.Policy = append(call.Args, "prepared"), admit(t)
		return call, nil
	}})
	if result.Stdout.Text != "prepared\n" {
		t.Errorf("%+v", result)
	}
	want := []policy.Problem{{Code: "ONE", Message: "1"}, {Code: "TWO", Message: "2"}}
	result = Run(t.Context(), Call{Prepare: func(_ context.Context, call Call) (Call, error) { return call, errors.Join(want[0], want[1]) }})
	if result.Status != Refused || !slices.Equal(result.Errors, want) {
		t.Errorf("%+v", result)
	}
}

func TestThePolicysCeilingsBindAnUpdate(t *testing.T) {
	ceiling := policy.Source{Name: "ceiling", Data: []byte("network: {grants: ['*.a.example'], deny: [no.a.example]}")}
	admitted, _ := policy.Admit(policy.Input{Ceilings: []policy.Source{ceiling}})
	ctx, cancel := context.WithCancel(t.Context())
	Run(ctx, Call{Name: "bounded", Args: []string{"sleep", "600"}, Policy: admitted, OnEvent: func(event Event) {
		if event.Type != "started" {
			return
		}
		defer cancel()
		known, _ := registry.Open()
		for grant, want := range map[string]bool{"b.example": false, "x.a.example": true} {
			file := policy.Source{Data: []byte("network: {grants: " + grant + "}")}
			response, err := control.Ask(known, "bounded", control.Request{Op: control.Update, Policy: &file})
			if err != nil || response.Report.Valid != want {
				t.Errorf("%s: %v, %+v", grant, err, response.Report)
			}
		}
		response, _ := control.Ask(known, "bounded", control.Request{Op: control.Inspect})
		if inForce := string(response.Run.Policy); !strings.Contains(inForce, "x.a.example") || !strings.Contains(inForce, "no.a.example") {
			t.Errorf("in force: %s", inForce)
		}
	}})
}

func TestAHandleUpdatesInspectsAndStopsItsRun(t *testing.T) {
	expectNoLeak(t)
	ceiling := policy.Source{Name: "ceiling", Data: []byte("network: {grants: [203.0.113.0/24]}")}
	admitted, _ := policy.Admit(policy.Input{Ceilings: []policy.Source{ceiling}})
	handle := Start(t.Context(), Call{Args: []string{"sleep", "600"}, Policy: admitted})
	allow := func(destination string) policy.Report {
		return handle.Update(policy.Input{Flags: []policy.Flag{{Name: "allow", Value: destination}}})
	}
	if inside, outside := allow("203.0.113.7"), allow("198.51.100.7"); !inside.Valid || outside.Valid {
		t.Errorf("inside the ceiling: %+v; outside: %+v", inside, outside)
	}
	manifest := policy.Source{Data: []byte("policy: {network: {grants: [b.example]}}")}
	_, alone := policy.Admit(policy.Input{Package: &manifest, Ceilings: []policy.Source{ceiling}})
	if report := handle.Update(policy.Input{Package: &manifest}); !alone.Valid || report.Valid {
		t.Errorf("a package alone: %+v; in an update: %+v", alone, report)
	}
	now, err := handle.Inspect()
	if err != nil || !strings.Contains(now.Firewall.Ruleset, "203.0.113.7") || len(now.Policy.Network.Grants()) != 1 {
		t.Errorf("%v, %+v", err, now)
	}
	handle.Stop()
	if result := handle.Wait(); result.Status != Stopped || result.ID != handle.ID() || handle.Wait().Signal != "SIGTERM" {
		t.Errorf("%+v", result)
	}
	if _, err := handle.Inspect(); err == nil || allow("203.0.113.8").Valid {
		t.Error("an ended run was inspected or updated")
	}

	refused := Start(t.Context(), Call{Name: "not/a/name"})
	if _, err := refused.Inspect(); err == nil || refused.Update(policy.Input{}).Valid || refused.Wait().Status != Refused {
		t.Error("a refused run was inspected or updated")
	}
}

func TestTheCallerIsAValue(t *testing.T) {
	dir, err := os.MkdirTemp("", "caller")
	if err = errors.Join(err, os.Chown(dir, 4242, 4242)); err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	t.Setenv("OWN", "the process's")
	result := Run(t.Context(), Call{
		Args: []string{"sh", "-c", "echo $(id -u) $USER $HOME $PWD $(umask) $OWN"}, Capture: true, Policy: admit(t, "write="+dir, "env=OWN"),
		Caller: &Caller{Name: "someone", Home: "/home/someone", UID: 4242, GID: 4242, Dir: dir, Umask: 0o027},
	})
	if want := "4242 someone /home/someone " + dir + " 0027\n"; result.Stdout.Text != want {
		t.Errorf("want %q, got %+v", want, result)
	}
}
