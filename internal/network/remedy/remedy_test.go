package remedy

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/policy"
)

func refused(method, path string) ledger.Denial {
	return ledger.Denial{Host: "api.example", Port: 443, Reason: string(policy.RequestNotGranted), Method: method, Path: path}
}

func TestText(t *testing.T) {
	because := func(reason policy.Reason) ledger.Denial {
		d := refused("GET", "/x")
		d.Reason = string(reason)
		return d
	}
	push := refused("POST", "/acme/app.git/git-receive-pack")
	push.Reason, push.Ref = string(policy.RefNotGranted), "refs/heads/main"
	byAddress := refused("GET", "/")
	byAddress.Host, byAddress.Address, byAddress.Port = "", "2001:db8::1", 8443
	for want, d := range map[string]ledger.Denial{
		"--allow 'POST https://api.example/x'\n":             refused("POST", "/x"),
		"--allow 'WEBSOCKET https://api.example/x'\n":        refused("WEBSOCKET", "/x"),
		"--allow 'GET https://api.example/@a%2Fb'\n":         refused("GET", "/@a%2Fb"),
		`--allow 'GET https://api.example/'\''$(id)'\'''`:    refused("GET", "/'$(id)'"),
		"--allow 'GET https://[2001:db8::1]:8443/'\n":        byAddress,
		`git: [{repo: "acme/app"}]}`:                         refused("GET", "/acme/app.git/info/refs"),
		`git: [{repo: "acme/app", push: ["refs/heads/main"]`: push,
		"no rule can allow it: servers read":                 refused("GET", "/a/%2e%2e/b"),
		"too long":                                           refused("GET", "/a…"),
		"GET https://api.example/a/%2A%2A'":                  refused("GET", "/a/**"),
		"could not be read as HTTP":                          refused("", ""),
		`/\x1b[2J`:                                           refused("GET", "/\x1b[2J"),
		"placeholder":                                        because(policy.ForeignCredential),
		"Host header":                                        because(policy.NameMismatch),
		"pins certificates":                                  because(policy.CertificateRejected),
		"--upstream-ca":                                      because(policy.ServerNotVerified),
	} {
		if text := TextFor(d, policy.HTTPRequest{}, false); !strings.Contains(text, want) {
			t.Errorf("want %q in %q", want, text)
		}
	}
	if text := TextFor(because(policy.DenyRule), policy.HTTPRequest{}, false); strings.Contains(text, "allow") {
		t.Errorf("a deny entry has no remedy, got %q", text)
	}
	for d, want := range map[ledger.Denial]string{
		refused("GET", "/x"): AskAdmin, push: AskAdmin, because(policy.NameMismatch): "Host header",
	} {
		if text := TextFor(d, policy.HTTPRequest{}, true); !strings.Contains(text, want) || strings.Contains(text, "--allow") {
			t.Errorf("in an installation, want %q and no flag in %q", want, text)
		}
	}
}

// The flag that is printed allows the request, and neither another path nor another method.
func FuzzAProposedRuleAllowsOnlyItsRequest(f *testing.F) {
	for _, path := range []string{"/", "/a", "/a/", "/*", "/**", "/a%2A", "/a%2a/b", "/a%2Fb", "/a b", "/a;b", "/a,b", "/a#b", "/a?b", "/%41"} {
		f.Add("POST", path)
	}
	f.Add("*", "/a")
	f.Add("POST,PUT", "/a")
	f.Add("post", "/a")
	f.Fuzz(func(t *testing.T, method, path string) {
		d := refused(method, path)
		grant, unfit := Grant(d)
		if unfit != "" || grant.Git != nil {
			return
		}
		word := Spell(d, grant)
		parsed, _, err := policy.ParseEntry(strings.ReplaceAll(word[1:len(word)-1], `'\''`, "'"), false)
		if err != nil || !allows(parsed, d) {
			t.Fatalf("%q does not allow its request: %v", What(d), err)
		}
		for _, other := range []ledger.Denial{
			refused(method, "/x"+path), refused(method, path+"/x"), refused("X"+method, path),
			refused(method, strings.ReplaceAll(path, "*", "x")),
		} {
			if other != d && allows(parsed, other) {
				t.Errorf("%q allows %q", What(d), What(other))
			}
		}
	})
}

func TestTheRuleForGitFitsTheRequest(t *testing.T) {
	const discovery, push, ref = "/a/b/info/refs", "/a/b/git-receive-pack", "refs/heads/x"
	for want, request := range map[string]policy.HTTPRequest{
		``:                                       {Method: "GET", Path: discovery, Query: "service=git-upload-pack"},
		`, push: ["refs/heads/BRANCH"]`:          {Method: "GET", Path: discovery, Query: "service=git-receive-pack"},
		`, push: ["refs/heads/x"]`:               {Method: "POST", Path: push, Refs: []policy.RefChange{{Name: ref}}},
		`, push: ["refs/heads/x"], delete: true`: {Method: "POST", Path: push, Refs: []policy.RefChange{{Name: ref, Delete: true}}},
	} {
		d := ledger.Denial{Host: "a.test", Port: 443, Reason: string(policy.RequestNotGranted), Method: request.Method, Path: request.Path}
		if request.Refs != nil {
			d.Ref = ref
		}
		if got := TextFor(d, request, false); !strings.HasSuffix(got, `git: [{repo: "a/b"`+want+"}]}\n") {
			t.Errorf("%v: got %q", request, got)
		}
	}
}
