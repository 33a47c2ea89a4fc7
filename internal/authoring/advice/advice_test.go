package advice

import (
	"net/netip"
	"testing"

	"github.com/postern/postern/policy"
)

func TestRemedy(t *testing.T) {
	lookup := Denial{Host: "web.example", Protocol: policy.DNS, Reason: policy.NotGranted}
	tcp := func(host, address string, reason policy.Reason) Denial {
		return Denial{Host: host, Address: address, Port: 22, Protocol: policy.TCP, Reason: reason}
	}
	for _, c := range []struct {
		denial        Denial
		ceiling, want string
	}{
		{lookup, "", "to allow it: --allow web.example"},
		{lookup, "web.example", "to allow it: --allow web.example"},
		{lookup, "ssh://web.example", "to allow it: --allow web.example:22"},
		{lookup, "other.example", "a ceiling forbids the grant that would allow it, web.example"},
		{Denial{Host: `a\x1b.example`, Protocol: policy.DNS, Reason: policy.NotGranted}, "", "no grant can allow it"},
		{tcp("", "2001:db8::1", policy.NotGranted), "", "to allow it: --allow '[2001:db8::1]:22'"},
		{tcp("", "203.0.113.1", policy.NameMismatch), "", "to allow it: --allow 203.0.113.1:22"},
		{tcp("self.example", "198.51.100.2", policy.GuardedAddress), "",
			"to allow it, if the command should reach an internal address: --allow 198.51.100.2:22"},
		{Denial{Address: "203.0.113.1", Protocol: "ip-132", Reason: policy.NotGranted}, "", "no grant can allow it"},
	} {
		terms := Terms{Own: func(addr netip.Addr) bool { return addr.String() == "198.51.100.2" }}
		if c.ceiling != "" {
			terms.Ceilings = []policy.Source{{Name: "ceiling", Data: []byte("network: {grants: ['" + c.ceiling + "']}")}}
		}
		if got := c.denial.Remedy(terms); got != c.want {
			t.Errorf("%s under %q:\n got %s\nwant %s", c.denial.Subject(), c.ceiling, got, c.want)
		}
	}
}
