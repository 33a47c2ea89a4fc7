package policy

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestACeilingCoversOnlyRulesThatFitInside(t *testing.T) {
	const push = "git: {repo: a/b, push: refs/heads/x/*}"
	for _, c := range []struct{ ceiling, fits, outside string }{
		{"ports: 443", "http: /** | " + push, ""},
		{"http: GET /a/**", "http: GET /a/*/b | http: HEAD /a | http: GET /a/x%2F*",
			"id: whole | http: /a | http: 'GET,PUT /a' | http: GET /* | http: WEBSOCKET /a | git: a/b"},
		{"http: /a/*", "http: PUT /a/b*", "http: WEBSOCKET /a/b | http: TRACE /a/b | http: /a/** | http: /a/ | http: /a/b%2Fc"},
		{"http: [GET /**, PUT /a]", "http: 'GET,PUT /a'", "http: 'GET,PUT /b' | http: [GET /a, POST /a]"},
		{"http: /a/**", "git: a/** | " + push, "git: a | git: '*/b'"},
		{"http: [GET /**, POST /**/git-upload-pack]", "git: '**'", push},
		{"git: [{repo: a/*, push: refs/heads/**}, '**']", "git: c/** | " + push,
			"http: GET /a/b/info/refs | git: {repo: c, push: refs/heads/x} | git: {repo: a/b, push: refs/**} | " +
				"git: {repo: a/b, push: refs/heads/x, delete: true}"},
		{"binary: /opt/**", "binary: /opt/a | binary: /opt/*/bin/*", "id: any | binary: /usr/a | binary: /*/a"},
		{"binary: /opt/a", "binary: /opt/a, http: /a", "binary: /opt/*"},
	} {
		entry := func(fields string) *Source { return file(grant("{host: https://a.test, " + fields + "}")) }
		for want, list := range map[string]string{"": c.fits, "OUTSIDE_CEILING /network/grants/0": c.outside} {
			for fields := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == '|' }) {
				_, report := Admit(Input{File: entry(fields), Ceilings: []Source{*entry(c.ceiling)}})
				if got := summary(report.Errors); got != want {
					t.Errorf("%s under %s: got %v, want %q", fields, c.ceiling, report.Errors, want)
				}
			}
		}
	}
}

func TestACeilingsDenyRulesAreAllAdded(t *testing.T) {
	n := admit(t, Input{
		File:     file("network: {grants: a.test, deny: {host: a.test, http: [/a, /b]}}"),
		Ceilings: []Source{*file("network: {grants: a.test, deny: {host: a.test, http: [/c, /d]}}")},
	}).Network
	if ask(n, "GET /a").Allowed || ask(n, "GET /c").Allowed || !ask(n, "GET /e").Allowed {
		t.Errorf("the deny entries are %#v", n.Deny())
	}
}

func drawPath(t *rapid.T, segments string) string {
	segment := rapid.SampledFrom(strings.Fields(segments))
	return strings.Join(rapid.SliceOfN(segment, 1, 3).Draw(t, "segments"), "/")
}

func drawRuleEntry(t *rapid.T, deny bool) string {
	fields := fmt.Sprintf("host: %q, ports: %q", pick(t, "a.d.test a.d.test *.d.test 10.0.0.0/8"), pick(t, "443 443,80"))
	kind := pick(t, "http http git both whole")
	if deny || kind == "http" || kind == "both" {
		methods := strings.TrimPrefix(pick(t, "- GET HEAD POST GET,POST WEBSOCKET"), "-")
		fields += fmt.Sprintf(`, http: "%s /%s%s"`, methods, drawPath(t, "a a* * ** ** a%2F* a;*"), strings.Trim(pick(t, "- - /"), "-"))
	}
	if !deny && (kind == "git" || kind == "both") {
		push := pick(t, "- ,push:refs/a ,push:refs/* ,push:refs/**,delete:true")
		fields += fmt.Sprintf(", git: {repo: %q%s}", drawPath(t, "a * **"), strings.NewReplacer("-", "", ":", ": ").Replace(push))
	}
	if !deny && pick(t, "no no yes") == "yes" {
		fields += ", binary: /bin/x"
	}
	return "{" + fields + "}"
}

func eachHTTPRequest(try func(*HTTPRequest)) {
	for path := range strings.FieldsSeq("/ /a /b /ab /a/ /a/a /a/b /b/a /a/a/a /a%2Fa /a%2Fa/a /a;a /a/;a /a%252Fa /a.git /a/a.git") {
		for method := range strings.FieldsSeq("GET HEAD POST WEBSOCKET TRACE") {
			try(&HTTPRequest{Method: method, Path: path})
		}
		for _, service := range []string{gitFetch, gitPush} {
			try(&HTTPRequest{Method: methodGet, Path: path + "/info/refs", Query: "service=" + service})
			try(&HTTPRequest{Method: methodPost, Path: path + "/" + service})
		}
		for _, ref := range []RefChange{{"refs/a", false}, {"refs/a", true}, {"refs/b", false}, {"refs/a/b", false}} {
			try(&HTTPRequest{Method: methodPost, Path: path + "/" + gitPush, Refs: []RefChange{ref}})
		}
	}
}

func TestCeilingsOnlyNarrowRequests(t *testing.T) {
	entries := func(t *rapid.T, deny bool, least, most int) []string {
		entry := rapid.Custom(func(t *rapid.T) string { return drawRuleEntry(t, deny) })
		return rapid.SliceOfN(entry, least, most).Draw(t, "entries")
	}
	rapid.Check(t, func(t *rapid.T) {
		source := file(fmt.Sprintf("network: {grants: [%s], deny: [%s]}",
			strings.Join(entries(t, false, 1, 4), ","), strings.Join(entries(t, true, 0, 1), ",")))
		ceiling, ceilings := admit(t, Input{File: source}).Network, []Source{*source}
		itself := admit(t, Input{File: source, Ceilings: ceilings}).Network
		var fitting []Entry
		for _, e := range admit(t, Input{File: file(grant(strings.Join(entries(t, false, 30, 30), ",")))}).Network.Grants() {
			if itself.Fits(e) {
				fitting = append(fitting, e)
			}
		}
		n := admit(t, Input{Entries: fitting, Ceilings: ceilings}).Network
		r := request("tcp a.d.test " + pick(t, "203.0.113.7 10.0.0.1") + " " + pick(t, "443 80"))
		runs := rapid.Bool().Draw(t, "runs the binary")
		r.Runs = func(string) bool { return runs }
		opened, bound := n.Decide(r), ceiling.Decide(r)
		if opened.Allowed && (!bound.Allowed || bound.ByRequest && !opened.ByRequest) {
			t.Fatalf("the connection is %+v, but the ceiling says %+v", opened, bound)
		}
		eachHTTPRequest(func(q *HTTPRequest) {
			r.HTTP = q
			got, bound := n.Decide(r), ceiling.Decide(r)
			if got.Allowed && (!bound.Allowed || bound.ByRef && !got.ByRef) || itself.Decide(r) != bound {
				t.Fatalf("%+v: got %+v, but the ceiling says %+v", q, got, bound)
			}
			if got.Allowed && !opened.Allowed || !got.Allowed && opened.Allowed && !opened.ByRequest {
				t.Fatalf("%+v: got %+v, but the connection is %+v", q, got, opened)
			}
		})
	})
}

func BenchmarkRules(b *testing.B) {
	var rules []string
	for i := range maxRules {
		rules = append(rules, fmt.Sprintf(`"GET,POST https://a.test/repos/*/r%d/**"`, i))
	}
	source := file(grant(strings.Join(rules, ",")))
	in := Input{File: source, Ceilings: []Source{*source}}
	n := admit(b, in).Network
	for step, run := range map[string]func(){"Admit": func() { Admit(in) }, "Decide": func() { ask(n, "GET /repos/a/none/b") }} {
		b.Run(step, func(b *testing.B) {
			for b.Loop() {
				run()
			}
		})
	}
}
