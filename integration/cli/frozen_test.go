//go:build integration

package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// Each folder in ../testdata/frozen has files as postern once wrote or read them, and
// its answers about them at that time. Never change one: when a format changes, add a folder.
func TestFilesOfEveryReleaseOpenWhole(t *testing.T) {
	releases, err := filepath.Glob("../testdata/frozen/*")
	if err != nil || len(releases) == 0 {
		t.Fatal("no frozen files", err)
	}
	for _, release := range releases {
		t.Run(filepath.Base(release), func(t *testing.T) {
			if _, err := os.Stat(release + "/store.db"); err != nil {
				answersAsThen(harness.New(t), release)
				return
			}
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
	h.Env = append(h.Env, "TOKEN=a-frozen-token", "LANG=C", "POSTERN_IMAGES=/run/frozen/images")
	h.Stdin = `{"q": 1}`

	if h.Exists("setup.sh") {
		h.Exec("sh", "-e", "setup.sh").Exits(0)
	}
	kept, err := filepath.Glob(h.Path("*/changes.json"))
	h.Must(err)
	for _, index := range kept {
		bindToThisHost(h, index)
	}

	h.FitsSchema("result", h.Read("result.json"))
	if h.Exists("runs.jsonl") {
		for line := range strings.Lines(h.Read("runs.jsonl")) {
			h.FitsSchema("result", line)
		}
	}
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

// identity matches a path in an index of kept changes, and the numbers that identify its file on the host.
var identity = regexp.MustCompile(`("path":"([^"]+)",(?:"old":\{"kind":"\w+","mode":\d+,)?)"inode":\d+(,"size":\d+,"mtime":\d+,"ctime":\d+)?`)

// bindToThisHost gives kept changes the inodes and times of the files that setup.sh made. No program can choose those.
func bindToThisHost(h *harness.Host, index string) {
	h.Write(index, identity.ReplaceAllStringFunc(h.Read(index), func(text string) string {
		match := identity.FindStringSubmatch(text)
		var stat syscall.Stat_t
		h.Must(syscall.Lstat(match[2], &stat))
		text = fmt.Sprintf(`%s"inode":%d`, match[1], stat.Ino)
		if match[3] != "" {
			text += fmt.Sprintf(`,"size":%d,"mtime":%d,"ctime":%d`, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
		}
		return text
	}))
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
