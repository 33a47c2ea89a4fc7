package policy

import (
	"slices"
	"strings"
	"testing"
)

// ask decides on "METHOD PATH[?QUERY] [REF…]" for https://a.test. A ref that starts with a colon is
// deleted, and the ref "-" stands for a push without any. The empty text asks about the connection.
func ask(n *Network, text string, running ...string) Verdict {
	r := request("tcp a.test 203.0.113.7 443")
	r.Runs = func(binary string) bool { return slices.Contains(running, binary) }
	if text == "" {
		return n.Decide(r)
	}
	words := strings.Split(text, " ")
	r.HTTP = &HTTPRequest{Method: words[0]}
	r.HTTP.Path, r.HTTP.Query, _ = strings.Cut(words[1], "?")
	for _, ref := range words[2:] {
		name, deletes := strings.CutPrefix(ref, ":")
		r.HTTP.Refs = append(r.HTTP.Refs, RefChange{name, deletes})
		if ref == "-" {
			r.HTTP.Refs = []RefChange{}
		}
	}
	return n.Decide(r)
}

func networkOf(t *testing.T, section string) *Network {
	t.Helper()
	p := admit(t, Input{File: file("network: {" + section + "}")})
	readsBack(t, p)
	return p.Network
}

// expect checks lists of requests, divided by "|", for the reason that each list is under. "" is allowed.
func expect(t *testing.T, section string, want map[Reason]string) {
	t.Helper()
	n := networkOf(t, section)
	for reason, requests := range want {
		for text := range strings.SplitSeq(requests, "|") {
			if v := ask(n, strings.TrimSpace(text)); v.Reason != reason || v.Allowed != (reason == "") {
				t.Errorf("%s\n%.100q: got %+v, want %q", section, strings.TrimSpace(text), v, reason)
			}
		}
	}
}

func TestRulesPickByMethodAndPath(t *testing.T) {
	expect(t, `grants: ["GET https://a.test/repos/**", {host: a.test, http: ["PUT,PATCH /labels/*", /any/*.tgz, WEBSOCKET /ws]}]`,
		map[Reason]string{
			"": `GET /repos | GET /repos/ | GET /repos/a/b?x=/../ | HEAD /repos/a | PATCH /labels/bug | PUT /labels/* |
				PURGE /any/a.tgz | WEBSOCKET /ws`,
			RequestNotGranted: `POST /repos/a | get /repos/a | GET /Repos/a | GET /repository | GET / | PUT /labels/a/b |
				PUT /labels | PUT /labels/ | PUT /labels/a/ | WEBSOCKET /repos/a | GET /ws | WEBSOCKET /any/a.tgz |
				TRACE /any/a.tgz | trace /any/a.tgz | CONNECT /any/a.tgz`,
		})
	expect(t, `grants: {host: a.test, http: read-only}`,
		map[Reason]string{"": "GET / | HEAD /a | OPTIONS /a/b", RequestNotGranted: "POST / | WEBSOCKET / | OPTIONS *"})
	expect(t, `grants: ["GET https://a.test"]`, map[Reason]string{"": "GET /", RequestNotGranted: "GET /a"})
}

func TestNoSpellingOfAPathWidensAGrant(t *testing.T) {
	expect(t, `grants: {host: a.test, http: [GET /pub/**, GET /one/*, GET /img/*.png, GET /é%2A, GET /x/*0]}`, map[Reason]string{
		"": `GET /%70ub/a | GET /pub/a%2Eb | GET /pub/a;v=1 | GET /pub/100%25 | GET /pub/a%2520b | GET /pub/a...b |
			GET /pub/.well-known | GET /one/a%20b | GET /%c3%a9* | GET /é%2a`,
		RequestNotGranted: `GET /pub/../x | GET /pub/./a | GET /pub/.. | GET /pub/%2e%2E/x | GET /pub/.%2e/x | GET /pub/..%20/x |
			GET /pub/..;/x | GET /pub/..%3B/x | GET /pub/..%2Fx | GET /pub/%252e%252e/x | GET /pub/%25%32%65./x |
			GET /pub/%25252e%25252e/x | GET /pub//a | GET //pub/a | GET /pub/..\x | GET /pub/%5c | GET /pub/%255c |
			GET /pub/%00 | GET /pub/%0a | GET /pub/%01 | GET /pub/%2500 | GET /pub/% | GET /pub/%2 | GET /pub/%u002e |
			GET /pub/%+1 | GET /pub/%c0%ae%c0%ae/x | GET /pub/a#b | GET pub/a | GET /img/secret;.png | GET /pub;x/a |
			GET /one/a%252Fb | GET /éa | GET /x/a%20 | GET /pub/` + "\x01 | GET /pub/" + strings.Repeat("a", maxRequestPath),
	})
}

func TestAnEncodedSlashNeedsBothReadingsGranted(t *testing.T) {
	expect(t, `grants: {host: a.test, http: [GET /npm/**, GET /one/*, GET /two/*/*, GET /@acme%2f*, GET /both/*, GET /both/a/b]}`,
		map[Reason]string{
			"":                "GET /npm/@a%2fb | GET /npm/%2F/q | GET /@acme%2Fpkg | GET /%40acme%2fpkg | GET /both/a%2Fb",
			RequestNotGranted: "GET /one/a%2Fb | GET /two/a%2Fb | GET /npm%2Fa | GET /@acme/pkg | GET /@acme%2Fa%2Fb",
		})
}

func TestNoSpellingOfARequestAvoidsADenyRule(t *testing.T) {
	expect(t, `grants: a.test, deny: {host: a.test, http: [GET /admin/keys, "DELETE /**", POST /a/b.git/git-receive-pack, /p/x%2Fy]}`,
		map[Reason]string{
			"": "GET /admin | GET /admin/keys/a | POST /admin/keys | PUT /a%2Fb | WEBSOCKET /ws | POST /a/c/git-receive-pack",
			DenyRule: `GET /admin/keys | HEAD /admin/keys | WEBSOCKET /admin/keys | get /admin/keys | GET /ADMIN/Keys |
				GET /admin/keys/ | GET /admin/%6beys?a | GET /admin%2Fkeys | GET /admin%252Fkeys | GET /admin/%256beys |
				GET /admin;a/keys;b | GET /admin/;a/keys | GET /admin/%2Fkeys | GET //admin/keys | GET /a/../admin/keys |
				GET /admin\keys | GET /admin/keys%00 | GET /admin/keyſ | DELETE / | DELETE /a | CONNECT / |
				POST /a/b/git-receive-pack | PUT /p/x/y | PUT /p/x%2fy`,
		})
	expect(t, `grants: a.test, deny: ["DELETE https://a.test"]`, map[Reason]string{"": "GET /a/../b//%zz", DenyRule: "DELETE /a"})
	expect(t, `grants: [a.test, "GET https://a.test/a"]`, map[Reason]string{"": `TRACE /../\ | WEBSOCKET / | OPTIONS *`})
}

const gitGrants = `grants: {host: a.test, git: [{repo: acme/app, push: "refs/heads/agent/**"}, ` +
	`{repo: /acme/app.git, push: "refs/tags/v*", delete: true}, "acme/*", "deep/**"]}`

func TestGitRulesGoByRepositoryAndService(t *testing.T) {
	expect(t, gitGrants, map[Reason]string{
		"": `GET /acme/lib/info/refs?service=git-upload-pack | GET /acme/lib.git/info/refs?service=git-upload-pack |
			POST /acme/lib.git/git-upload-pack | POST /deep/a/b/git-upload-pack |
			GET /acme/app.git/info/refs?service=git-receive-pack | POST /acme/app/git-receive-pack`,
		RequestNotGranted: `GET /acme/lib/info/refs?service=git-receive-pack | POST /acme/lib/git-receive-pack |
			POST /other/app/git-upload-pack | POST /acme/a/b/git-upload-pack | POST /acme/.git/git-upload-pack |
			POST /deep.git/git-upload-pack | POST /acme/app.git.git/git-receive-pack | POST /acme/..%2Fb/git-upload-pack |
			POST /acme/a%2Fb/git-upload-pack | POST /acme/a;b/git-upload-pack | GET /acme/lib/git-upload-pack |
			GET /acme/lib/info/refs | GET /acme/lib/HEAD | GET /acme/lib/objects/info/packs |
			GET /acme/lib/info/refs?service=git-upload-pack&service=git-receive-pack |
			POST /acme/lib/info/refs?service=git-upload-pack | POST /acme/lib/git-upload-pack?service=git-receive-pack |
			POST /acme/app.git/info/lfs/objects/batch | POST /acme/app/git-upload-archive`,
	})
}

func TestAPushNeedsEachOfItsRefsGranted(t *testing.T) {
	const push = "POST /acme/app.git/git-receive-pack"
	n := networkOf(t, gitGrants)
	if !ask(n, push).ByRef || ask(n, "POST /acme/app/git-upload-pack").ByRef {
		t.Error("only a push needs its refs read")
	}
	for refs, refused := range map[string]string{
		"-": "", "refs/heads/agent/a/b refs/tags/v1 :refs/tags/v2": "",
		"refs/heads/agent/a refs/heads/main refs/x": "refs/heads/main",
		":refs/heads/agent/a":                       "refs/heads/agent/a",
		"refs/heads/agents":                         "refs/heads/agents",
		"refs/heads/agent/../main":                  "refs/heads/agent/../main",
	} {
		v := ask(n, push+" "+refs)
		if v.Ref != refused || v.Allowed != (refused == "") || v.ByRef || !v.Allowed && v.Reason != RefNotGranted {
			t.Errorf("%s: got %+v", refs, v)
		}
	}
	n = networkOf(t, `grants: {host: a.test, http: POST /acme/**, git: {repo: acme/app, push: refs/heads/a}}`)
	if v := ask(n, push); !v.Allowed || v.ByRef {
		t.Errorf("an HTTP rule allows the whole push, but got %+v", v)
	}
}

func TestWhichConnectionsAreJudgedByRequest(t *testing.T) {
	for section, want := range map[string]bool{
		`grants: a.test`:                                               false,
		`grants: "GET https://a.test/a"`:                               true,
		`grants: {host: a.test, git: a/b}`:                             true,
		`grants: ["GET https://a.test/a", a.test]`:                     false,
		`grants: ["GET https://a.test/a", "a.test:80"]`:                true,
		`grants: ["GET https://203.0.113.7/a", "**.b.test"]`:           true,
		`grants: a.test, deny: "PUT https://a.test/a"`:                 true,
		`grants: a.test, deny: "PUT http://a.test/a"`:                  false,
		`grants: a.test, deny: "PUT https://203.0.113.7/a"`:            true,
		`grants: 203.0.113.7, deny: {host: a.test, http: /a}`:          true,
		`access: unrestricted, deny: {host: "**.test", http: /a}`:      true,
		`access: unrestricted, grants: "GET https://a.test/a"`:         false,
		`grants: ["GET https://a.test/a", {host: a.test, binary: /x}]`: true,
	} {
		n := networkOf(t, section)
		if v := ask(n, ""); !v.Allowed || v.ByRequest != want || n.HasRules() == (section == "grants: a.test") {
			t.Errorf("%s: got %+v, and HasRules is %v", section, v, n.HasRules())
		}
	}
}

func TestADenyRuleClosesNoPort(t *testing.T) {
	n := networkOf(t, `grants: [a.test, 203.0.113.7], deny: [{host: a.test, http: /a}, {host: 203.0.113.0/24, http: /a}]`)
	r := request("dns a.test 203.0.113.7 0")
	denied, granted := n.Spans(nil)
	if !n.Decide(r).Allowed || len(denied) > 0 || len(granted) == 0 || len(n.Learn(r.Name, r.Addr, false)) != 2 {
		t.Errorf("the look-up is %+v, denied is %v and learned is %v", n.Decide(r), denied, n.Learn(r.Name, r.Addr, false))
	}
}

func TestARuleCanBeForOneBinary(t *testing.T) {
	n := networkOf(t, `grants: ["GET https://a.test/a", {host: a.test, binary: /all}, {host: a.test, binary: /put, http: PUT /a}, `+
		`{host: a.test, binary: /git, git: {repo: r, push: refs/a}}]`)
	for _, c := range []struct {
		request, running string
		want             Reason
	}{
		{"GET /a", "", ""}, {"PUT /a", "/put", ""}, {"POST /b", "/all", ""},
		{"PUT /a", "/git", BinaryNotGranted}, {"PUT /b", "/put", RequestNotGranted},
		{"POST /r/git-receive-pack refs/a", "/git", ""}, {"POST /r/git-receive-pack refs/a", "/put", BinaryNotGranted},
		{"POST /r/git-receive-pack refs/b", "/git", RefNotGranted},
	} {
		if v := ask(n, c.request, c.running); v.Reason != c.want || v.Allowed != (c.want == "") {
			t.Errorf("%+v: got %+v", c, v)
		}
	}
	n = networkOf(t, `grants: {host: a.test, binary: /put, http: PUT /a}`)
	if ask(n, "").Reason != BinaryNotGranted || !ask(n, "", "/put").ByRequest {
		t.Error("the connection does not depend on its owner")
	}
}
