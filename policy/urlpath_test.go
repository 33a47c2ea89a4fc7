package policy

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
)

// modelServers returns what some servers would take a raw path to name. It uses only the standard library.
func modelServers(raw string) (names []string) {
	params := regexp.MustCompile(`;[^/]*`)
	once, err := url.PathUnescape(raw)
	if err != nil {
		return nil
	}
	stripped, _ := url.PathUnescape(params.ReplaceAllString(raw, ""))
	names = []string{once, stripped, params.ReplaceAllString(once, ""), strings.ReplaceAll(once, `\`, "/")}
	if twice, err := url.PathUnescape(once); err == nil {
		names = append(names, twice, params.ReplaceAllString(twice, ""))
	}
	for i := range names {
		names[i] = path.Clean(names[i])
	}
	return names
}

// modelPattern is for a pattern without escapes, parameters or a final slash.
func modelPattern(pattern string) *regexp.Regexp {
	text := strings.NewReplacer(`/\*\*`, `(/[^/]*)*`, `\*`, `[^/]*`).Replace(regexp.QuoteMeta(pattern))
	return regexp.MustCompile("^" + text + "$")
}

// FuzzPathRule checks that no model server gets a path that a grant does not match, or that a deny
// rule does, and that an ordinary path gets just the answer of a regular expression.
func FuzzPathRule(f *testing.F) {
	for _, pattern := range []string{"/a/**", "/a/*", "/**/*.b", "/a/b"} {
		for raw := range strings.FieldsSeq(`/a /a/b /a/c.b /a/../b /a/%2e%2e/b /a%2Fb /a/b;c.b /a/..;/b /a/%252e. /a\b /a/b/ /a/;`) {
			f.Add(pattern, raw)
		}
	}
	ordinary := regexp.MustCompile(`^(/[a-z*][a-z.*]*){1,8}$`)
	f.Fuzz(func(t *testing.T, pattern, raw string) {
		rule := "https://a.test" + pattern
		granting, _ := Admit(Input{Flags: []Flag{{"allow", rule}}})
		denying, _ := Admit(Input{Flags: []Flag{{"allow", "a.test"}, {"deny", rule}}})
		if granting == nil || denying == nil {
			return
		}
		r := request("tcp a.test - 443")
		r.HTTP = &HTTPRequest{Method: methodGet, Path: raw}
		granted, denied := granting.Network.Decide(r).Allowed, !denying.Network.Decide(r).Allowed
		if !ordinary.MatchString(pattern) {
			return
		}
		model := modelPattern(pattern)
		for _, name := range modelServers(raw) {
			// The root is the one clean path that ends in a slash.
			if matches := model.MatchString(strings.TrimSuffix(name, "/")); granted && !matches || matches && !denied {
				t.Errorf("a server reads %q, but granted is %v and denied is %v", name, granted, denied)
			}
		}
		if ordinary.MatchString(raw) && len(raw) <= maxRequestPath {
			if want := model.MatchString(raw); granted != want || denied != want {
				t.Errorf("granted is %v and denied is %v, want %v", granted, denied, want)
			}
		}
	})
}
