//go:build integration

package integration

import "testing"

// imported saves the translation away from the source, and returns the flag that uses it.
func (h *host) imported(format, source string, flags ...string) string {
	h.Helper()
	done := h.postern(append([]string{"import", "--from", format, h.write("source", source)}, flags...)...).exits(0)
	return "--policy " + h.write("saved/policy.yaml", done.stdout)
}

func TestImportedGrantKeepsItsBinary(t *testing.T) {
	h := newHost(t)
	flags := h.imported("occ", `[{"id": "cdn", "binary": "/usr/bin/curl", "host": "*.cdn.example", "ports": [{"from": 80, "to": 80}]}]`)
	h.curl(flags, "http://a.cdn.example").prints("hello from a.cdn.example")
	h.curl(flags, "http://b.a.cdn.example").denied("b.a.cdn.example", "not-granted").fails()
	h.python(flags, "import socket; socket.create_connection(('a.cdn.example', 80))").fails()
}

func TestImportedSettingsKeepTheirDenials(t *testing.T) {
	h := newHost(t)
	h.write("work/token", "private")
	h.write("work/notes", "kept")
	flags := h.imported("srt", `{
		"network": {"allowedDomains": ["*.cdn.example"], "deniedDomains": ["a.cdn.example"]},
		"filesystem": {"allowWrite": ["."], "denyRead": ["token"], "denyWrite": ["notes"]}}`, "--workdir", "work")
	h.curl(flags, "http://b.a.cdn.example").prints("hello from b.a.cdn.example")
	h.curl(flags, "http://a.cdn.example").denied("a.cdn.example", "deny-rule").fails()
	h.sh(flags, "cp notes copy").exits(0)
	h.sh(flags, "cp token copy").fails()
	h.sh(flags, "echo changed > notes").fails()
	h.exec("cat", "work/copy").prints("kept")
}

func TestImportRefusesBadInput(t *testing.T) {
	h := newHost(t)
	agent := h.write("agent.md", "---\nsandbox:\n  exec_cwd: ['${workspace}']\n---\n")
	h.postern("import", "--from", "factor-q", agent).exits(1).says("agent.md:3:", "--workdir")
	h.postern("import", "--from", "factor-q", agent, "--workdir", ".").exits(0)
	h.postern("import", agent).exits(2).says("--from")
}
