package importer

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/policy"
)

func realTempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func workflowJob(name, inputs string) string {
	return "  " + name + ":\n    steps:\n      - uses: step-security/harden-runner@v2\n        with: " + inputs +
		"\n      - {uses: other/action@v1, with: {allowed-endpoints: other.test}}\n"
}

func shapeTranslations() []translation {
	const endpoints = "/jobs/a/steps/0/with/allowed-endpoints"
	return []translation{
		{"srt", `{"model": "m", "sandbox": {"enabled": true, "excludedCommands": ["docker"],
			"network": {"allowedDomains": ["a.test"]}}}`,
			"a.test:*; write @; workdir @", "/sandbox/excludedCommands"},
		{"claude-code", `{"permissions": {"allow": ["WebFetch", "WebFetch(domain:*.a.test)", "Bash(curl b.test)", "Read(//srv/r)"],
			"ask": ["WebFetch(domain:c.test)"], "deny": ["WebFetch(domain:x.a.test)", "Bash(rm:*)"]}}`,
			"**.a.test:*; deny x.a.test; write @; workdir @", "/permissions/deny"},
		{"claude-code", `{"permissions": {"allow": ["Edit(//srv/a/**)", "Edit(/b)"], "additionalDirectories": ["~/c"],
			"deny": ["Read(.env)", "Read(./d/**)", "Read(~/.ssh/**)", "Edit(/e/*.lock)"]}}`,
			"read @/e/*.lock; write @; write ~/c; write /srv/a; hide @/**/.env; hide @/d; hide ~/.ssh; workdir @",
			"/permissions/deny/0"},
		{"harden-runner", "*.a.test:443 # builds\r\n\r\n# old.test:443\r\nb.test c.test:22\r\n", "**.a.test:443; b.test:443; c.test:22", ""},
		{"harden-runner", "- a.test:80\n- '*.b.test:443'\n", "a.test:80; **.b.test:443", ""},
		{"harden-runner", `["a.test:80"]`, "a.test:80", ""},
		{"harden-runner", "allowed-endpoints: >\n  a.test:443\n  b.test:80\n", "a.test:443; b.test:80", ""},
		{"harden-runner", "on: push\njobs:\n" + workflowJob("a", "{allowed-endpoints: a.test b.test}") +
			workflowJob("b", "{allowed-endpoints: b.test a.test}"), "a.test:443; b.test:443", ""},
		{"harden-runner", "jobs:\n" + workflowJob("a", "{allowed-endpoints: 'a.test ${{ env.b.test }}.c.test:443 # why'}"),
			"a.test:443", endpoints},
		{"harden-runner", "jobs:\n" + workflowJob("a", "{allowed-endpoints: '*.a.test:443 *.a.test:22 db.internal localhost:80'}"),
			"**.a.test:443", endpoints},
		{"harden-runner", "jobs:\n" + workflowJob("a", "{egress-policy: audit}"), "", "/jobs/a/steps/0/with/egress-policy"},
		{"harden-runner", "jobs:\n" + workflowJob("a", "{allowed-endpoints: a.test, quota: 1}"), "", "/jobs/a/steps/0/with/quota"},
	}
}

func TestShapes(t *testing.T) {
	expectTranslations(t, realTempDir(t), shapeTranslations())
}

func TestAUsersClaudeCodeSettingsStartFromTheirFolder(t *testing.T) {
	source := policy.Source{Name: ".claude/settings.json", Data: []byte(
		`{"sandbox": {"filesystem": {"allowWrite": ["../a"]}}, "permissions": {"allow": ["Edit(/b)"]}}`)}
	result := formatNamed("claude-code").Import(source, Options{Home: "/home/u", Dir: "/home/u", Workdir: "/srv/w"})
	if got := summary(admitted(t, result)); got != "write ~/a; write /srv/w; write ~/.claude/b" {
		t.Error(got)
	}
}

func TestAPolicyThatCannotStartIsNotPrinted(t *testing.T) {
	dir := realTempDir(t)
	if err := os.Symlink(realTempDir(t), dir+"/link"); err != nil {
		t.Fatal(err)
	}
	result := translate("srt", `{"filesystem": {"allowWrite": [".", "link"]}}`, Options{Workdir: dir})
	if result.Policy != "" || len(result.Errors) != 1 || result.Errors[0].Path != "/filesystem/allowWrite/1" {
		t.Errorf("%+v", result)
	}
}

func TestWhatIsLeftOutIsNotAlsoDescribedAsGranted(t *testing.T) {
	const audited = "{host: a.test, port: 443, protocol: rest, access: read-only}"
	for source, format := range map[string]string{
		"network_policies: {p: {endpoints: [" + audited + "]}}":                                "openshell",
		shell(audited, "/x") + "\nnetwork_middlewares: {m: {order: 1}}":                        "openshell",
		"---\nsandbox: {exec_cwd: [/srv], quota: 1}\n---\n":                                    "factor-q",
		`{"network": {"allowOut": ["a.test"], "denyOut": ["192.0.2.0/24"], "quota": 1}}`:       "e2b",
		`{"filesystem": {"allowWrite": ["/srv"], "denyWrite": ["/srv/*.lock"], "quota": [1]}}`: "srt",
	} {
		if w := translate(format, source, Options{}).Warnings; len(w) != 1 {
			t.Errorf("%s: want only the warning that leaves it out, got %+v", source, w)
		}
	}
}
