package policy

import (
	"strings"
	"testing"
)

// shortForms maps a flag to its normal form, or to "!" and a part of its error.
func shortForms() map[Flag]string {
	forms := make(map[Flag]string)
	for text, want := range map[string]string{
		"GitHub.COM.":             "github.com",
		"bücher.example:443,80":   "xn--bcher-kva.example",
		"**.Faß.example":          "**.xn--fa-hia.example",
		"my_db:5432":              "my_db:5432",
		" HTTPS://a.test/ ":       "a.test:443",
		"http://a.test:8080/":     "a.test:8080",
		"ssh://a.test":            "a.test:22",
		"a.test:90-100, 22,80-89": "a.test:22,80-100",
		"udp://a.test:*":          "udp://a.test:*",
		"icmp://2001:db8::1":      "icmp://2001:db8::1",
		"10.0.0.0/8:22":           "10.0.0.0/8:22",
		"203.0.113.7/32":          "203.0.113.7",
		"[2001:DB8::/48]:1-2":     "[2001:db8::/48]:1-2",
		"https://[2001:db8::1]/":  "[2001:db8::1]:443",
		"::ffff:10.0.0.0/104":     "10.0.0.0/8",
		"64:ff9b::203.0.113.7":    "203.0.113.7",
		"2002:cb00:7107::1":       "203.0.113.7",
		"127.0.0.1:5433,5432":     "localhost:5432,5433",
		"localhost:80,443":        "localhost:80,443",
		"[::1]:80":                "localhost:80",
		"*":                       "!unrestricted",
		"*.com":                   "!unrestricted",
		"a.*.test":                "!first label",
		"a..test":                 "!empty label",
		"a b.test":                "!only letters",
		strings.Repeat("a", 64):   "!longer than 63",
		strings.Repeat("a.", 128): "!longer than 253",
		"0x7f000001":              "!ends in a number",
		"010.0.0.1":               "!leading zeros",
		"fe80::1%eth0":            "!no zone",
		"10.0.0.5/8":              "!write 10.0.0.0/8",
		"https://a.test/x":        "https://a.test/x",
		"https://10.0.0.1/x":      "https://10.0.0.1/x",
		"a.test?q":                "!cannot have a query",
		"git@a.test:org/repo":     "!ssh://HOST",
		"ftp://a.test":            "!unknown scheme",
		":80":                     "!host is missing",
		"a.test:":                 "!not a port",
		"a.test:65536":            "!not a port",
		"a.test:9-1":              "!ends before",
		"udp://a.test":            "!needs ports",
		"icmp://a.test:1":         "!no ports",
		"localhost":               "!single ports",
		"localhost:1-9":           "!single ports",
		"udp://localhost:1":       "!only for TCP",
		"127.0.0.2:80":            "!only localhost",
		"udp://224.0.0.251:5353":  "!never reachable",
	} {
		forms[Flag{"allow", text}] = want
	}
	for text, want := range ruleForms() {
		forms[Flag{"allow", text}] = want
	}
	for text, want := range map[string]string{
		"a.test":        "a.test",
		"a.test:80,443": "a.test:80,443",
		"udp://a.test":  "udp://a.test:*",
		"**.test":       "**.test",
		"localhost:1-9": "localhost:1-9",
		"224.0.0.0/4":   "224.0.0.0/4",
	} {
		forms[Flag{"deny", text}] = want
	}
	return forms
}

func TestShortForm(t *testing.T) {
	for flag, want := range shortForms() {
		p, report := Admit(Input{Flags: []Flag{flag}})
		cause, refused := strings.CutPrefix(want, "!")
		switch {
		case refused == report.Valid:
			t.Errorf("%v: got %+v, want %s", flag, report, want)
		case refused:
			if got := report.Errors[0].Message + report.Errors[0].Hint; !strings.Contains(got, cause) {
				t.Errorf("%v: got %q, want %q", flag, got, cause)
			}
		default:
			if got := append(p.Network.Grants(), p.Network.Deny()...)[0].String(); got != want {
				t.Errorf("%v: got %s, want %s", flag, got, want)
			}
		}
	}
}

func TestNormalizeName(t *testing.T) {
	for name, want := range map[string]string{
		"A.Example.": "a.example", "_sip._tcp.Ü.test": "_sip._tcp.xn--tda.test",
		"": "", ".": "", "a..": "", "*.a.test": "", "10.0.0.1": "", "a\x00.test": "", "\xff.test": "", "a b.test": "",
	} {
		if got, ok := NormalizeName(name); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %v", name, got, ok)
		}
	}
}

func FuzzShortForm(f *testing.F) {
	for flag := range shortForms() {
		f.Add(flag.Name == "deny", flag.Value)
	}
	f.Fuzz(func(t *testing.T, deny bool, text string) {
		flag := Flag{"allow", text}
		if deny {
			flag.Name = "deny"
		}
		if p, report := Admit(Input{Flags: []Flag{flag}}); p != nil {
			readsBack(t, p)
		} else if len(report.Errors) != 1 {
			t.Errorf("want one error, got %v", report.Errors)
		}
	})
}

func TestTheLongFormOnAFlagIsToldWhereItBelongs(t *testing.T) {
	_, report := Admit(Input{Flags: []Flag{{"allow", "{preset: npm}"}}})
	if len(report.Errors) != 1 || !strings.Contains(report.Errors[0].Hint, "in a policy file") {
		t.Error(report.Errors)
	}
}
