package importer

import (
	"slices"
	"testing"
)

// FuzzImport gives each input to every format. The answer is a policy that is
// admitted, or errors and no policy.
func FuzzImport(f *testing.F) {
	for _, seed := range []string{
		`{"additions": [` + addition("*.a.test", `{"from": 80, "to": 81}`) + "]}",
		shell("{host: a.test, port: 443, protocol: rest, enforcement: enforce, deny_rules: [{method: PUT}]}, "+
			"{ports: [22], allowed_ips: [10.0.0.0/8]}", "/bin/x"),
		"filesystem_policy: {include_workdir: true, read_only: [/usr, /srv/a], read_write: [/sandbox]}",
		"---\nsandbox: {fs_read: ['${workspace}/x'], exec_cwd: [/srv], env: [CI], network: [a.test]}\n---\nA prompt.",
		`{"timeoutMs": 5000, "network": {"allowOut": ["192.0.2.0/25", "*.a.test"], "denyOut": ["192.0.2.0/24", "::/0"]}}`,
		`{"network": {"allowedDomains": ["*.a.test:443"], "deniedDomains": ["x.a.test"], "deniedResolvedAddresses": ["10.0.0.0/8"]}}`,
		`{"filesystem": {"allowWrite": [".", "~/p"], "allowRead": ["~/p"], "denyRead": ["~"], "denyWrite": ["*.key"]}}`,
	} {
		f.Add(seed)
	}
	for _, c := range slices.Concat(ruleTranslations(), shapeTranslations()) {
		f.Add(c.source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		for _, format := range Formats() {
			result := translate(format.Name, source, Options{Workdir: "/srv/work", Home: "/home/u"})
			if result.Valid {
				admitted(t, result)
			} else if len(result.Errors) == 0 || result.Policy != "" {
				t.Errorf("%s refused it, with %+v", format.Name, result)
			}
		}
	})
}
