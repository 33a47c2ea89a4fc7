//go:build integration

package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// Each folder in ../testdata/frozen has a policy, a result and a store as a release
// wrote them, and that release's answers about them. Never change one: when a
// format changes, add a folder.
func TestFilesOfEveryReleaseOpenWhole(t *testing.T) {
	releases, err := filepath.Glob("../testdata/frozen/*")
	if err != nil || len(releases) == 0 {
		t.Fatal("no frozen files", err)
	}
	for _, release := range releases {
		t.Run(filepath.Base(release), func(t *testing.T) {
			harness.EachStore(t, func(h *harness.Host) { answersAsThen(h, release) })
		})
	}
}

// answersAsThen uses the release's store itself, or on PostgreSQL a copy of it.
func answersAsThen(h *harness.Host, release string) {
	h.Must(os.CopyFS(h.Dir, os.DirFS(release)))
	if h.OnPostgreSQL() {
		h.Postern("store", "copy", "--store", "store.db", "--to", h.Store, "--as-operator").Exits(0)
	} else {
		h.SetStore(h.Path("store.db"))
	}
	// The files name this folder. /run is the lab's own.
	h.Write("/run/frozen/token", "a-frozen-token\n")
	h.Write("/run/frozen/key", "a-frozen-key\n")
	h.Cleanup(func() { os.RemoveAll("/run/frozen") })
	h.Env = append(h.Env, "TOKEN=a-frozen-token", "LANG=C")
	h.Stdin = `{"q": 1}`

	h.FitsSchema("result", h.Read("result.json"))
	for line := range strings.Lines(h.Read("answers.jsonl")) {
		var then struct {
			Args   []string
			Answer any
		}
		h.Must(json.Unmarshal([]byte(line), &then))
		out := h.Postern(then.Args...)
		out.Expect(holds(harness.Decode[any](out), then.Answer), "all of %s", line)
	}
}

// holds compares JSON values, of which the newer may have more fields.
func holds(newer, older any) bool {
	switch older := older.(type) {
	case map[string]any:
		fields, ok := newer.(map[string]any)
		for name, value := range older {
			field, present := fields[name]
			ok = ok && present && holds(field, value)
		}
		return ok
	case []any:
		items, ok := newer.([]any)
		ok = ok && len(items) == len(older)
		for i := range older {
			ok = ok && holds(items[i], older[i])
		}
		return ok
	}
	return reflect.DeepEqual(newer, older)
}
