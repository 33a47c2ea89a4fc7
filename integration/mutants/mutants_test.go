//go:build mutants

package mutants

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// workshop holds what is built, under the same names for every mutant.
type workshop struct{ dir string }

func (w workshop) build(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = checkout, append(os.Environ(), "GOPROXY=off", "CGO_ENABLED=1", "GOFLAGS=-trimpath -buildvcs=false -tags=integration")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// verdict builds what a mutant's test needs with flags, and runs the test.
func (w workshop) verdict(t *testing.T, m mutant, flags ...string) (output string, passed, failed bool) {
	t.Helper()
	folder, test := m.target()
	postern, tests := filepath.Join(w.dir, "postern"), filepath.Join(w.dir, filepath.Base(folder)+".test")
	if folder == "integration" {
		// These look at the binary from outside, and stay as they are.
		w.build(t, slices.Concat([]string{"build", "-ldflags=-s -w", "-o", postern}, flags, []string{"./cmd/postern"})...)
		flags = nil
	}
	w.build(t, slices.Concat([]string{"test", "-c", "-vet=off", "-o", tests}, flags, []string{"./" + folder})...)
	cmd := exec.CommandContext(t.Context(), tests, "-test.v", "-test.failfast", "-test.run", "^"+test+"$")
	cmd.Dir, cmd.Env = filepath.Join(checkout, folder), append(os.Environ(), "POSTERN="+postern)
	out, _ := cmd.CombinedOutput()
	return string(out), strings.Contains(string(out), "--- PASS: "+test+" "), strings.Contains(string(out), "--- FAIL: "+test+" ")
}

func (w workshop) overlay(t *testing.T, m mutant) string {
	t.Helper()
	original, err := filepath.Abs(filepath.Join(checkout, m.file))
	changed, overlay := filepath.Join(w.dir, filepath.Base(m.file)), filepath.Join(w.dir, "overlay.json")
	replacements, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	for _, err := range []error{err, os.WriteFile(changed, []byte(m.source(t)), 0o644), os.WriteFile(overlay, replacements, 0o644)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return "-overlay=" + overlay
}

func TestWithout(t *testing.T) {
	w := workshop{t.TempDir()}
	sound := map[string]bool{}
	for _, m := range mutants {
		t.Run(m.safeguard, func(t *testing.T) {
			if !sound[m.test] {
				var output string
				if output, sound[m.test], _ = w.verdict(t, m); !sound[m.test] {
					t.Fatalf("%s does not pass as things are:\n%s", m.test, output)
				}
			}
			if output, _, failed := w.verdict(t, m, w.overlay(t, m)); !failed {
				t.Errorf("%s does not notice:\n%s", m.test, output)
			}
		})
	}
}
