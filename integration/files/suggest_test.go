//go:build integration

package files

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestTracingAndSuggestingLeadToAWorkingPolicy(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeTree(h, "mkdir job conf out .ssh; echo setting >conf/tool.ini; echo private >.ssh/id_rsa; ln -s ../.ssh/id_rsa conf/link")
		const script = `cat "$0/.ssh/id_rsa" "$0/conf/link" 2>/dev/null || true; cat "$0/conf/tool.ini" >copy; cp copy "$0/out/copy"`
		h.Write("p.yaml", "version: 1\n")
		flags := "--write job -C job"
		for range 3 {
			traced := h.Exec(harness.RunArgv("--json --trace-files -p p.yaml "+flags, []string{"sh", "-ec", script, h.Dir})...)
			h.FitsSchema("result", traced.Out)
			h.Write("run.json", traced.Out)
			h.Write("p.yaml", h.Postern("suggest", "-p", "p.yaml", "run.json").Exits(0).Says("id_rsa: credentials").Out)
			flags = ""
		}
		h.Run("-p p.yaml", "sh", "-ec", script, h.Dir).Prints("")
		h.Exec("cat", "out/copy").Prints("setting")
		if text := h.Read("p.yaml"); strings.Contains(text, ".ssh") || strings.Contains(text, "link") {
			h.Errorf("the policy shows credentials:\n%s", text)
		}
	})
}
