//go:build mutants

package mutants

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// TestWithout tries as many mutants at once as -parallel allows.
func TestWithout(t *testing.T) {
	unchanged := &build{dir: t.TempDir()}
	var baselines once
	for _, m := range mutants {
		t.Run(m.safeguard, func(t *testing.T) {
			t.Parallel()
			folder, test := m.findTest(t)
			changed := m.build(t)
			// Most integration tests look at the binary from outside, so only that is rebuilt.
			tests := changed
			if isIntegration(folder) && !callsRunner(folder, test) {
				tests = unchanged
			}
			if err := expect("FAIL", folder, test, tests, changed); err != nil {
				t.Fatalf("%s does not notice: %v", test, err)
			}
			err := baselines.do(folder+" "+test, func() error { return expect("PASS", folder, test, unchanged, unchanged) })
			if err != nil {
				t.Fatalf("%s does not pass without the change: %v", test, err)
			}
		})
	}
}

func isIntegration(folder string) bool { return strings.HasPrefix(folder, "integration/") }

// callsRunner reports whether a test's file uses package runner, whose code is then in the test binary too.
func callsRunner(folder, test string) bool {
	files, _ := filepath.Glob(filepath.Join(checkout, folder, "*_test.go")) // The pattern is valid.
	return slices.ContainsFunc(files, func(name string) bool {
		text, _ := os.ReadFile(name)
		return bytes.Contains(text, []byte("func "+test+"(")) && bytes.Contains(text, []byte(`/postern/runner"`))
	})
}

// expect runs one test in namespaces of its own, and checks that it ends in outcome, which is PASS or FAIL.
// The test binary comes from tests, and the postern that an integration test runs comes from product.
func expect(outcome, folder, test string, tests, product *build) error {
	binary, err := tests.compile(folder, "test", "-c", "-vet=off")
	if err != nil {
		return err
	}
	var postern string
	if isIntegration(folder) {
		postern, err = product.compile("cmd/postern", "build")
		if err != nil {
			return err
		}
	}
	isolate, err := filepath.Abs(filepath.Join(checkout, "scripts/isolate"))
	if err != nil {
		return err
	}
	cmd := exec.Command(isolate, "--root", binary, "-test.v", "-test.failfast", "-test.timeout=10m", "-test.run=^"+test+"$")
	cmd.Dir, cmd.Env = filepath.Join(checkout, folder), append(os.Environ(), "POSTERN="+postern)
	out, err := cmd.CombinedOutput()
	if !strings.Contains(string(out), "--- "+outcome+": "+test+" ") {
		return errors.Join(fmt.Errorf("want %s, got:\n%s", outcome, out), err)
	}
	return nil
}

// build is one version of the source, and the binaries that were compiled from it.
type build struct {
	dir      string
	flags    []string
	compiled once
}

// build returns the source with the mutant's change, as an overlay for the go command.
func (m mutant) build(t *testing.T) *build {
	t.Helper()
	dir := t.TempDir()
	original, err := filepath.Abs(filepath.Join(checkout, m.file))
	changed, overlay := filepath.Join(dir, filepath.Base(m.file)), filepath.Join(dir, "overlay.json")
	replacements, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	err = errors.Join(err, os.WriteFile(changed, []byte(m.source(t)), 0o644), os.WriteFile(overlay, replacements, 0o644))
	if err != nil {
		t.Fatal(err)
	}
	return &build{dir: dir, flags: []string{"-overlay=" + overlay}}
}

// compile runs a go command on the package in folder, unless it has already, and returns the binary's path.
func (b *build) compile(folder string, command ...string) (string, error) {
	binary := filepath.Join(b.dir, command[0], folder, filepath.Base(folder))
	return binary, b.compiled.do(binary, func() error {
		// -trimpath shares make's build cache, and linking is quicker without symbols.
		flags := []string{"-trimpath", "-buildvcs=false", "-tags=integration,netgo,osusergo", "-ldflags=-s -w", "-o", binary}
		cmd := exec.Command("go", slices.Concat(command, flags, b.flags, []string{"./" + folder})...)
		// The compiler and the linker are done before they need a garbage collection.
		cmd.Dir, cmd.Env = checkout, append(os.Environ(), "GOPROXY=off", "CGO_ENABLED=1", "GOGC=off", "GOMEMLIMIT=1GiB")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return nil
	})
}

// once does the work for each key one time, and gives every caller its result.
type once struct{ results sync.Map }

func (o *once) do(key string, work func() error) error {
	result, _ := o.results.LoadOrStore(key, sync.OnceValue(work))
	return result.(func() error)()
}
