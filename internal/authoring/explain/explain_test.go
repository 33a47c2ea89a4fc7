package explain

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/policy"
)

func TestAnswers(t *testing.T) {
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(`network:
  grants: [web.example, "*.cdn.example:443", "203.0.113.0/24:*", "udp://time.example:123", "icmp://time.example",
           {id: tool, host: api.example, binary: /usr/bin/tool}, "localhost:5432"]
  deny: [bad.cdn.example]`)}})
	if !report.Valid {
		t.Fatal(report.Errors)
	}
	for _, c := range []struct{ destination, addr, binary, want string }{
		{"https://WEB.example./", "", "", "allowed by web.example"},
		{"a.cdn.example", "", "", "denied a.cdn.example:80 (TCP): granted, but not for this port"},
		{"a.cdn.example:443", "10.0.0.5", "", "10.0.0.5 is guarded"},
		{"bad.cdn.example:443", "", "", "a deny entry covers it: bad.cdn.example"},
		{"other.example:443", "203.0.113.9", "", "not granted\nto allow it: --allow other.example:443"},
		{"203.0.113.9:1-52", "", "", "allowed by 203.0.113.0/24"},
		{"203.0.113.9:*", "", "", "own resolver"},
		{"203.0.113.1:80", "", "", "is guarded"},
		{"224.0.0.1", "", "", "no grant can allow it"},
		{"udp://time.example:123", "", "", "allowed"},
		{"icmp://time.example", "", "", "allowed"},
		{"localhost:5432", "", "", "allowed by localhost"},
		{"api.example", "", "/usr/bin/tool", "allowed by tool"},
		{"api.example", "", "/usr/bin/curl", "not granted to /usr/bin/curl"},
		{"api.example", "", "", "--binary"},
	} {
		q, err := Parse(c.destination)
		if err != nil {
			t.Fatal(err)
		}
		if c.addr != "" {
			q.Addr = netip.MustParseAddr(c.addr)
		}
		q.Own = []netip.Addr{netip.MustParseAddr("203.0.113.1")}
		q.Binary, q.SameProgram = c.binary, func(a, b string) bool { return a == b }
		if text := q.Ask(admitted.Network).Text(advice.Terms{}); !strings.Contains(text, c.want) {
			t.Errorf("%s: want %q in %q", c.destination, c.want, text)
		}
	}
}

func TestOnlyOneHostCanBeAskedAbout(t *testing.T) {
	for _, destination := range []string{"*.d.example", "10.0.0.0/8", "udp://a.example", "a.example:0", "", "GET https://*.d.example/", "G/T https://a.example/"} {
		if _, err := Parse(destination); err == nil {
			t.Errorf("%q was accepted", destination)
		}
	}
}

func TestAnswersWhereThereAreRules(t *testing.T) {
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(`network:
  grants: ["GET https://api.example/a/*", "GET http://localhost:8080/a", "GET https://[2001:db8::1]/a", web.example, key.example,
           {host: git.example, git: [{repo: app, push: [refs/heads/x]}]}]
  deny: ["DELETE https://web.example/**"]
secrets: [{name: KEY, hosts: [key.example]}]`)}})
	if !report.Valid {
		t.Fatal(report.Errors)
	}
	for _, c := range []struct {
		destination string
		allowed     bool
		want        string
	}{
		{"GET,HEAD https://API.example/a/b?c=d", true, "postern decrypts this host"},
		{"GET,POST https://api.example/a/b", false, "--allow 'POST https://api.example/a/b'"},
		{"GET https://api.example/a/../a/b", false, "no rule can allow it"},
		{"GET http://api.example/a/b", false, "--allow 'GET http://api.example/a/b'"},
		{"POST https://new.example/x", false, "--allow 'POST https://new.example/x'"},
		{"GET http://localhost:8080/a", true, "allowed by localhost"},
		{"GET https://[2001:db8::1]/a", true, "allowed by 2001:db8::1"},
		{"https://api.example/a/b", false, "only rules grant it"},
		{"api.example:443", false, "allow GET /a/*"},
		{"api.example", false, "allow GET /a/* at api.example:443"},
		{"web.example", true, "deny DELETE /**"},
		{"DELETE https://web.example/x", false, "a deny entry covers it"},
		{"DELETE http://web.example/x", true, "allowed by web.example"},
		{"key.example", true, "gives it KEY"},
		{"TRACE https://key.example/", false, "would send the secret back"},
		{"TRACE https://web.example/", true, "allowed by web.example"},
		{"GET https://git.example/app.git/info/refs?service=git-upload-pack", true, "git fetch of app, and push to refs/heads/x"},
		{"POST https://git.example/app/git-receive-pack", true, "each ref"},
	} {
		q, err := Parse(c.destination)
		if err != nil {
			t.Fatal(err)
		}
		answer := q.Ask(admitted.Network, admitted.Credentials...)
		if text := answer.Text(advice.Terms{Network: admitted.Network}); answer.Allowed != c.allowed || !strings.Contains(text, c.want) {
			t.Errorf("%s: want %q in %q", c.destination, c.want, text)
		}
	}
}
