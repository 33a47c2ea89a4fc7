package mutants

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// mutant is postern without one safeguard: in file, from is replaced by to.
// test is the test that has to notice, after its folder unless that is integration.
type mutant struct{ safeguard, test, file, from, to string }

var mutants = slices.Concat(networkMutants, policyMutants, sandboxMutants, authorityMutants, authoringMutants)

const checkout = "../.."

func (m mutant) target() (folder, test string) {
	if folder, test, ok := strings.Cut(m.test, " "); ok {
		return folder, test
	}
	return "integration", m.test
}

// source returns the changed file.
func (m mutant) source(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(checkout, m.file))
	if n := strings.Count(string(data), m.from); err != nil || n != 1 {
		t.Errorf("%s: want %q once in %s, found it %d times (%v)", m.safeguard, m.from, m.file, n, err)
	}
	return strings.Replace(string(data), m.from, m.to, 1)
}

func TestEachChangeStillApplies(t *testing.T) {
	for _, m := range mutants {
		m.source(t)
	}
}
