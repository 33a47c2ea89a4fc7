//go:build integration

package cli

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// imported saves the translation away from the source, and returns the flag that uses it.
func imported(h *harness.Host, format, source string, flags ...string) string {
	h.Helper()
	done := h.Postern(append([]string{"import", "--from", format, h.Write("source", source)}, flags...)...).Exits(0)
	return "--policy " + h.Write("saved/policy.yaml", done.Out)
}

func TestImportedGrantKeepsItsBinary(t *testing.T) {
	h := harness.New(t)
	flags := imported(h, "occ", `[{"id": "cdn", "binary": "/usr/bin/curl", "host": "*.cdn.example", "ports": [{"from": 80, "to": 80}]}]`)
	h.Curl(flags, "http://a.cdn.example").Prints("hello from a.cdn.example")
	h.Curl(flags, "http://b.a.cdn.example").Denied("b.a.cdn.example", "not-granted").Fails()
	h.Python(flags, "import socket; socket.create_connection(('a.cdn.example', 80))").Fails()
}

func TestImportedSettingsKeepTheirDenials(t *testing.T) {
	h := harness.New(t)
	h.Write("work/token", "private")
	h.Write("work/notes", "kept")
	flags := imported(h, "srt", `{
		"network": {"allowedDomains": ["*.cdn.example"], "deniedDomains": ["a.cdn.example"]},
		"filesystem": {"allowWrite": ["."], "denyRead": ["token"], "denyWrite": ["notes"]}}`, "--workdir", "work")
	h.Curl(flags, "http://b.a.cdn.example").Prints("hello from b.a.cdn.example")
	h.Curl(flags, "http://a.cdn.example").Denied("a.cdn.example", "deny-rule").Fails()
	h.Sh(flags, "cp notes copy").Exits(0)
	h.Sh(flags, "cp token copy").Fails()
	h.Sh(flags, "echo changed > notes").Fails()
	h.Exec("cat", "work/copy").Prints("kept")
}

func TestImportRefusesBadInput(t *testing.T) {
	h := harness.New(t)
	agent := h.Write("agent.md", "---\nsandbox:\n  exec_cwd: ['${workspace}']\n---\n")
	h.Postern("import", "--from", "factor-q", agent).Exits(1).Says("agent.md:3:", "--workdir")
	h.Postern("import", "--from", "factor-q", agent, "--workdir", ".").Exits(0)
	h.Postern("import", agent).Exits(2).Says("--from")
}
