// Package granttest gives tests grants with every field of policy.Entry set, so
// that code which drops a new field fails them.
package granttest

import (
	"bytes"
	"fmt"
	"net/netip"
	"reflect"
	"testing"

	"github.com/postern/postern/policy"
)

// samples has two valid values for each exported field, of which neither covers the other.
func samples() map[string][2]any {
	return map[string][2]any{
		"ID":       {"first", "second"},
		"Name":     {"a.db.example", "b.db.example"},
		"Prefix":   {netip.MustParsePrefix("2001:db8:1::/48"), netip.MustParsePrefix("2001:db8:2::/48")},
		"Protocol": {policy.TCP, policy.UDP},
		"Ports":    {[]policy.PortRange{{From: 22, To: 22}, {From: 8000, To: 8100}}, []policy.PortRange{{From: 7, To: 7}}},
		"Binary":   {"/opt/a & b/#1: é", "/bin/other"},
		"HTTP": {
			[]policy.HTTPRule{{Methods: []string{"GET", "PUT"}, Path: "/a&b/%C3%A9/**"}, {Path: "/"}},
			[]policy.HTTPRule{{Methods: []string{"POST"}, Path: "/other"}},
		},
		"Git": {
			[]policy.GitRule{{Repo: "acme/app", Push: []string{"refs/heads/a/**", "refs/tags/*"}, Delete: true}, {Repo: "*/docs"}},
			[]policy.GitRule{{Repo: "other"}},
		},
	}
}

// Full returns a grant of a name and a grant of a range, each with all other fields set.
func Full(t *testing.T) []policy.Entry {
	t.Helper()
	var name policy.Entry
	for field, value := range reflect.ValueOf(&name).Elem().Fields() {
		sample, known := samples()[field.Name]
		switch {
		case known:
			value.Set(reflect.ValueOf(sample[0]))
		case field.Name != "deny" && field.Name != "packaged": // These say where an entry was written.
			t.Fatalf("policy.Entry has a new field, %s: give it values in granttest", field.Name)
		}
	}
	address := name
	name.Prefix, address.Name, address.ID = netip.Prefix{}, "", "address"
	return []policy.Entry{name, address}
}

// Changed returns, for each field that is set in grant, a copy with another value in that field alone.
func Changed(grant policy.Entry) map[string]policy.Entry {
	changed := map[string]policy.Entry{}
	for name, sample := range samples() {
		other := grant
		if field := reflect.ValueOf(&other).Elem().FieldByName(name); !field.IsZero() {
			field.Set(reflect.ValueOf(sample[1]))
			changed[name] = other
		}
	}
	return changed
}

// File returns a policy file, or a ceiling, that has only these grants.
func File(grants ...policy.Entry) *policy.Source {
	var forms [][]byte
	for _, grant := range grants {
		forms = append(forms, grant.JSON())
	}
	return &policy.Source{Data: fmt.Appendf(nil, `{"network": {"grants": [%s]}}`, bytes.Join(forms, []byte(",")))}
}

// Expect checks that a policy file has exactly these grants.
func Expect(t *testing.T, file []byte, want ...policy.Entry) {
	t.Helper()
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: file}})
	if !report.Valid {
		t.Fatalf("%s\nis refused: %+v", file, report.Errors)
	}
	if got := admitted.Network.Grants(); !reflect.DeepEqual(got, want) {
		t.Errorf("%s\nhas %#v\nwant %#v", file, got, want)
	}
}
