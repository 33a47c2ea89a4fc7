package policy

import (
	"errors"
	"reflect"
	"testing"
)

func TestParseEntryAgreesWithAdmit(t *testing.T) {
	for text, wantPorts := range map[string]bool{
		"a.example": false, "a.example:80,443": true, "https://a.example/": true, "a.example:*": true,
		"udp://a.example": false, "udp://a.example:1-65535": true, "icmp://10.0.0.0/8": false, "[::1]:22": true,
		"localhost": false, "224.0.0.1": false, "*.example": false, "a.example:9-1": true, "a.example/x": false, "": false,
	} {
		for flag, deny := range map[string]bool{"allow": false, "deny": true} {
			got, hasPorts, err := ParseEntry(text, deny)
			p, report := Admit(Input{Flags: []Flag{{flag, text}}})
			if !report.Valid {
				want := report.Errors[0]
				want.Place = Place{}
				if !errors.Is(err, want) {
					t.Errorf("--%s %q: got %v, want %v", flag, text, err, want)
				}
				continue
			}
			want := append(p.Network.Grants(), p.Network.Deny()...)[0]
			if err != nil || hasPorts != wantPorts || !reflect.DeepEqual(got, want) {
				t.Errorf("--%s %q: got %v, %v, %v; want %v, %v", flag, text, got, hasPorts, err, want, wantPorts)
			}
		}
	}
}

func TestTypedEntriesAreCheckedLikeAFile(t *testing.T) {
	for want, e := range map[string]Entry{
		"REQUIRED /entries/0/ports":           {Name: "a.test", Protocol: UDP},
		"MIN_ITEMS /entries/0/ports":          {Name: "a.test", Ports: []PortRange{}},
		"INVALID_RANGE /entries/0/ports/0/to": {Name: "a.test", Ports: []PortRange{{9, 1}}},
		"INVALID_VALUE /entries/0/ports":      {Name: "a.test", Protocol: ICMP, Ports: webPorts()},
		"INVALID_VALUE /entries/0/protocol":   {Name: "a.test", Protocol: DNS},
		"INVALID_VALUE /entries/0/host":       {},
		"INVALID_VALUE /entries/0":            {Name: "a.test", Prefix: single(localhost())},
		"":                                    {Name: "A.test.", Ports: []PortRange{{9, 9}, {1, 8}}},
	} {
		_, report := Admit(Input{Entries: []Entry{e}})
		if got := summary(report.Errors); got != want || got != "" && report.Errors[0].Line != 0 {
			t.Errorf("%#v: got %+v, want %q", e, report.Errors, want)
		}
		if normal, report := e.Normalize(); report.Valid != (want == "") || report.Valid && normal.String() != "a.test:1-9" {
			t.Errorf("%#v is normalised to %v, %+v", e, normal, report)
		}
	}
	if _, report := (Entry{Name: "a.test", Binary: "/\xff"}).Normalize(); report.Valid {
		t.Error("a path that JSON would change is valid")
	}
}

func TestAPolicyIsRebuiltFromItsEntries(t *testing.T) {
	old := admit(t, Input{
		Package: file("policy: {network: {grants: [a.test], deny: [b.test, 'b.test:80,443', 'udp://c.test', 'icmp://d.test']}}"),
		File:    file(grant("'localhost:1,2', 'icmp://10.0.0.0/8', 'udp://[2001:db8::1]:*'")),
	}).Network
	entries := append(old.Grants(), old.Deny()...)
	rebuilt := admit(t, Input{Entries: entries}).Network
	if got := append(rebuilt.Grants(), rebuilt.Deny()...); !reflect.DeepEqual(got, entries) {
		t.Errorf("got %#v, want %#v", got, entries)
	}
	if _, report := Admit(Input{Entries: old.Grants()[:1], Ceilings: []Source{{}}}); report.Valid {
		t.Error("a package's grant is exempt from a ceiling outside its package")
	}
}
