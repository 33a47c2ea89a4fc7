package importer

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func formatNamed(name string) Format {
	return Formats()[slices.IndexFunc(Formats(), func(f Format) bool { return f.Name == name })]
}

func translate(format, text string, options Options) Result {
	return formatNamed(format).Import(policy.Source{Name: "source", Data: []byte(text)}, options)
}

func admitted(t *testing.T, result Result) *policy.Policy {
	t.Helper()
	p, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(result.Policy)}})
	if !result.Valid || !report.Valid {
		t.Fatalf("refused: %+v %+v", result.Errors, report.Errors)
	}
	return p
}

func entryText(e policy.Entry) string {
	rules := e.HTTP
	e.HTTP = nil
	text := e.String()
	for _, rule := range rules {
		text += " [" + strings.TrimSpace(strings.Join(rule.Methods, ",")+" "+rule.Path) + "]"
	}
	return text
}

// summary lists all that a policy says.
func summary(p *policy.Policy) string {
	var parts []string
	if p.Network.Unrestricted() {
		parts = append(parts, "unrestricted")
	}
	for _, e := range p.Network.Grants() {
		parts = append(parts, strings.TrimSpace(entryText(e)+" "+e.Binary))
	}
	for _, e := range p.Network.Deny() {
		parts = append(parts, "deny "+entryText(e))
	}
	for i, paths := range [][]policy.Path{p.Filesystem.Read, p.Filesystem.Write, p.Filesystem.Hide, {p.Filesystem.Workdir}} {
		for _, path := range paths {
			if path.Name != "" {
				parts = append(parts, []string{"read ", "write ", "hide ", "workdir "}[i]+path.Name)
			}
		}
	}
	return strings.Join(append(parts, p.Env...), "; ")
}

func shell(endpoints, binary string) string {
	return "network_policies: {p: {endpoints: [" + endpoints + "], binaries: [{path: '" + binary + "'}]}}"
}

func addition(host, ports string) string {
	return `{"id": "a", "binary": "/bin/x", "host": "` + host + `", "ports": [` + ports + `]}`
}

func TestTranslations(t *testing.T) {
	dir := realTempDir(t)
	err := os.MkdirAll(dir+"/.git/hooks", 0o755)
	if err == nil {
		err = os.Symlink(".git", dir+"/link")
	}
	if err != nil {
		t.Fatal(err)
	}
	expectTranslations(t, dir, translations())
}

type translation struct{ format, source, want, warning string }

func translations() []translation {
	const rest, at = "{host: a.test, port: 443, protocol: rest, ", "/network_policies/p/endpoints/0"
	return []translation{
		{"occ", "[" + addition("*.a.test", `{"from": 80, "to": 81}`) + "]", "*.a.test:80-81 /bin/x", ""},
		{"occ", "[" + addition("2001:db8::1", `{"from": 80, "to": 80}`) + "]", "[2001:db8::1]:80 /bin/x", ""},
		{"occ", "[" + addition("*.com", `{"from": 80, "to": 81}`) + "]", "", "/0/host"},
		{"openshell", shell(rest+"access: read-only, enforcement: enforce}", "/bin/x"), "a.test:443 [GET,HEAD,OPTIONS /**] /bin/x", at},
		{"openshell", shell(rest+"access: full, enforcement: enforce}", "/bin/x"), "a.test:443 /bin/x", ""},
		{"openshell", shell(rest+"access: read-only}", "/**"), "a.test:443", at},
		{"openshell", shell(rest+"access: full, enforcement: enforce, deny_rules: [{method: PUT}]}, "+
			"{host: '*.b.test', port: 443}, {host: a.test, port: 443}", "/**"), "a.test:443; *.b.test:443; deny a.test:443 [PUT /**]", at},
		{"openshell", shell("{host: a.test, port: 22, allowed_ips: [10.0.0.0/8]}", "/**"), "", at + "/allowed_ips"},
		{"openshell", shell("{port: 22, allowed_ips: [10.0.0.0/8]}", "/**"), "10.0.0.0/8:22", ""},
		{"openshell", shell("{host: a.test, port: 22, quota: 1}", "/**"), "", at + "/quota"},
		{"openshell", shell("{host: localhost, port: 22}", "/**"), "", at + "/host"},
		{"openshell", shell("{host: a.test, port: 22}", "/bin/*"), "a.test:22 /bin/*", ""},
		{"openshell", "filesystem_policy: {read_only: [/usr, /proc, /var/log, /srv/o/x], read_write: [/sandbox, /tmp, " +
			"/dev/null, /etc, /srv/o]}",
			"write @; write /srv/o; workdir @", "/filesystem_policy/read_write/3"},
		{"openshell", shell("{host: 169.254.169.254, port: 80}, {host: '64:ff9b::a9fe:a9fe', port: 80}, "+
			"{host: 'fe80::1', port: 80}", "/**"), "", at + "/host"},
		{"openshell", shell("{port: 22, allowed_ips: [10.0.0.0/8, 0.0.0.0/0]}", "/**"), "", at + "/allowed_ips/0"},
		{"openshell", shell("{host: a.test, ports: [443, 2379, 2380, 6443, 10250, 10255]}, {port: 6443, "+
			"allowed_ips: [10.0.0.0/8]}, {host: '*.b.test', port: 6443}", "/**"),
			"a.test:443; *.b.test:6443", at + "/host"},
		{"openshell", shell(rest+"path: /admin/**, access: read-only, enforcement: enforce}, {host: a.test, port: 443}", "/**"),
			"a.test:443 [GET,HEAD,OPTIONS /admin/*/**]", at},
		{"openshell", shell(rest+"path: /v1/**, access: full}, {host: b.test, port: 443, mcp: {max_body_bytes: 9}}", "/**"),
			"a.test:443 [/v1/*/**]", at},
		{"openshell", shell(rest+"access: full, credential_binding: {provider: p}}", "/**"), "a.test:443", at + "/credential_binding"},
		{"factor-q", "---\r\nsandbox:\r\n  fs_read: ['${workspace}/x']\r\n  exec_cwd: ['${workspace}']\r\n" +
			"  env: [CI]\r\n  network: [a.test]\r\n---\r\n: {",
			"a.test; write @; workdir @; CI", "/sandbox/exec_cwd/0"},
		{"factor-q", "---\nsandbox: {fs_write: [/srv], fs_deny: [/srv/x]}\n---\n", "", "/sandbox/fs_deny"},
		{"e2b", `{}`, "unrestricted", ""},
		{"e2b", `{"allowInternetAccess": false, "network": {"allow_out": ["*.a.test"]}}`, "**.a.test", ""},
		{"e2b", `{"network": {"allowOut": ["192.0.2.0/25"], "denyOut": ["192.0.2.0/24"]}}`,
			"unrestricted; 192.0.2.0/25:*; udp://192.0.2.0/25:*; icmp://192.0.2.0/25; deny 192.0.2.128/25", ""},
		{"e2b", `{"network": {"egressProxy": {"address": "p.test:1"}}}`, "", "/network/egressProxy"},
		{"e2b", `{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["169.254.169.254", "10.0.0.0/8", ` +
			`"::ffff:10.0.0.1", "fd00::1", "168.63.129.16"]}}`,
			"", "/network/allowOut/0"},
		{"e2b", `{"allow_internet_access": false, "network": {"allowOut": ["a.test"]}}`,
			"a.test; deny 10.0.0.0/8; deny 100.64.0.0/10; deny 172.16.0.0/12; deny 192.168.0.0/16; deny fc00::/7", ""},
		{"e2b", `{"autoPauseMemory": false, "timeout": 0}`, "unrestricted", "/timeout"},
		{"e2b", `{"timeout": "60"}`, "unrestricted", ""},
		{"e2b", `{"iam": {"tokens": {}}}`, "unrestricted", "/iam"},
		{"e2b", `{"timeout": 9, "denyOut": ["0.0.0.0/0"]}`, "", "/denyOut"},
		{"e2b", `{"allowOut": ["*.a.test"], "allow_internet_access": false}`, "**.a.test", ""},
		{"e2b", `{"denyOut": ["0.0.0.0/0"]}`, "", ""},
		{"e2b", `{"deny": ["0.0.0.0/0"]}`, "", "/deny"},
		{"srt", `{"network": {"allowedDomains": ["*.a.test:443", "b.test", "*.com"], "deniedDomains": ["*.x.a.test"]}}`,
			"**.a.test:443; b.test:*; deny **.x.a.test", "/network/allowedDomains/2"},
		{"srt", `{"network": {"allowedDomains": ["a.test"], "deniedDomainReasons": {"b.test": "no"}}}`, "a.test:*", ""},
		{"srt", `{"network": {"allowedDomains": ["a.test"], "tlsTerminate": {}}}`, "a.test:*", "/network/tlsTerminate"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv/o"], "disabled": false}}`, "write /srv/o", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv/o"], "disabled": true}}`, "write /srv/o", "/filesystem/disabled"},
		{"srt", `{"filesystem": {"allowWrite": ["."], "denyRead": ["~/.aws"], "denyWrite": ["/srv"]}}`,
			"read @/.git/hooks; write @; hide ~/.aws; workdir @", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["link/hooks"], "denyWrite": [".git"]}}`, "read @/link/hooks", "/filesystem/allowWrite/0"},
		{"srt", `{"filesystem": {"allowWrite": ["."], "denyWrite": ["*.key"]}}`,
			"read @/.git/hooks; read @/*.key; write @; workdir @", "/filesystem/denyWrite/0"},
		{"srt", `{"filesystem": {"allowWrite": ["/home/u/p"], "denyRead": ["~"]}}`, "write /home/u/p; hide ~", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["~/p"], "denyRead": ["~/p"]}}`, "hide ~/p", "/filesystem/allowWrite/0"},
		{"srt", `{"filesystem": {"allowWrite": ["~/.p/q"], "denyWrite": ["~/.*"]}}`, "read ~/.p/q", "/filesystem/allowWrite/0"},
		{"srt", `{"filesystem": {"allowWrite": ["."], "denyRead": ["**/.env", "**.pem", "a**b/c"], "denyWrite": ["new"]}}`,
			"read @/.git/hooks; read @/new; write @; hide @/**/.env; hide @/**/*.pem; hide @/a*; workdir @", "/filesystem/denyWrite/0"},
		{"srt", `{"filesystem": {"allowWrite": [".", "dist", "*.md", ".git/hooks/x", "/tmp"], "allowRead": ["/tmp/**"]}}`,
			"read @/.git/hooks; write @; workdir @", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv/o", "/srv/o/p/q"], "denyRead": ["/srv/o/p"]}}`,
			"write /srv/o; write /srv/o/p/q; hide /srv/o/p", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": [".", "/dev/null"], "denyRead": [".[a-f]*", "*.{a,b}"], "denyWrite": [".git"]}}`,
			"read @/.git/hooks; read @/.git; write @; hide @/.[a-f]*; hide @/*.{a,b}; workdir @", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["."], "denyRead": ["**/.gi?"]}}`, "write @; hide @/**/.gi?; workdir @", "/filesystem"},
		{"srt", `{"filesystem": {"denyRead": ["/etc/*.conf"]}}`, "read /etc; hide /etc/*.conf", "/filesystem/denyRead/0"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv/o"]}, "credentials": {"files": [{"path": "~/.aws", "mode": "deny"}]}}`,
			"write /srv/o; hide ~/.aws", "/filesystem"},
		{"srt", `{"network": {"//": "why", "allowedDomains": ["a.test"], "_allowedDomains": ["b.test"]}}`, "a.test:*", ""},
		{"srt", `{"filesystem": {"allowWrite": ["~/p"], "allowRead": ["~/p"], "denyRead": ["~"]}}`, "write ~/p; hide ~", "/filesystem"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv"], "denyRead": ["/etc/x"], "denyExec": []}}`, "hide /etc/x", "/filesystem/denyExec"},
		{"srt", `{"filesystem": {"allowWrite": ["/srv/a\nenv: b"]}}`, "write /srv/a\nenv: b", "/filesystem"},
	}
}

// expectTranslations writes dir as @. A case's warning is the pointer of one that it must have.
func expectTranslations(t *testing.T, dir string, cases []translation) {
	t.Helper()
	for _, c := range cases {
		options := Options{Workdir: dir, Home: "/home/u"}
		if strings.HasPrefix(c.source, "network_policies") {
			options.Workdir = "" // with no filesystem_policy, it would be shared
		}
		result := translate(c.format, c.source, options)
		if got := strings.ReplaceAll(summary(admitted(t, result)), dir, "@"); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.source, got, c.want)
		}
		warned := slices.ContainsFunc(result.Warnings, func(w policy.Problem) bool { return w.Path == c.warning })
		if c.warning == "" && len(result.Warnings) > 0 || c.warning != "" && !warned {
			t.Errorf("%s\nwant a warning at %q, got %+v", c.source, c.warning, result.Warnings)
		}
	}
}

func TestErrorsPointIntoTheSource(t *testing.T) {
	good := addition("a.test", `{"from": 1, "to": 2}`)
	for _, c := range []struct {
		format, source, path, code string
		line                       int
	}{
		{"occ", "{\"additions\": [\n" + addition("a.test", `{"from": 9, "to": 8}`) + "]}", "/additions/0/ports/0/to", "INVALID_RANGE", 2},
		{"occ", "[" + addition("a.test", "") + "]", "/0/ports", "MIN_ITEMS", 1},
		{"occ", "[" + good + ",\n" + good + "]", "/1/id", "DUPLICATE_ID", 2},
		{"occ", "[" + strings.Replace(good, "/bin/x", "/bin/../x", 1) + "]", "/0/binary", "INVALID_VALUE", 1},
		{"occ", "{}", "/additions", "REQUIRED", 1},
		{"openshell", shell("{host: a.test, port: 1, enforcement: enforced}", "/**"),
			"/network_policies/p/endpoints/0/enforcement", "INVALID_VALUE", 1},
		{"factor-q", "---\nsandbox:\n  fs_read: ['${workspace}']\n---\n", "/sandbox/fs_read/0", "REQUIRED", 3},
		{"factor-q", "A prompt.\n---\n---\n", "", "SYNTAX", 1},
		{"e2b", `{"network": {"denyOut": ["a.test"]}}`, "/network/denyOut/0", "INVALID_VALUE", 1},
		{"e2b", "", "", "REQUIRED", 1},
		{"srt", `{"network": {"deniedDomains": ["a*.test"]}}`, "/network/deniedDomains/0", "INVALID_VALUE", 1},
		{"srt", `{"network": {"allowedDomains": ["a.test:1-9"]}}`, "/network/allowedDomains/0", "INVALID_VALUE", 1},
	} {
		result := translate(c.format, c.source, Options{Dir: "/srv"})
		if e := result.Errors; result.Valid || result.Policy != "" || len(e) != 1 || e[0].Path != c.path ||
			e[0].Code != c.code || e[0].Line != c.line {
			t.Errorf("%s\nwant %s at %s, got %+v", c.source, c.code, c.path, result)
		}
	}
}
