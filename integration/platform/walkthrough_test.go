//go:build integration

package platform

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestTheManualsCodingToolClonesOnceItsDenialIsApproved(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		script := h.Examples("docs/installations.md")[1].Text
		if h.OnPostgreSQL() {
			_, script, _ = strings.Cut(script, "\n") // the first line names an SQLite file
		}
		h.Env = append(h.Env, "PATH="+filepath.Dir(harness.Lab.Postern)+":"+os.Getenv("PATH"))
		h.Exec("sh", "-ec", script).Exits(0).Says("not granted yet", "outside the ceiling", "no more calls", "alice", "(operator)")
		if got := h.Read("work/repo/README"); strings.TrimSpace(got) != strings.TrimSpace(lab.Readme) {
			h.Errorf("the clone's README is %q", got)
		}
	})
}
