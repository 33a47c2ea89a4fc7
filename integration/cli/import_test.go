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

func TestImportedClaudeCodeSettingsStartAndWrite(t *testing.T) {
	h := harness.New(t)
	h.Write("work/deep/a.key", "private")
	h.Write("work/notes", "public")
	h.Write("work/.claude/settings.json", "{}")
	flags := imported(h, "claude-code", `{
		"permissions": {"allow": ["WebFetch(domain:a.cdn.example)"], "deny": ["Read(*.key)", "Edit(./.env)"]},
		"sandbox": {"enabled": true, "filesystem": {"allowWrite": ["../tool.json"], "allowRead": ["../missing"]}}}`,
		"--workdir", "work")
	h.Curl(flags, "http://a.cdn.example").Prints("hello from a.cdn.example")
	h.Sh(flags, "cp notes copy && cp notes .claude/notes").Exits(0)
	h.Sh(flags, "grep private deep/a.key").Fails()
	h.Sh(flags, "cp notes .claude/settings.json").Fails()
	h.Exec("test", "-e", "tool.json").Fails()
}

func TestImportedRequestRulesApply(t *testing.T) {
	h := harness.New(t)
	flags := imported(h, "openshell", `network_policies: {cdn: {binaries: [{path: /usr/bin/curl}], endpoints: [
  {host: a.cdn.example, port: 80, protocol: rest, enforcement: enforce, access: read-only,
   deny_rules: [{method: GET, path: "/admin/*"}]}]}}`)
	h.Curl(flags, "http://a.cdn.example").Prints("hello from a.cdn.example")
	h.Sh(flags, "curl -f -d x http://a.cdn.example").Denied("a.cdn.example", "request-not-granted").Fails()
	h.Sh(flags, "curl -f http://a.cdn.example/admin/a/b").Denied("a.cdn.example", "deny-rule").Fails()
}

func TestImportedBinaryPatternApplies(t *testing.T) {
	h := harness.New(t)
	flags := imported(h, "openshell",
		`network_policies: {cdn: {binaries: [{path: "/usr/**/cur*"}], endpoints: [{host: a.cdn.example, port: 80}]}}`)
	h.Curl(flags, "http://a.cdn.example").Prints("hello from a.cdn.example")
	h.Python(flags, "import socket; socket.create_connection(('a.cdn.example', 80))").Fails()
}

func TestImportedJobKeepsItsOwnEndpoints(t *testing.T) {
	h := harness.New(t)
	const workflow = `jobs:
  a: {steps: [{uses: step-security/harden-runner@v2, with: {allowed-endpoints: "a.cdn.example:80"}}]}
  b: {steps: [{uses: step-security/harden-runner@v2, with: {allowed-endpoints: "b.a.cdn.example:80"}}]}`
	h.Postern("import", "--from", "harden-runner", h.Write("ci.yml", workflow)).Exits(1).Says("--job", "a, b")
	h.Curl(imported(h, "harden-runner", workflow, "--job", "b"), "http://b.a.cdn.example").Prints("hello from b.a.cdn.example")
	h.Curl(imported(h, "harden-runner", workflow, "--job", "a"), "http://b.a.cdn.example").Fails()
	h.Postern("import", "--from", "e2b", "ci.yml", "--job", "a").Exits(2).Says("--job would do nothing")
}

func TestImportRefusesBadInput(t *testing.T) {
	h := harness.New(t)
	agent := h.Write("agent.md", "---\nsandbox:\n  exec_cwd: ['${workspace}']\n---\n")
	h.Postern("import", "--from", "factor-q", agent).Exits(1).Says("agent.md:3:", "--workdir")
	h.Postern("import", "--from", "factor-q", agent, "--workdir", ".").Exits(0)
	h.Postern("import", agent).Exits(2).Says("--from")
}
