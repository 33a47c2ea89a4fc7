package firewall

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/postern/postern/policy"
)

func compile(t rapid.TB, flags ...policy.Flag) *Ruleset {
	admitted, report := policy.Admit(policy.Input{Flags: flags})
	if admitted == nil {
		t.Fatal(report.Errors)
	}
	return Compile(admitted.Network, nil)
}

func allow(dest string) policy.Flag { return policy.Flag{Name: "allow", Value: dest} }

func TestPrintedRuleset(t *testing.T) {
	want, err := os.ReadFile("testdata/example.nft")
	if err != nil {
		t.Fatal(err)
	}
	got := compile(t, allow("web.example"), allow("[2001:db8::/32]:8000-8100"), policy.Flag{Name: "deny", Value: "[2001:db8::66]:8080"})
	if diff := cmp.Diff(string(want), got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestAddresses(t *testing.T) {
	for _, c := range [][3]string{
		{"10.0.0.1", "10.0.0.1", "10.0.0.1"},
		{"10.0.0.0", "10.0.0.255", "10.0.0.0/24"},
		{"10.0.0.0", "10.0.0.254", "10.0.0.0-10.0.0.254"},
		{"10.0.0.1", "10.0.0.255", "10.0.0.1-10.0.0.255"},
		{"0.0.0.0", "255.255.255.255", "0.0.0.0/0"},
		{"2001:db8::", "2001:db8::ffff", "2001:db8::/112"},
	} {
		if got := addresses(netip.MustParseAddr(c[0]), netip.MustParseAddr(c[1])); got != c[2] {
			t.Errorf("got %s, want %s", got, c[2])
		}
	}
}

func TestCommentIsSafeAndShort(t *testing.T) {
	if got, want := comment([]string{"a\"\n\\$é", "*.b"}), "a?????, *.b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := comment(slices.Repeat([]string{"name"}, 500)); len(got) != maxComment || !strings.HasSuffix(got, "...") {
		t.Errorf("got %q", got)
	}
}

// Names that share an address must open each of their ports exactly once.
func TestResolvedElementsAreExactAndDisjoint(t *testing.T) {
	const lastPort = 20
	addr := netip.MustParseAddr("203.0.113.10")
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"a.example", "b.example", "c.example"})
		var flags []policy.Flag
		for range rapid.IntRange(1, 6).Draw(t, "grants") {
			from := rapid.Uint16Range(1, lastPort-5).Draw(t, "from")
			span := policy.PortRange{From: from, To: from + rapid.Uint16Range(0, 5).Draw(t, "more")}
			flags = append(flags, allow(name.Draw(t, "granted")+":"+ports(span)))
		}
		r, known := compile(t, flags...), newOpenings()
		var got, want [lastPort + 1]int
		for _, asked := range rapid.SliceOfN(name, 1, 5).Draw(t, "asked") {
			fresh := newOpenings()
			if err := fresh.add(r, known, answer{asked, addr}, false); err != nil {
				t.Fatal(err)
			}
			known.merge(fresh)
			for port := range want {
				if r.network.Decide(policy.Request{Name: asked, Addr: addr, Protocol: policy.TCP, Port: uint16(port)}).Allowed {
					want[port] = 1
				}
			}
		}
		for i, spans := range known.elements {
			for _, span := range spans {
				if !r.sets[i].hasRanges() && span.Ports.From != span.Ports.To {
					t.Errorf("the range %v is in a hash set", span.Ports)
				}
				for port := span.Ports.From; port <= span.Ports.To; port++ {
					got[port]++
				}
			}
		}
		if got != want {
			t.Errorf("elements for each port: %v, want %v", got, want)
		}
	})
}
