package policy

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// ruleForms are the short forms with a rule, laid out as in shortForms.
func ruleForms() map[string]string {
	return map[string]string{
		"GET https://a.test/repos/**":                "GET https://a.test/repos/**",
		"put, get,GET\tHTTP://A.test/x/":             "GET,PUT http://a.test/x/",
		"GET http://a.test:8080":                     "GET https://a.test:8080/",
		"https://a.test/%61%2f%2a/é%40":              "https://a.test/a%2F%2A/%C3%A9@",
		"https://10.0.0.0/8:443":                     "10.0.0.0/8:443",
		"GET https://10.0.0.1/8":                     "GET https://10.0.0.1/8",
		"https://10.0.0.1/8a":                        "https://10.0.0.1/8a",
		"GET https://[2001:db8::1]:81/a":             "GET https://[2001:db8::1]:81/a",
		"GET https://[2001:db8::/48]/a":              "[2001:db8::/48]:443",
		"GET http://localhost:81/a":                  "GET https://localhost:81/a",
		"GET a.test/x":                               "!needs a URL",
		"a.test:1 b.test:2":                          "!has a space",
		"a.test/x":                                   "!needs a URL",
		"GET ssh://a.test":                           "!needs a URL",
		"GET POST https://a.test/":                   "!not a method",
		"GET, https://a.test/":                       "!not a method",
		"* https://a.test/":                          "!not a method",
		"GET https://a.test/x?t=hunter2":             "!cannot have a query",
		"https://a.test?t=hunter2":                   "!cannot have a query",
		"https://a.test/#hunter2":                    "!or a fragment",
		"GET https://me:hunter2@a.test/x":            "!cannot name a user",
		"https://a.test/a/../b":                      "!.. segment",
		"https://a.test//":                           "!empty segment",
		"https://a.test/a b":                         "!%20",
		"https://a.test/100%":                        "!hexadecimal",
		"https://a.test/a**":                         "!not a whole segment",
		"https://a.test/" + strings.Repeat("é", 400): "!longer than 1024",
	}
}

func TestNoProblemRepeatsAPasswordOrAQuery(t *testing.T) {
	inputs := []Input{
		{File: file(grant("{host: a.test, http: ['GET /a?hunter2', 'GET a?t=hunter2/', {path: '/#hunter2'}]}"))},
		{File: file(grant("{host: a.test, git: ['https://me:hunter2@a.test/r', 'r?hunter2']}"))},
		{File: file("secrets: ['T=hunter2@a.test', 'T@me:hunter2@a.test', {name: T, hosts: a.test, headers: 'A: hunter2'}]")},
	}
	for text := range ruleForms() {
		if strings.Contains(text, "hunter2") {
			inputs = append(inputs, Input{Flags: []Flag{{"allow", text}}})
		}
	}
	for _, in := range inputs {
		_, report := Admit(in)
		if text := fmt.Sprintf("%#v", report); report.Valid || strings.Contains(text, "hunter2") {
			t.Error(text)
		}
	}
}

func TestMistakesInRules(t *testing.T) {
	for fields, want := range map[string]string{
		"http: []":                          "MIN_ITEMS /http",
		"http: ":                            "MIN_ITEMS /http",
		"git: ['']":                         "MIN_ITEMS /git",
		"http: [GET,POST /a]":               "INVALID_VALUE /http/0",
		"http: readonly":                    "INVALID_VALUE /http",
		"http: GET a/b":                     "INVALID_VALUE /http",
		"http: {methods: GET}":              "REQUIRED /http/path",
		"http: {methods: [], path: /a}":     "MIN_ITEMS /http/methods",
		"http: {method: GET, path: a}":      "UNKNOWN_FIELD /http/method; INVALID_VALUE /http/path",
		"http: /a, protocol: udp, ports: 1": "INVALID_VALUE /http",
		"git: {push: refs/a}":               "REQUIRED /git/repo",
		"git: [a/../b, /, a%2Fb, .git]":     "INVALID_VALUE /git/0; INVALID_VALUE /git/1; INVALID_VALUE /git/2; INVALID_VALUE /git/3",
		"git: {repo: a, push: [main]}":      "INVALID_VALUE /git/push/0",
		"git: {repo: a, push: refs/a**}":    "INVALID_VALUE /git/push",
		"git: {repo: a, push: []}":          "MIN_ITEMS /git/push",
		"git: {repo: a, delete: true}":      "REQUIRED /git/push",
		"binary: /**":                       "INVALID_VALUE /binary",
		"binary: /opt/a**":                  "INVALID_VALUE /binary",
		"http: [" + strings.Repeat("/a,", maxRules+1) + "]":       "TOO_LARGE /http",
		"git: a, http: [" + strings.Repeat("/a,", maxRules) + "]": "TOO_LARGE ",
	} {
		_, report := Admit(Input{File: file(grant("{host: a.test, " + fields + "}"))})
		if got := strings.ReplaceAll(summary(report.Errors), "/network/grants/0", ""); got != want {
			t.Errorf("%.100s: got %s, want %s", fields, got, want)
		}
	}
	for text, want := range map[string]string{
		"network: {deny: {host: a.test, git: a}}":               "UNKNOWN_FIELD /network/deny/git",
		"network: {deny: {preset: npm, http: read-only}}":       "INVALID_VALUE /network/deny/http",
		"network: {grants: {host: https://a.test/a, http: /b}}": "INVALID_VALUE /network/grants/http",
	} {
		if _, report := Admit(Input{File: file(text)}); summary(report.Errors) != want {
			t.Errorf("%s: got %s", text, summary(report.Errors))
		}
	}
	if _, report := (Entry{Name: "a.test", HTTP: []HTTPRule{}}).Normalize(); report.Valid {
		t.Error("an empty list of rules grants the whole host")
	}
}

func TestSpellingOfRulesDoesNotChangeTheDigest(t *testing.T) {
	for _, pair := range [][2]string{
		{`"GET,PUT https://a.test/a"`, `{host: a.test, ports: 443, http: {methods: [put, GET], path: /%61}}`},
		{`"GET https://a.test/a"`, `{host: "GET https://a.test/a"}`},
		{`{host: a.test, git: a/b}`, `{host: a.test, git: [{repo: /a/b.git/, delete: false}]}`},
		{`{preset: go, http: read-only}`,
			`{host: proxy.golang.org, http: read-only}, {host: sum.golang.org, http: "GET,HEAD,OPTIONS /**"}`},
	} {
		a, b := admit(t, Input{File: file(grant(pair[0]))}), admit(t, Input{File: file(grant(pair[1]))})
		if a.Digest() != b.Digest() {
			t.Errorf("%s\n%s", marshal(t, a), marshal(t, b))
		}
	}
}

func TestRulesThatAShortFormWouldWidenReadBack(t *testing.T) {
	networkOf(t, `grants: [{host: https://a.test, http: /}, {host: https://10.0.0.0, http: /8}, `+
		`{host: "10.0.0.0/8:443", http: /a}], deny: [{host: https://a.test, http: PUT /}, {host: a.test, http: /a}]`)
}

func TestARuleThatRestrictsNothingGetsAWarning(t *testing.T) {
	const rule, git = `"GET https://a.b.test/a", `, `{host: a.b.test, git: {repo: r, push: refs/a}}, `
	for others, warns := range map[string]bool{
		rule + `a.b.test`:                          true,
		rule + `"*.b.test:443"`:                    true,
		rule + `{host: a.b.test, http: read-only}`: true,
		rule + `], access: unrestricted, deny: [`:  true,
		git + `"a.b.test:443"`:                     true,
		git + `"POST https://a.b.test/**"`:         true,
		git + `{host: a.b.test, http: read-only}`:  false,
		git + `{host: a.b.test, git: "*"}`:         false,
		rule + rule:                                false,
		rule + `"a.b.test:22,80"`:                  false,
		rule + `{host: a.b.test, binary: /x}`:      false,
		rule + `"POST https://a.b.test/**"`:        false,
	} {
		want := map[bool]string{true: "NOT_ENFORCED /network/grants/0"}[warns]
		if _, report := Admit(Input{File: file(grant(others))}); !report.Valid || summary(report.Warnings) != want {
			t.Errorf("%s: got %#v", others, report)
		}
	}
}

func TestARuleThatMatchesNothingGetsAWarning(t *testing.T) {
	for network, want := range map[string]string{
		`deny: ["DELTE https://a.test/**"]`:                    "DELTE is not a known method",
		`deny: [{preset: github, http: "DELTE /**"}]`:          "DELTE is not a known method",
		`deny: ["DELETE https://a.test/repos/{owner}/**"]`:     `"{owner}" in a path`,
		`grants: ["GET https://a.test/users/:user_id"]`:        `":user_id" in a path`,
		`grants: ["CONNECT https://a.test/**"]`:                "no rule allows CONNECT",
		`grants: [{host: "ssh://a.test", git: a/b}]`:           "cannot read SSH",
		`deny: ["CONNECT,PROPFIND https://a.test/**"]`:         "",
		`grants: ["POST https://a.test/{1f-2e}/models/a:run"]`: "",
	} {
		_, report := Admit(Input{File: file("network: {" + network + "}")})
		got := report.Warnings
		if !report.Valid || len(got) != min(1, len(want)) || want != "" && !strings.Contains(got[0].Message, want) {
			t.Errorf("%s: got %#v", network, report)
		}
	}
}

func TestWordsFromOtherToolsAreRefusedWithAHint(t *testing.T) {
	for entry, want := range map[string]string{
		"ANY https://a.test/a": "leave them out for all", "all https://a.test/a": "leave them out for all", "wss://a.test/a": "WEBSOCKET",
	} {
		_, report := Admit(Input{File: file(`network: {deny: ["` + entry + `"]}`)})
		if len(report.Errors) != 1 || !strings.Contains(report.Errors[0].Hint, want) {
			t.Errorf("%s: got %#v", entry, report)
		}
	}
}

func TestAnEcosystemsNameAsAHostGetsAWarning(t *testing.T) {
	if _, report := Admit(Input{File: file(grant("python, python:8000"))}); summary(report.Warnings) != "NOT_ENFORCED /network/grants/0" {
		t.Errorf("got %v", report.Warnings)
	}
}

func TestAPackageAndItsAdditionsCanHaveRules(t *testing.T) {
	for _, entry := range []string{`"GET https://a.test/a"`, "{host: a.test, http: /a}", "{preset: npm, http: read-only}"} {
		for _, in := range []Input{
			{Package: file("policy: {" + grant(entry) + "}")},
			{Package: file("name: a"), File: file(grant(entry))},
		} {
			if p, report := Admit(in); !report.Valid || !p.Network.HasRules() {
				t.Errorf("%s: got %v", entry, report.Errors)
			}
		}
	}
}

func TestSecretsWithHosts(t *testing.T) {
	p := admit(t, Input{
		File: file("secrets: [A, B, {name: C, optional: true, hosts: [C.test., '::1'], headers: [x-TOKEN]}, " +
			"{name: D, hosts: d.test, headers: private-token}]"),
		Flags: flags("secret=B@**.b.test,*.a.test,2001:DB8::1 secret=D@d.test secret=B"),
	})
	want := []Credential{
		{"C", []string{"c.test", "localhost"}, []string{"X-Token"}},
		{"D", []string{"d.test"}, []string{"Authorization", "Private-Token", "X-Api-Key"}},
		{"B", []string{"**.b.test", "*.a.test", "2001:db8::1"}, nil},
	}
	for _, c := range want {
		if got := p.Credentials[p.credential(c.Name)]; !reflect.DeepEqual(got, c) || len(p.Credentials) != len(want) {
			t.Errorf("got %v, want %v", p.Credentials, c)
		}
	}
	readsBack(t, p)
	for host, covered := range map[string]bool{
		"x.a.test": true, "y.x.b.test": true, "2001:db8::1": true,
		"a.test": false, "y.x.a.test": false, "xb.test": false, "b.test": false, "": false, "2001:db8::2": false,
	} {
		if want[2].Covers(host) != covered {
			t.Errorf("%q: want %v", host, covered)
		}
	}
	if !want[0].Covers("127.0.0.1") || p.Network.HasRules() {
		t.Error("127.0.0.1 is localhost, and a credential is no rule")
	}
}

func TestMistakesInSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"secrets: T@":                                      "MIN_ITEMS /secrets",
		"secrets: {name: T, hosts: }":                      "MIN_ITEMS /secrets/hosts",
		"secrets: T@a.test,":                               "INVALID_VALUE /secrets",
		"secrets: T@a.test:443":                            "INVALID_VALUE /secrets",
		"secrets: T@https://a.test":                        "INVALID_VALUE /secrets",
		"secrets: T@10.0.0.0/8":                            "INVALID_VALUE /secrets",
		"secrets: T@*.com":                                 "INVALID_VALUE /secrets",
		"secrets: {name: T, headers: A}":                   "REQUIRED /secrets/hosts",
		"secrets: T@a.test\nenv: T":                        "INVALID_VALUE /env",
		"secrets: {name: T, hosts: a.test, headers: host}": "INVALID_VALUE /secrets/headers",
		"secrets: T@a" + strings.Repeat(",a", maxHosts):    "TOO_LARGE /secrets",
	} {
		if _, report := Admit(Input{File: file(text)}); summary(report.Errors) != want {
			t.Errorf("%.100s: got %s, want %s", text, summary(report.Errors), want)
		}
	}
	for text, want := range map[string]string{
		"secret=T@a.test":                        "NOT_ENFORCED --secret",
		"secret=T@a.test allow=udp://a.test:1":   "NOT_ENFORCED --secret",
		"secret=T@*.github.io allow=a.github.io": "PUBLIC_SUFFIX --secret",
		"secret=T@a.b.test allow=**.b.test":      "",
		"secret=T@a.test unrestricted":           "",
	} {
		if _, report := Admit(Input{Flags: flags(text)}); !report.Valid || summary(report.Warnings) != want {
			t.Errorf("%s: got %#v", text, report)
		}
	}
}

func TestLearnRequestsNeedsLearn(t *testing.T) {
	n := admit(t, Input{Flags: flags("learn-requests=A.test learn learn-requests=*.b.test")}).Network
	if !n.HasRules() || !n.LearnsRequests("a.test") || !n.LearnsRequests("x.b.test") || n.LearnsRequests("b.test") {
		t.Errorf("it learns %v", n.learnRequests)
	}
	if _, report := Admit(Input{Flags: flags("learn-requests=a.test")}); summary(report.Errors) != "INVALID_VALUE --learn-requests" {
		t.Errorf("got %v", report.Errors)
	}
}
