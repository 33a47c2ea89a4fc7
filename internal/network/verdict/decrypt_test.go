package verdict

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const (
	ruled       = `grants: ["GET https://api.test/ok/**"]`
	shared      = `grants: ["GET https://api.test/ok/**", web.test]`
	noDeleting  = `access: unrestricted, deny: ["DELETE https://api.test/**"]`
	ruledByAddr = `grants: ["GET https://203.0.113.10/ok/**", "POST https://api.test/**", web.test]`
	ruledLocal  = `grants: ["GET https://localhost/ok/**"]`
)

// treatment says what the relay does with a connection.
func treatment(v Verdict) string {
	switch {
	case !v.Allowed:
		return describe(v.Decision)
	case v.Decrypt == Never:
		return "carried"
	case v.Site == (Site{}):
		return "undecided"
	}
	return "decrypted for " + v.Site.Host
}

func TestWhichConnectionsAreDecrypted(t *testing.T) {
	api, both := names("api.test"), names("api.test", "web.test")
	opens := func(resolved []Name, given ...string) Facts {
		return Facts{Names: resolved, Hosts: given, Opening: TLSOrHTTP}
	}
	for _, c := range []struct {
		name, policy string
		facts        Facts
		want         string
	}{
		{"before the first bytes", ruled, Facts{Names: api}, "undecided"},
		{"its name", ruled, opens(api, "API.test."), "decrypted for api.test"},
		{"no name", ruled, opens(api), "decrypted for api.test"},
		{"its address", ruled, opens(api, "203.0.113.10"), "decrypted for api.test"},
		{"another name", ruled, opens(api, "web.test"), "name-mismatch web.test"},
		{"another protocol", ruled, Facts{Names: api, Opening: OtherProtocol}, "request-not-granted api.test"},
		{"unreadable", ruled, Facts{Names: api, Opening: TLSOrHTTP, Unreadable: true}, "name-mismatch"},
		{"a tunnel to it", shared, Facts{Names: names("web.test"), Hosts: hosts("api.test"), TunnelPort: 443, Opening: TLSOrHTTP},
			"name-mismatch api.test:443"},
		{"a tunnel through it", shared, Facts{Names: api, Hosts: hosts("web.test"), TunnelPort: 443, Opening: TLSOrHTTP},
			"request-not-granted api.test"},

		{"a neighbour", shared, opens(both, "web.test"), "carried"},
		{"a neighbour that was not looked up", shared, opens(api, "web.test"), "name-mismatch web.test"},
		{"at a neighbour's address", shared, opens(names("web.test"), "api.test"), "name-mismatch api.test"},
		{"no name beside a neighbour", shared, opens(both), "decrypted for api.test"},
		{"both names", shared, opens(both, "web.test", "api.test"), "decrypted for api.test"},
		{"a wider grant", `grants: ["GET https://api.test/ok/**", api.test]`, opens(api, "api.test"), "carried"},

		{"a deny rule", noDeleting, opens(api, "api.test"), "decrypted for api.test"},
		{"a deny rule and no look-up", noDeleting, opens(nil, "api.test"), "decrypted for api.test"},
		{"a deny rule and a made-up name", noDeleting, opens(api, "x.test"), "name-mismatch x.test"},
		{"a deny rule and another protocol", noDeleting, Facts{Names: api, Opening: OtherProtocol}, "deny-rule api.test"},
		{"a deny rule and QUIC", noDeleting, Facts{Names: api, Protocol: policy.UDP}, "deny-rule api.test"},
		{"a deny rule and only QUIC", `grants: ["udp://api.test:443"], deny: ["DELETE https://api.test/1"]`,
			Facts{Names: api, Protocol: policy.UDP}, "deny-rule api.test"},
		{"a deny rule and other UDP", noDeleting, Facts{Names: api, Port: 123, Protocol: policy.UDP}, "carried"},
		{"a deny rule on another port", noDeleting, Facts{Names: api, Port: 22, Opening: OtherProtocol}, "carried"},
		{"a deny rule on another host", noDeleting, opens(names("web.test"), "web.test"), "carried"},

		{"an address", ruledByAddr, opens(nil), "decrypted for 203.0.113.10"},
		{"an address under a granted name", ruledByAddr, opens(nil, "web.test"), "name-mismatch web.test"},
		{"localhost", ruledLocal, Facts{Addr: netip.MustParseAddr("127.0.0.1"), Hosts: hosts("localhost"), Opening: TLSOrHTTP},
			"decrypted for localhost"},
		{"a stand-in", ruled, Facts{Proxied: true, Addr: netip.MustParseAddr("198.18.0.1"), Names: api, Opening: TLSOrHTTP},
			"decrypted for api.test"},
	} {
		if got := treatment(Connection(rulesOf(t, c.policy), complete(c.facts))); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestACredentialsHostKeepsItsOtherProtocols(t *testing.T) {
	rules := NewRules(rulesOf(t, web).Network, policy.Credential{Hosts: hosts("web.test")})
	for opening, want := range map[Opening]string{TLSOrHTTP: "decrypted for web.test", OtherProtocol: "carried"} {
		if got := treatment(Connection(rules, complete(Facts{Names: names("web.test"), Opening: opening}))); got != want {
			t.Errorf("opening %d: got %q, want %q", opening, got, want)
		}
	}
}

// decrypting returns the facts of a connection that rules have had decrypted.
func decrypting(t *testing.T, rules *Rules, resolved []Name, given ...string) *Facts {
	t.Helper()
	f := complete(Facts{Names: resolved, Hosts: given, Opening: TLSOrHTTP})
	if f.Site = Connection(rules, f).Site; f.Site == (Site{}) {
		t.Fatalf("%v at the address of %v is not decrypted", given, resolved)
	}
	return f
}

// requestOf reads "METHOD HOST PATH".
func requestOf(text string) Request {
	words := strings.Split(text, " ")
	return Request{HTTPRequest: policy.HTTPRequest{Method: words[0], Path: words[2]}, Host: words[1]}
}

func TestOnRequest(t *testing.T) {
	api, both := names("api.test"), names("api.test", "web.test")
	for _, c := range []struct {
		policy               string
		resolved             []Name
		first, request, want string
	}{
		{ruled, api, "api.test", "GET api.test /ok/1", "allowed api.test"},
		{ruled, api, "api.test", "GET API.test.:443 /ok/1", "allowed api.test"},
		{ruled, api, "api.test", "GET api.test /no", "request-not-granted api.test"},
		{ruled, api, "api.test", "GET api.test:8443 /ok/1", "name-mismatch api.test"},
		{ruled, api, "api.test", "GET 203.0.113.10 /ok/1", "name-mismatch 203.0.113.10"},
		{ruled, api, "api.test", "GET [2001:db8::1]:443 /ok/1", "name-mismatch 2001:db8::1"},
		{ruled, api, "api.test", "GET api.test:443:1 /ok/1", "name-mismatch api.test:443:1"},
		{ruled, api, "api.test", "GET  /ok/1", "name-mismatch"},
		{shared, both, "api.test", "GET web.test /ok/1", "name-mismatch web.test"},
		{noDeleting, api, "api.test", "PUT api.test /1", "allowed api.test"},
		{noDeleting, api, "api.test", "DELETE api.test /1", "deny-rule api.test"},
		{noDeleting, nil, "api.test", "PUT api.test /1", "allowed api.test"},
		{noDeleting, nil, "api.test", "DELETE api.test /1", "deny-rule api.test"},
		{noDeleting, api, "api.test", "CONNECT api.test:443 ", "request-not-granted api.test"},
		{ruledByAddr, api, "api.test", "POST api.test /1", "allowed api.test"},
		// A name lends its rules only to its own addresses.
		{ruledByAddr, nil, "api.test", "POST api.test /1", "request-not-granted api.test"},
		{ruledByAddr, nil, "api.test", "GET api.test /ok/1", "allowed api.test"},
		{`grants: ["https://203.0.113.10/ok/**"], deny: ["DELETE https://api.test/**"]`, api, "203.0.113.10",
			"DELETE 203.0.113.10 /ok/1", "deny-rule api.test"},
	} {
		rules := rulesOf(t, c.policy)
		if got := describe(OnRequest(rules, decrypting(t, rules, c.resolved, c.first), requestOf(c.request))); got != c.want {
			t.Errorf("%s, %v, %s: got %q, want %q", c.policy, c.resolved, c.request, got, c.want)
		}
	}
}

func TestTheServerNameMustBeTheSites(t *testing.T) {
	rules, request := rulesOf(t, shared), requestOf("GET api.test /ok/1")
	request.ServerName = "web.test"
	if got := describe(OnRequest(rules, decrypting(t, rules, names("api.test")), request)); got != "name-mismatch web.test" {
		t.Errorf("got %q", got)
	}
}

func TestADecryptedConnectionUnderNewRules(t *testing.T) {
	for _, c := range []struct {
		resolved   []Name
		next, want string
	}{
		{names("api.test"), "grants: [api.test]", "decrypted for api.test"},
		{names("api.test"), web, "not-granted api.test"},
		{names("api.test"), "access: unrestricted, deny: [api.test]", "deny-rule api.test"},
		{nil, "access: unrestricted", "decrypted for api.test"},
		{nil, "grants: [api.test]", "not-granted api.test"}, // The address was never that name's.
	} {
		f := decrypting(t, rulesOf(t, noDeleting), c.resolved, "api.test")
		if got := treatment(Connection(rulesOf(t, c.next), f)); got != c.want {
			t.Errorf("%v, %s: got %q, want %q", c.resolved, c.next, got, c.want)
		}
	}
}

func TestWouldDenyRequest(t *testing.T) {
	learn, ofAPI := policy.Flag{Name: "learn"}, policy.Flag{Name: "learn-requests", Value: "api.test"}
	for _, c := range []struct {
		rules   *Rules
		request string
		want    []string
	}{
		{rulesOf(t, ruled), "GET api.test /no", nil},
		{rulesOf(t, ruled, learn), "GET api.test /ok/1", nil},
		{rulesOf(t, ruled, learn), "GET api.test /no", []string{"request-not-granted api.test"}},
		{rulesOf(t, ruled, learn, ofAPI), "GET api.test /ok/1", nil},
		{rulesOf(t, "grants: [api.test]", learn, ofAPI), "GET api.test /1", []string{"request-not-granted api.test"}},
		{rulesOf(t, "", learn, ofAPI), "GET api.test /1", []string{"request-not-granted api.test"}},
	} {
		got := WouldDenyRequest(c.rules, decrypting(t, c.rules, names("api.test"), "api.test"), requestOf(c.request))
		if !slices.EqualFunc(got, c.want, func(d Decision, text string) bool { return describe(d) == text }) {
			t.Errorf("%v, %s: got %v, want %v", c.rules.Grants(), c.request, got, c.want)
		}
	}
}
