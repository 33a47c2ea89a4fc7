package policy

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

// request reads "PROTOCOL NAME ADDRESS PORT [own]", with "-" for what is missing.
func request(text string) Request {
	words := strings.Fields(text)
	addr, _ := netip.ParseAddr(words[2])
	port, _ := strconv.ParseUint(words[3], 10, 16)
	return Request{Protocol: Protocol(words[0]), Name: strings.TrimPrefix(words[1], "-"), Addr: addr, Port: uint16(port),
		Own: len(words) > 4}
}

func describe(v Verdict) string {
	text := string(v.Reason)
	if v.Allowed {
		text = "allowed"
	}
	if v.ByName {
		text += " name"
	}
	return strings.TrimSpace(text + " " + v.Entry)
}

func TestDecide(t *testing.T) {
	for _, c := range [][3]string{
		{"allow=a.test", "tcp a.test - 443", "allowed name a.test"},
		{"allow=a.test", "tcp a.test - 22", "port-not-granted"},
		{"allow=a.test", "tcp xa.test - 443", "not-granted"},
		{"allow=*.d.test", "dns a.d.test - 0", "allowed name *.d.test"},
		{"allow=*.d.test", "dns a.b.d.test - 0", "not-granted"},
		{"allow=**.d.test", "dns a.b.d.test - 0", "allowed name **.d.test"},
		{"allow=**.d.test", "dns d.test - 0", "not-granted"},
		{"allow=a.test", "dns _sip._tcp.a.test - 0", "allowed name a.test"},
		{"allow=a.test", "dns _any._thing.a.test - 0", "not-granted"},
		{"unrestricted deny=a.test", "dns _sip._tcp.a.test - 0", "deny-rule a.test"},
		{"allow=a.test deny=a.test:80", "dns a.test - 0", "allowed name a.test"},
		{"allow=a.test deny=203.0.113.7", "dns a.test 203.0.113.7 0", "deny-rule 203.0.113.7"},
		{"allow=203.0.113.7 deny=a.test", "tcp a.test 203.0.113.7 80", "deny-rule a.test"},
		{"allow=203.0.113.7 deny=a.test", "tcp - 203.0.113.7 80", "allowed 203.0.113.7"},
		{"allow=a.test allow=203.0.113.7", "tcp a.test 203.0.113.7 80", "allowed 203.0.113.7"},
		{"allow=a.test unrestricted", "tcp a.test 203.0.113.7 80", "allowed unrestricted"},
		{"unrestricted", "udp - 203.0.113.7 53", "port-not-granted"},
		{"unrestricted", "tcp - - 80", "not-granted"},
		{"unrestricted", "sctp - 203.0.113.7 80", "not-granted"},
		{"allow=a.test", "tcp a.test 10.0.0.1 80", "allowed name a.test"},
		{"allow=*.d.test", "dns a.d.test 10.0.0.1 0", "guarded-address"},
		{"allow=*.d.test allow=10.0.0.0/8", "dns a.d.test 10.0.0.1 0", "allowed 10.0.0.0/8"},
		{"allow=0.0.0.0/0 unrestricted", "tcp - 10.0.0.1 80", "guarded-address"},
		{"allow=100.64.0.0/10", "tcp - 100.100.100.200 80", "guarded-address"},
		{"allow=a.test", "tcp a.test 64:ff9b::169.254.77.7 80", "guarded-address"},
		{"allow=fe80::1", "tcp - fe80::1%eth0 80", "allowed fe80::1"},
		{"allow=203.0.113.0/24", "tcp - 203.0.113.7 80 own", "guarded-address"},
		{"allow=203.0.113.7", "tcp - 203.0.113.7 80 own", "allowed 203.0.113.7"},
		{"allow=localhost:81", "tcp - ::1 81 own", "allowed localhost"},
		{"allow=localhost:81", "tcp localhost - 82", "port-not-granted"},
		{"allow=localhost:81 allow=a.test", "dns a.test 127.0.0.1 0", "guarded-address"},
	} {
		if got := describe(admit(t, Input{Flags: flags(c[0])}).Network.Decide(request(c[1]))); got != c[2] {
			t.Errorf("%s: %s: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestLearning(t *testing.T) {
	n, r := admit(t, Input{Flags: flags("learn allow=a.test")}).Network, request("tcp b.test - 80")
	if !n.Unrestricted() || !n.Decide(r).Allowed || n.Learning().Decide(r).Allowed ||
		!n.Learning().Decide(request("tcp a.test - 80")).Allowed {
		t.Error("learning must allow everything public, and keep the policy as written")
	}
	if admit(t, Input{Flags: flags("unrestricted")}).Network.Learning() != nil {
		t.Error("learning without the flag")
	}
}

func TestCeilings(t *testing.T) {
	ceiling := []Source{*file(`network:
  grants: ["*.cdn.test:80-90", "*.cdn.test:91-100", "**.cdn.test:102", exact.cdn.test:80, 0.0.0.0/0, 10.1.0.0/16,
           "localhost:*", {host: git.test, binary: /bin/git}]
  deny: [bad.cdn.test]`)}
	for text, fits := range map[string]bool{
		"a.cdn.test:85-95": true, "a.cdn.test:95-102": false, "'*.cdn.test:100,102'": true, "udp://a.cdn.test:80": false,
		"'**.cdn.test:80'": false, "'**.a.cdn.test:102'": true, "cdn.test:102": false,
		"203.0.113.0/24": true, "10.1.2.0/24": true, "10.2.0.1": false, "169.254.77.7": false, "localhost:5432": true,
		"{host: git.test, binary: /bin/git}": true, "{host: git.test, binary: /bin/sh}": false, "git.test": false,
		"{host: 10.1.0.1, binary: /bin/sh}": true,
	} {
		want := "OUTSIDE_CEILING /network/grants/0"
		if fits {
			want = ""
		}
		if _, report := Admit(Input{File: file(grant(text)), Ceilings: ceiling}); summary(report.Errors) != want {
			t.Errorf("%s: got %v, want %q", text, report.Errors, want)
		}
	}

	n := admit(t, Input{Flags: flags("allow=a.cdn.test:80 allow=bad.cdn.test:80 allow=exact.cdn.test:80-81 " +
		"allow=203.0.113.7"), Ceilings: ceiling}).Network
	for text, want := range map[string]string{
		"tcp b.cdn.test - 80":            "not-granted",
		"tcp bad.cdn.test - 80":          "deny-rule bad.cdn.test",
		"tcp a.cdn.test 10.2.0.1 80":     "guarded-address",
		"tcp a.cdn.test 10.1.0.1 80":     "allowed name a.cdn.test",
		"tcp exact.cdn.test 10.2.0.1 80": "allowed name exact.cdn.test",
		"tcp exact.cdn.test 10.2.0.1 81": "port-not-granted",
		"tcp - 203.0.113.7 80 own":       "guarded-address",
	} {
		if got := describe(n.Decide(request(text))); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}

	open := *file("network: {access: unrestricted}")
	admit(t, Input{Flags: flags("unrestricted learn"), Ceilings: []Source{open}})
	_, report := Admit(Input{Flags: flags("unrestricted learn allow=10.1.0.1"), Ceilings: append(ceiling, open, *file("env: [A]"))})
	const want = "OUTSIDE_CEILING --unrestricted; OUTSIDE_CEILING --learn; OUTSIDE_CEILING --allow; UNKNOWN_FIELD /env"
	if got := summary(report.Errors); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
