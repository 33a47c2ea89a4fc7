package importer

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/text/glob"
	"github.com/postern/postern/policy"
)

func ruleTranslations() []translation {
	const at = "/network_policies/p/endpoints/0"
	enforced := func(fields string, more ...string) string {
		return shell(strings.Join(append([]string{"{host: a.test, port: 443, enforcement: enforce, " + fields + "}"}, more...), ", "), "/**")
	}
	return []translation{
		{"openshell", enforced("protocol: rest, access: read-write"), "a.test:443 [GET,HEAD,OPTIONS,PATCH,POST,PUT /**]", at},
		{"openshell", enforced("protocol: rest, rules: [{allow: {method: '*', path: '**'}}]"), "a.test:443", ""},
		{"openshell", enforced("protocol: rest, rules: [{allow: {method: get, path: '/**/info/refs*'}}, " +
			"{allow: {method: POST, path: /a, query: {b: c}}}]"), "a.test:443 [GET /*/**/info/refs*]", at + "/rules/1"},
		{"openshell", enforced("protocol: rest, rules: [{allow: {method: GET, path: '/v[12]'}}]"), "", at},
		{"openshell", enforced("protocol: rest, access: full, deny_rules: [{method: GET, path: '/r/*/keys', query: {a: b}}]"),
			"a.test:443; deny a.test:443 [GET /r/**/keys]", at + "/deny_rules/0"},
		{"openshell", enforced("protocol: rest, access: read-only, tls: skip"), "a.test:443 [GET,HEAD,OPTIONS /**]", at + "/tls"},
		{"openshell", enforced("protocol: websocket, access: read-write"), "a.test:443 [WEBSOCKET /**]", at},
		{"openshell", enforced("protocol: websocket, access: full"), "a.test:443 [WEBSOCKET /**]", at},
		{"openshell", enforced("protocol: websocket, access: read-only"), "", at},
		{"openshell", enforced("protocol: graphql, access: read-only", "{host: a.test, port: 443}"), "", at},
		{"openshell", enforced("protocol: graphql, access: read-only, path: /graphql", "{host: a.test, port: 443, access: full}"),
			"a.test:443; deny a.test:443 [/graphql]", at},
		{"openshell", enforced("protocol: rest, access: read-only", "{host: a.test, port: 443, access: full}"), "a.test:443", ""},
		{"openshell", shell("{host: '*-x.a.test', port: 443, enforcement: enforce, protocol: rest, access: full, "+
			"deny_rules: [{method: PUT}]}, {host: b-x.a.test, port: 443}, {host: b.test, port: 443}", "/**"), "b.test:443", at + "/host"},
		{"openshell", shell("{host: a.test, port: 22}", "/opt/**/bin/*"), "a.test:22 /opt/*/**/bin/*", ""},
		{"openshell", shell("{host: a.test, port: 22}", "/opt/*/py?"), "", "/network_policies/p/binaries/0/path"},
		{"openshell", "preset: {name: p}\n" + shell("{host: a.test, port: 22}", "/sandbox/bin/x"), "a.test:22 @/bin/x; write @; workdir @", ""},
	}
}

func TestOpenShellRules(t *testing.T) { expectTranslations(t, realTempDir(t), ruleTranslations()) }

func TestEachDecryptedHostIsNamed(t *testing.T) {
	const rest = "port: 443, protocol: rest, enforcement: enforce, access: "
	result := translate("openshell", shell("{host: a.test, "+rest+"read-only}, {host: b.test, "+rest+"full}, "+
		"{host: c.test, "+rest+"full, deny_rules: [{method: PUT, path: /x}]}", "/**"), Options{})
	for host, want := range map[string]bool{"a.test": true, "b.test": false, "c.test": true} {
		if strings.Contains(result.Policy, host+" will be decrypted") != want {
			t.Errorf("%s: want %v in\n%s", host, want, result.Policy)
		}
	}
}

type modelRule struct {
	Method string            `json:"method"`
	Path   string            `json:"path"`
	Query  map[string]string `json:"query,omitempty"`
}

type modelEndpoint struct {
	Host        string                 `json:"host"`
	Port        int                    `json:"port"`
	Path        string                 `json:"path,omitempty"`
	Protocol    string                 `json:"protocol,omitempty"`
	Enforcement string                 `json:"enforcement,omitempty"`
	Rules       []map[string]modelRule `json:"rules,omitempty"`
	DenyRules   []modelRule            `json:"deny_rules,omitempty"`
}

type modelEntry struct {
	Endpoints []modelEndpoint `json:"endpoints"`
	Binaries  []string        `json:"binaries"`
}

// modelGlobs caches OpenShell's patterns as regular expressions.
type modelGlobs map[string]*regexp.Regexp

// match takes star as the meaning of a single *.
func (m modelGlobs) match(pattern, star, text string) bool {
	if m[star+pattern] == nil {
		replacer := strings.NewReplacer(`\*\*`, ".*", `\*`, star, `\?`, ".")
		m[star+pattern] = regexp.MustCompile("^" + replacer.Replace(regexp.QuoteMeta(pattern)) + "$")
	}
	return m[star+pattern].MatchString(text)
}

// allows is OpenShell's decision on a request with no query, in its strictest reading.
func (m modelGlobs) allows(entries map[string]modelEntry, binary, host, method, path string) bool {
	method = strings.Replace(method, "WEBSOCKET", "GET", 1)
	picks := func(rule modelRule, star string) bool {
		return (rule.Method == "*" || rule.Method == method || rule.Method == http.MethodGet && method == http.MethodHead) &&
			m.match(rule.Path, star, path) && rule.Query == nil
	}
	var connects, enforced, allowed, denied bool
	for _, entry := range entries {
		if !slices.ContainsFunc(entry.Binaries, func(b string) bool { return m.match(b, "[^/]*", binary) }) {
			continue
		}
		for _, e := range entry.Endpoints {
			if !m.match(e.Host, "[^.]+", host) {
				continue
			}
			connects, enforced = true, enforced || e.Enforcement == "enforce"
			if e.Path == "" || m.match(e.Path, "[^/]*", path) {
				allowed = allowed || slices.ContainsFunc(e.Rules, func(r map[string]modelRule) bool { return picks(r["allow"], "[^/]*") })
				denied = denied || slices.ContainsFunc(e.DenyRules, func(r modelRule) bool { return picks(r, ".*") })
			}
		}
	}
	return connects && (!enforced || allowed && !denied)
}

func modelEntries() *rapid.Generator[map[string]modelEntry] {
	pick := func(t *rapid.T, words string) string {
		return strings.Trim(rapid.SampledFrom(strings.Fields(words)).Draw(t, "word"), "-")
	}
	rule := rapid.Custom(func(t *rapid.T) modelRule {
		r := modelRule{Method: pick(t, "GET * POST HEAD"), Path: pick(t, "/** ** /a /a/ /a/* /a/** /**/b /*/b /a*b /a** /? /**/")}
		if rapid.IntRange(0, 5).Draw(t, "query") == 5 {
			r.Query = map[string]string{"q": "1"}
		}
		return r
	})
	endpoint := rapid.Custom(func(t *rapid.T) modelEndpoint {
		e := modelEndpoint{Host: pick(t, "x.a.test *.a.test y.a.test"), Port: 443, Protocol: pick(t, "rest rest -")}
		if e.Protocol != "" {
			e.Enforcement, e.Path = pick(t, "enforce enforce audit"), pick(t, "- - - /a/** /*/b")
			for _, r := range rapid.SliceOfN(rule, 1, 3).Draw(t, "rules") {
				e.Rules = append(e.Rules, map[string]modelRule{"allow": r})
			}
			e.DenyRules = rapid.SliceOfN(rule, 0, 1).Draw(t, "deny")
		}
		return e
	})
	return rapid.MapOfN(rapid.SampledFrom([]string{"p", "q", "r"}), rapid.Custom(func(t *rapid.T) modelEntry {
		binaries := rapid.SliceOfN(rapid.SampledFrom([]string{"/o/x", "/o/*", "/o/**/x", "/**"}), 0, 2)
		return modelEntry{rapid.SliceOfN(endpoint, 1, 3).Draw(t, "endpoints"), binaries.Draw(t, "binaries")}
	}), 1, 3)
}

func TestOpenShellNeverWidens(t *testing.T) {
	model, allowed := modelGlobs{}, 0
	for seed := range 1000 {
		entries := modelEntries().Example(seed)
		source, err := json.Marshal(map[string]any{"network_policies": entries})
		if err != nil {
			t.Fatal(err)
		}
		network := admitted(t, translate("openshell", string(source), Options{})).Network
		for _, binary := range []string{"/o/x", "/o/p/x"} {
			r := policy.Request{Name: "x.a.test", Addr: netip.MustParseAddr("192.0.2.1"), Protocol: policy.TCP, Port: 443,
				Runs: func(pattern string) bool { return glob.Match(pattern, binary) }}
			for _, method := range []string{"GET", "HEAD", "POST", "WEBSOCKET"} {
				for path := range strings.FieldsSeq("/ /a /a/ /b /ab /a/b /a/b/ /a/c/b /c/b /c/") {
					r.HTTP = &policy.HTTPRequest{Method: method, Path: path}
					if !network.Decide(r).Allowed {
						continue
					}
					allowed++
					if !model.allows(entries, binary, r.Name, method, path) {
						t.Fatalf("%s does not allow %s %s to %s", source, method, path, binary)
					}
				}
			}
		}
	}
	if allowed < 5000 {
		t.Errorf("only %d requests were allowed, which proves little", allowed)
	}
}
