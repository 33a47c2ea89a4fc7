package policy

import (
	"errors"
	"reflect"
	"testing"
)

func TestParseEntryAgreesWithAdmit(t *testing.T) {
	for text, wantPorts := range map[string]bool{
		"a.example": false, "a.example:80,443": true, "https://a.example/": true, "a.example:*": true,
		"udp://a.example": false, "udp://a.example:1-65535": true, "icmp://10.0.0.0/8": false, " [::1]:22 ": true,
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
