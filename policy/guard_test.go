package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func TestWhatReachesEachGuardedRange(t *testing.T) {
	for _, c := range []struct {
		addresses      string
		byName, byWide bool
	}{
		{"fd00:ec2::254 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1 fd00:100::100:200", false, false},
		{"64:ff9b:1::a9fe:a9fe 64:ff9b:1::100.100.100.200 64:ff9b:1::127.0.0.1 2001:0:cb00:7107::5601:5601", false, false},
		{"192.0.0.0 192.0.0.255 192.88.99.2 198.18.0.0 198.19.255.255 240.0.0.1 255.255.255.254 34.118.224.1 34.118.239.255", true, false},
		{"100::1 100:0:0:1::1 2001:2::1 5f00::1 64:ff9b:1::203.0.113.7 64:ff9b::240.0.0.1 fd00:42::43", true, false},
		{"192.0.1.0 198.17.255.255 198.20.0.0 34.118.240.0 2001:1::1 2001:3::1 2001:4860::1 5f01::1", true, true},
	} {
		for addr := range strings.FieldsSeq(c.addresses) {
			for policy, want := range map[string]bool{
				"allow=" + addr: true, "allow=a.d.test": c.byName,
				"allow=*.d.test": c.byWide, "unrestricted": c.byWide, "allow=0.0.0.0/0 allow=::/0": c.byWide,
			} {
				got := admit(t, Input{Flags: flags(policy)}).Network.Decide(request("tcp a.d.test " + addr + " 80"))
				if got.Allowed != want {
					t.Errorf("%s under %s: got %s", addr, policy, describe(got))
				}
			}
		}
	}
}

func TestDenyCoversTheAddressBehindALocalTranslator(t *testing.T) {
	n := admit(t, Input{Flags: flags("allow=a.test allow=64:ff9b:1::/96 deny=203.0.113.66")}).Network
	for text, want := range map[string]string{
		"dns a.test 64:ff9b:1::cb00:7142 0": "deny-rule 203.0.113.66",
		"tcp - 64:ff9b:1::cb00:7142 80":     "deny-rule 203.0.113.66",
		"tcp - 64:ff9b:1::cb00:7143 80":     "allowed 64:ff9b:1::/96",
	} {
		if got := describe(n.Decide(request(text))); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

// An entry's text is part of the digest.
func TestEntriesInGuardedRangesKeepTheirText(t *testing.T) {
	for text := range strings.FieldsSeq("64:ff9b:1::/96 64:ff9b:1::7f00:1 64:ff9b:1::e000:0/100 2001::/32 240.0.0.0/4 100::/64") {
		n := admit(t, Input{Flags: flags("allow=" + text + " deny=" + text + " deny=203.0.113.66")}).Network
		if len(n.Deny()) != 2 || n.Grants()[0].String() != text || n.Deny()[0].String() != text {
			t.Errorf("%s became %v and %v", text, n.Grants(), n.Deny())
		}
	}
}

func TestStandInsPassTheGuard(t *testing.T) {
	standIns, r := netip.MustParsePrefix("10.1.0.0/16"), request("tcp a.d.test 10.1.0.1 443")
	for _, policy := range []string{"allow=*.d.test", "unrestricted"} {
		plain := admit(t, Input{Flags: flags(policy)}).Network
		for n, want := range map[*Network]bool{plain: false, plain.WithStandIns(standIns): true} {
			_, granted := n.Spans(nil)
			if got := inSpans(granted, r) || inSpans(n.Learn(r.Name, r.Addr, false), r); got != want {
				t.Errorf("%s: open is %v, want %v", policy, got, want)
			}
		}
	}
}
