package verdict

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const (
	web       = "grants: [web.test]"
	byAddress = "grants: [203.0.113.10]"
	denying   = "access: unrestricted, deny: [bad.test]"
	onlyGit   = "grants: [{host: web.test, binary: /bin/git}]"
	tunnels   = `grants: [web.test, "edge.test:22", "10.0.0.0/8:22"]`
)

func rulesOf(t *testing.T, section string, flags ...policy.Flag) *Rules {
	t.Helper()
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte("network: {" + section + "}")}, Flags: flags})
	if admitted == nil {
		t.Fatal(report.Errors)
	}
	return NewRules(admitted.Network)
}

func names(asked ...string) (all []Name) {
	for _, name := range asked {
		all = append(all, Name{Asked: name})
	}
	return all
}

func hosts(all ...string) []string { return all }

func runs(exe string) func(string) bool { return func(binary string) bool { return binary == exe } }

// complete fills in the usual destination, TCP to 203.0.113.10:443.
func complete(f Facts) *Facts {
	f.Addr = cmp.Or(f.Addr, netip.MustParseAddr("203.0.113.10"))
	f.Port, f.Protocol = cmp.Or(f.Port, 443), cmp.Or(f.Protocol, policy.TCP)
	return &f
}

// describe gives "allowed" or the reason, then the host and a CONNECT target's port.
func describe(d Decision) string {
	text := string(d.Reason)
	if d.Allowed {
		text = "allowed"
	}
	text = strings.TrimSpace(text + " " + d.Host)
	if d.Port != 0 {
		text += fmt.Sprint(":", d.Port)
	}
	return text
}

func TestConnection(t *testing.T) {
	addr := netip.MustParseAddr
	resolved, standIn := names("web.test"), addr("198.18.0.1")
	for _, c := range []struct {
		name, policy string
		facts        Facts
		want         string
	}{
		{"resolved name", web, Facts{Names: resolved}, "allowed web.test"},
		{"bare address", web, Facts{}, "not-granted"},
		{"other port", web, Facts{Names: resolved, Port: 22}, "port-not-granted web.test"},
		{"other protocol", web, Facts{Names: resolved, Protocol: policy.UDP}, "port-not-granted web.test"},
		{"any granted name will do", web, Facts{Names: names("web.test", "x.test")}, "allowed web.test"},
		{"the latest granted name", `grants: ["*.web.test"]`, Facts{Names: names("a.web.test", "b.web.test")}, "allowed b.web.test"},
		{"the most telling denial", web, Facts{Names: names("web.test", "x.test"), Port: 22}, "port-not-granted web.test"},
		{"guarded address", denying, Facts{Addr: addr("10.0.0.5")}, "guarded-address"},
		{"own address", denying, Facts{Own: []netip.Addr{addr("203.0.113.10")}}, "guarded-address"},
		{"loopback", `grants: ["localhost:443"]`, Facts{Addr: addr("127.0.0.1")}, "allowed localhost"},
		{"a denied name leaves its address open", denying, Facts{Names: names("bad.test")}, "allowed"},
		{"denied under its search domain", "grants: [db], deny: [db.corp.test]",
			Facts{Names: []Name{{"db", "db.corp.test"}}}, "deny-rule db.corp.test"},

		{"granted host", web, Facts{Names: resolved, Hosts: hosts("WEB.test.")}, "allowed web.test"},
		{"other host", web, Facts{Names: resolved, Hosts: hosts("x.test")}, "name-mismatch x.test"},
		{"second host", web, Facts{Names: resolved, Hosts: hosts("web.test", "x.test")}, "name-mismatch x.test"},
		{"first host", web, Facts{Names: resolved, Hosts: hosts("x.test", "web.test")}, "name-mismatch x.test"},
		{"a host opens no address", web, Facts{Hosts: hosts("web.test")}, "not-granted"},
		{"any host at a granted address", byAddress, Facts{Hosts: hosts("x.test")}, "allowed x.test"},
		{"denied host", denying, Facts{Hosts: hosts("bad.test")}, "deny-rule bad.test"},
		{"its address as host", web, Facts{Names: resolved, Hosts: hosts("203.0.113.10")}, "allowed web.test"},
		{"another address as host", web, Facts{Names: resolved, Hosts: hosts("203.0.113.66")}, "name-mismatch 203.0.113.66"},
		{"invalid host", denying, Facts{Hosts: hosts("a\x1b")}, `name-mismatch a\x1b`},
		{"invalid host that does not matter", byAddress, Facts{Hosts: hosts("a\x1b")}, "allowed"},
		{"host without its search domain", web, Facts{Names: resolved, Hosts: hosts("web"), Search: hosts("test")}, "allowed web.test"},
		{"search domain under a wildcard", `grants: ["*.corp.test"]`,
			Facts{Names: names("x.corp.test"), Hosts: hosts("x"), Search: hosts("corp.test")}, "name-mismatch x"},
		{"unreadable", web, Facts{Names: resolved, Unreadable: true}, "name-mismatch"},
		{"unreadable beside a deny entry", denying, Facts{Unreadable: true}, "name-mismatch"},
		{"unreadable at a granted address", byAddress, Facts{Unreadable: true}, "allowed"},

		{"tunnel", tunnels, Facts{Names: resolved, Hosts: hosts("edge.test"), TunnelPort: 22}, "allowed web.test"},
		{"tunnel to another port", tunnels, Facts{Names: resolved, Hosts: hosts("edge.test"), TunnelPort: 25},
			"name-mismatch edge.test:25"},
		{"tunnel to an address", tunnels, Facts{Names: resolved, Hosts: hosts("10.0.0.5"), TunnelPort: 22}, "allowed web.test"},
		{"tunnel to an own address", tunnels,
			Facts{Names: resolved, Hosts: hosts("10.0.0.5"), TunnelPort: 22, Own: []netip.Addr{addr("10.0.0.5")}},
			"name-mismatch 10.0.0.5:22"},
		{"denied tunnel", denying, Facts{Hosts: hosts("bad.test"), TunnelPort: 22}, "deny-rule bad.test:22"},

		{"granted owner", onlyGit, Facts{Names: resolved, Runs: runs("/bin/git")}, "allowed web.test"},
		{"other owner", onlyGit, Facts{Names: resolved, Runs: runs("/bin/curl")}, "binary-not-granted web.test"},
		{"unknown owner", onlyGit, Facts{Names: resolved}, "binary-not-granted web.test"},
		{"an owner that does not matter is not sought", web,
			Facts{Names: resolved, Runs: func(string) bool { panic("the owner was sought") }}, "allowed web.test"},

		{"stand-in", web, Facts{Proxied: true, Addr: standIn, Names: resolved}, "allowed web.test"},
		{"stand-in for no name", denying, Facts{Proxied: true, Addr: standIn}, "not-granted"},
		{"UDP", denying, Facts{Protocol: policy.UDP}, "allowed"},
		{"UDP behind a proxy", denying, Facts{Proxied: true, Protocol: policy.UDP}, "not-granted"},
	} {
		if got := describe(Connection(rulesOf(t, c.policy), complete(c.facts)).Decision); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestHostsAreCheckedOnlyWhereTheyMatter(t *testing.T) {
	for section, want := range map[string]bool{web: true, denying: true, byAddress: false, "access: unrestricted": false} {
		if got := Connection(rulesOf(t, section), complete(Facts{Names: names("web.test")})).CheckHosts; got != want {
			t.Errorf("%s: CheckHosts is %v", section, got)
		}
	}
}

func TestNewRulesOutweighThePreviousVerdict(t *testing.T) {
	for _, c := range []struct {
		next    string
		started bool
		want    string
	}{
		{"", false, "not-granted bad.test"},
		{denying, false, "allowed"}, // Its first bytes are still to be checked.
		{denying, true, "deny-rule bad.test"},
	} {
		f := complete(Facts{Names: names("bad.test"), Started: c.started})
		f.Previous = Connection(rulesOf(t, "access: unrestricted"), f)
		if got := describe(Connection(rulesOf(t, c.next), f).Decision); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestWouldDeny(t *testing.T) {
	for _, c := range []struct {
		facts          Facts
		all, fromHosts []string
	}{
		{Facts{Names: names("web.test"), Hosts: hosts("web.test")}, nil, nil},
		{Facts{Names: names("x.test"), Hosts: hosts("x.test")}, []string{"not-granted x.test"}, nil},
		{Facts{Names: names("web.test", "x.test"), Hosts: hosts("x.test")}, []string{"not-granted x.test"}, []string{"not-granted x.test"}},
		{Facts{Names: names("x.test"), Hosts: hosts("y.test")},
			[]string{"name-mismatch y.test", "not-granted x.test"}, []string{"name-mismatch y.test"}},
	} {
		same := func(got []Decision, want []string) {
			if !slices.EqualFunc(got, want, func(d Decision, text string) bool { return describe(d) == text }) {
				t.Errorf("%v, %v: got %v, want %v", c.facts.Names, c.facts.Hosts, got, want)
			}
		}
		learning := rulesOf(t, web, policy.Flag{Name: "learn"})
		same(WouldDeny(learning, complete(c.facts)), c.all)
		same(WouldDenyHosts(learning, complete(c.facts)), c.fromHosts)
		same(WouldDeny(rulesOf(t, web), complete(c.facts)), nil)
	}
}
