package resolver

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

func TestOnlyGrantedNamesGoUpstream(t *testing.T) {
	r := newRig(t, "grants: [web.test]")
	equal(t, r.Lookup("edge.test", dns.TypeA), "NXDOMAIN")
	equal(t, r.Lookup("EDGE.test", dns.TypeAAAA), "NXDOMAIN")
	equal(t, r.ExchangeDNS("tcp", new(dns.Msg).SetQuestion("edge.test.", dns.TypeTXT)).Rcode, dns.RcodeNameError)
	equal(t, r.Lookup(`\027[2J.web.test`, dns.TypeA), "NXDOMAIN")
	equal(t, r.Lookup("web.test", dns.TypeA), "203.0.113.10")
	equal(t, r.Lookup("web.test", dns.TypeA), "203.0.113.10")
	equal(t, r.Asked(), []string{"web.test."})
	equal(t, r.Added(), []string{"web.test 203.0.113.10"})
	r.WantDenials("edge.test dns not-granted", `\x1b[2J.web.test dns not-granted`)
}

func TestUpstreamSeesOnlyNameAndType(t *testing.T) {
	r := newRig(t, "grants: [web.test]")
	query := new(dns.Msg).SetQuestion("WeB.tEsT.", dns.TypeA).SetEdns0(1400, true)
	query.CheckingDisabled = true
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
	equal(t, r.ExchangeDNS("udp", query).Answer[0].Header().Name, "WeB.tEsT.")
	want := new(dns.Msg).SetQuestion("web.test.", dns.TypeA)
	want.Id = r.Queries()[0].Id
	equal(t, r.Queries()[0].String(), want.String())
}

func TestAnswers(t *testing.T) {
	hosts := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(hosts, []byte("203.0.113.77 Filed.test other.test\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, "grants: [web.test, alias.test, filed.test, gone.test]", func(c *Config) { c.Host.HostsFile = hosts })
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"alias.test", dns.TypeA, "edge.test., 203.0.113.11"},
		{"link.test", dns.TypeA, "NXDOMAIN"},
		{"edge.test", dns.TypeA, "NXDOMAIN"},
		{"gone.test", dns.TypeA, "NXDOMAIN"},
		{"filed.test", dns.TypeA, "203.0.113.77"},
		{"filed.test", dns.TypeAAAA, "NOERROR"},
		{"other.test", dns.TypeA, "NXDOMAIN"},
		{"web.test", dns.TypeTXT, `"note"`},
		{"_sip._tcp.web.test", dns.TypeSRV, "1 1 5060 edge.test."},
		{"web.test", dns.TypeHTTPS, "NOERROR"},
		{"web.test", dns.TypeANY, "NOERROR"},
		{"localhost", dns.TypeAAAA, "::1"},
	} {
		if got := r.Lookup(c.name, c.kind); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.name, dns.Type(c.kind), got, c.want)
		}
	}
	equal(t, r.Asked(), []string{"alias.test.", "gone.test.", "web.test.", "_sip._tcp.web.test."})
	equal(t, r.Added(), []string{"alias.test 203.0.113.11", "filed.test 203.0.113.77"})
}

func TestLargeAnswer(t *testing.T) {
	r := newRig(t, "grants: [many.test]")
	query := new(dns.Msg).SetQuestion("many.test.", dns.TypeA)
	if reply := r.ExchangeDNS("udp", query); !reply.Truncated || len(reply.Answer) == 0 {
		t.Errorf("want a truncated reply with some records, got %v", reply)
	}
	equal(t, len(r.ExchangeDNS("tcp", query).Answer), 100)
	equal(t, len(r.ExchangeDNS("udp", query.SetEdns0(4096, false)).Answer), 100)
	equal(t, len(r.Added()), 100)
}

func TestGuardedAddressesAreRemoved(t *testing.T) {
	r := newRig(t, `grants: ["*.cdn.test", edge.test], deny: [203.0.113.11]`)
	equal(t, r.Lookup("mixed.cdn.test", dns.TypeAAAA), "NOERROR")
	equal(t, r.Lookup("mixed.cdn.test", dns.TypeA), "203.0.113.12")
	for _, name := range []string{"private.cdn.test", "own.cdn.test", "edge.test"} {
		equal(t, r.Lookup(name, dns.TypeA), "NOERROR")
		equal(t, r.Lookup(name, dns.TypeAAAA), "NOERROR")
	}
	equal(t, r.Added(), []string{"mixed.cdn.test 203.0.113.12"})
	r.WantDenials("private.cdn.test 10.77.0.5 dns guarded-address", "own.cdn.test 198.51.100.2 dns guarded-address",
		"edge.test 203.0.113.11 dns deny-rule")

	r.Rules.Store(verdict.NewRules(fixture.Network(t, "grants: [private.cdn.test]")))
	equal(t, r.Lookup("private.cdn.test", dns.TypeA), "10.77.0.5")
}

func TestSearchList(t *testing.T) {
	search := func(c *Config) { c.Host.Search, c.Host.Ndots = []string{"one.test", "two.test"}, 1 }
	for _, c := range []struct {
		name, grant    string
		walk           []string
		last           string
		denials, added []string
	}{
		{"short grant", "db", []string{"db.one.test", "db.two.test", "db"}, "db.two.test., 203.0.113.20",
			nil, []string{"db 203.0.113.20"}},
		{"full grant", "db.two.test", []string{"db", "db.one.test", "db.two.test"}, "203.0.113.20",
			nil, []string{"db.two.test 203.0.113.20"}},
		{"granted but absent", "gone.test", []string{"gone.test", "gone.test.one.test"}, "NXDOMAIN", nil, nil},
		{"denied", "web.test", []string{"x.test", "x.test.one.test", "x.test.two.test"}, "NXDOMAIN",
			[]string{"x.test dns not-granted"}, nil},
		{"denied under a suffix", "web.test", []string{"db.two.test"}, "NXDOMAIN", []string{"db.two.test dns not-granted"}, nil},
		{"wildcard over a suffix", `"**.one.test"`, []string{"x.test"}, "NXDOMAIN", []string{"x.test dns not-granted"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, "grants: ["+c.grant+"]", search)
			var got string
			for _, name := range c.walk {
				got = r.Lookup(name, dns.TypeA)
			}
			equal(t, got, c.last)
			equal(t, r.Added(), c.added)
			r.WantDenials(c.denials...)
		})
	}
}

func TestReverseLookups(t *testing.T) {
	r := newRig(t, "grants: [web.test]")
	r.Lookup("web.test", dns.TypeA)
	for _, addr := range []string{"192.0.0.2", "fd70:6f73:7465::2", "203.0.113.10", "203.0.113.66"} {
		equal(t, r.Lookup(must(dns.ReverseAddr(addr)), dns.TypePTR), "NXDOMAIN")
	}
	equal(t, r.Asked(), []string{"web.test."})
	r.WantDenials("66.113.0.203.in-addr.arpa dns not-granted")
}

func TestResolvedAddressKeepsItsReverseLookup(t *testing.T) {
	r := newRig(t, "")
	r.Rules.Store(verdict.NewRules(fixture.Network(t, "grants: [web.test]", policy.Flag{Name: "learn"})))
	reverse := must(dns.ReverseAddr(r.Lookup("web.test", dns.TypeA)))
	r.Lookup(reverse, dns.TypePTR)
	equal(t, r.Asked(), []string{"web.test.", reverse})
	r.WantDenials()
}

func TestPortPrefixedLookupIsJudgedByItsHost(t *testing.T) {
	r := newRig(t, "grants: [web.test:8443]")
	equal(t, r.Lookup("_8443._https.web.test", dns.TypeHTTPS), "NOERROR")
	equal(t, r.Lookup("_8443._https.edge.test", dns.TypeHTTPS), "NXDOMAIN")
	equal(t, r.Lookup("_8443._https.web.test", dns.TypeTXT), "NXDOMAIN")
	equal(t, r.Asked(), nil)
	r.WantDenials("edge.test dns not-granted", "_8443._https.web.test dns not-granted")
}

func TestNegativeAnswers(t *testing.T) {
	r := newRig(t, "grants: [web.test]")
	for _, name := range []string{"web.test.", "edge.test."} {
		reply := r.ExchangeDNS("udp", new(dns.Msg).SetQuestion(name, dns.TypeAAAA))
		if len(reply.Ns) != 1 || reply.Ns[0].Header().Rrtype != dns.TypeSOA || reply.Ns[0].Header().Ttl != 0 {
			t.Errorf("want an SOA that forbids caching, got %v", reply)
		}
	}
	query := new(dns.Msg).SetQuestion("web.test.", dns.TypeA).SetEdns0(1232, false)
	query.IsEdns0().SetVersion(1)
	reply := r.ExchangeDNS("udp", query)
	if reply.Rcode != dns.RcodeBadVers || reply.IsEdns0().Version() != 0 || reply.CheckingDisabled || len(reply.Answer) > 0 {
		t.Errorf("want BADVERS, got %v", reply)
	}
}

func TestAddressesThatCannotBeOpenedAreNotGiven(t *testing.T) {
	r := newRig(t, "grants: [web.test]", func(c *Config) {
		c.AddToRuleset = func(string, []netip.Addr) error { return errors.New("the set is full") }
	})
	equal(t, r.Lookup("web.test", dns.TypeA), "SERVFAIL")
	equal(t, r.Lookup("web.test", dns.TypeA), "SERVFAIL")
	r.WantDenials("web.test dns limit")
}

func TestNoUpstream(t *testing.T) {
	r := newRig(t, "grants: [web.test]", func(c *Config) { c.Host.Servers = nil })
	equal(t, r.Lookup("web.test", dns.TypeA), "SERVFAIL")
	equal(t, len(r.Warnings.List()), 1)
}

func FuzzQuery(f *testing.F) {
	for _, name := range []string{"web.test.", "WEB.test.", "edge.test.", ".", "2.0.0.192.in-addr.arpa.", "_a._tcp.web.test."} {
		f.Add(must(new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(1232, true).Pack()))
	}
	f.Add(make([]byte, 12))
	r := newRig(f, "grants: [web.test]")
	f.Fuzz(func(t *testing.T, message []byte) {
		q, ok := parseQuery(message)
		if !ok {
			return
		}
		answer, _ := r.resolve(&q, func(asked hostdns.Question) (hostdns.Answer, error) {
			if !dns.IsSubDomain("web.test.", asked.Name+".") {
				t.Errorf("%q went upstream", asked.Name)
			}
			return hostdns.Fixed(asked.Type, netip.MustParseAddr("203.0.113.10")), nil
		})
		packed := q.reply(answer)
		var reply dns.Msg
		if err := reply.Unpack(packed); err != nil || !reply.Response || !slices.Equal(packed[:2], message[:2]) || len(packed) > q.size {
			t.Errorf("bad reply %x: %v", packed, err)
		}
	})
}
