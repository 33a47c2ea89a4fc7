//go:build integration

package requests

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// sharedServer has two names at one address, and answers every request below /v1/.
// A command finds the names in $API and $WEB, and policies can have those words too.
type sharedServer struct {
	*harness.Host
	api, web string
	checked  int
}

func newSharedServer(h *harness.Host) *sharedServer {
	id := harness.NewID()
	s := &sharedServer{h, "api." + id + ".example", "web." + id + ".example", len(harness.Lab.Web.Requests())}
	for _, name := range []string{s.api, s.web} {
		h.Records(name + " A " + lab.Web4)
		harness.Lab.Web.HandleFunc(name+"/v1/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Method, r.URL.Path) })
	}
	return s
}

func (s *sharedServer) expand(text string) string {
	return strings.NewReplacer("$API", s.api, "$WEB", s.web, "$ADDR", lab.Web4).Replace(text)
}

// policy writes a file with this network section, and returns its path.
func (s *sharedServer) policy(section string) string {
	return s.Write(harness.NewID()+".yaml", s.expand("network: {"+section+"}"))
}

func (s *sharedServer) run(section, script string) harness.Result {
	s.Helper()
	return s.Run("-p "+s.policy(section), "sh", "-c", s.expand(script))
}

// reached checks the HOST/PATH of every request that the server has got since the last call.
func (s *sharedServer) reached(want ...string) {
	s.Helper()
	got := harness.Lab.Web.Requests()[s.checked:]
	s.checked += len(got)
	if s.expand(strings.Join(want, " ")) != strings.Join(got, " ") {
		s.Errorf("the server got %q, want %q", got, want)
	}
}

const (
	onlyOK     = `grants: ["GET https://$API/v1/ok/**", "GET http://$API/v1/ok/**"]`
	besideWeb  = `grants: ["GET https://$API/v1/ok/**", "GET http://$API/v1/ok/**", $WEB]`
	noDeletion = `access: unrestricted, deny: ["DELETE https://$API/**", "DELETE http://$API/**"]`
)

func TestNoOtherNameGetsRoundARule(t *testing.T) {
	// With -k, the command does not care whose certificate it is shown.
	ways := []string{
		`https://$API/v1/no`,
		`--http1.1 https://$API./v1/no`,
		`http://$API/v1/no`,
		`http://$API:443/v1/no`,
		`-H "Host: $API" https://$ADDR/v1/no`,
		`-H "Host: $API" http://$ADDR/v1/no`,
		`https://$ADDR/v1/no`,
		`--http1.0 -H Host: http://$API/v1/no`,
		`-H "Host: $WEB" https://$API/v1/no`,
		`--http1.1 -H "Host: $WEB" https://$API/v1/no`,
		`-H "Host: $API" --resolve $WEB:443:$ADDR https://$WEB/v1/no`,
		`-H "Host: $API" --resolve made-up.example:443:$ADDR https://made-up.example/v1/no`,
		`--request-target http://$API/v1/no -H "Host: $WEB" http://$API`,
		`--request-target http://$WEB/v1/no http://$API`,
	}
	script := "getent hosts $API >/dev/null\n"
	for _, way := range ways {
		script += "curl -sk -o /dev/null -w '%{http_code} ' -X DELETE " + way + "\n"
	}
	harness.EachCaller(t, func(h *harness.Host) {
		s := newSharedServer(h)
		for section, reason := range map[string]string{besideWeb: "request-not-granted", noDeletion: "deny-rule"} {
			r := s.run(section, script+"curl -sf https://$API/v1/ok/1 >&2").Denied(s.api, reason).Denied(s.web, "name-mismatch")
			statuses := strings.Fields(r.Out)
			refused := slices.DeleteFunc(slices.Clone(statuses), func(status string) bool { return status != "403" && status != "000" })
			r.Exits(0).Expect(len(refused) == len(ways), "every way to be refused")
			s.reached("$API/v1/ok/1")
		}
		s.run("access: unrestricted", script).Exits(0)
		// The server itself refuses plain HTTP on its TLS port.
		if got := harness.Lab.Web.Requests()[s.checked:]; len(got) != len(ways)-1 {
			h.Errorf("without rules, the server got only %q", got)
		}
	})
}

func TestEveryRequestOnAConnectionNamesItsHost(t *testing.T) {
	s := newSharedServer(harness.New(t))
	for _, target := range []string{"--http1.1 https://$API", "--http2 https://$API", "http://$API"} {
		get := ` -s -o /dev/null -w '%{http_code}:%{num_connects} ' ` + target + `/v1/ok/1 `
		script := "getent hosts $WEB >/dev/null; curl" + get + "--next -H 'Host: $WEB'" + get + "--next" + get
		s.run(besideWeb, script).Denied(s.web, "name-mismatch").Prints("200:1 403:0 200:0")
		s.reached("$API/v1/ok/1", "$API/v1/ok/1")
		s.run("grants: [$API, $WEB]", script).Prints("200:1 200:0 200:0")
		s.reached("$API/v1/ok/1", "$WEB/v1/ok/1", "$API/v1/ok/1")
	}
}

func TestANameLendsItsRulesOnlyToItsOwnAddresses(t *testing.T) {
	s := newSharedServer(harness.New(t))
	const section = `grants: ["GET http://$ADDR/v1/ok/**", "POST http://$API/**"]`
	s.run(section, `curl -sf -X POST --resolve $API:80:$ADDR http://$API/v1/no`).Denied(s.api, "request-not-granted").Fails()
	s.reached()
	s.run(section, `curl -sf -X POST http://$API/v1/no`).Prints("POST /v1/no")
}

func TestAHostWithoutRulesShowsItsOwnCertificate(t *testing.T) {
	s := newSharedServer(harness.New(t))
	const issuer = `curl -sv https://%s/v1/ok/1 2>&1 | grep issuer:`
	own := s.Exec("sh", "-c", fmt.Sprintf(issuer, s.web)).Exits(0).Out
	r := s.run(besideWeb, fmt.Sprintf(issuer+"; "+issuer, s.api, s.web))
	ofAPI, ofWeb, _ := strings.Cut(r.Out, "\n")
	r.Exits(0).Expect(ofWeb == own && ofAPI+"\n" != own, "the issuer %q for the second host only", own)
	for _, flow := range r.Network.Allowed {
		r.Expect((flow.Requests == 1) == (flow.Host == s.api), "a count only for the decrypted host, got %+v", flow)
	}
}

func TestOnlyHTTPPassesAPortWithRules(t *testing.T) {
	const script = `
def attempt(port, first, kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as s:
        s.settimeout(10)
        try:
            s.connect(("web.example", port))
            if first: s.send(first)
            print("answered" if s.recv(99) else "refused")
        except ConnectionError:
            print("refused")
attempt(7, b"\x00\x01binary")
attempt(7, b"SSH-2.0-client\r\n")
attempt(7, b"GET /v1/no\r\n")
attempt(7, b"CONNECT other.example:7 HTTP/1.1\r\n\r\n")
attempt(7, b"CONNECT web.example:7 HTTP/1.1\r\n\r\n")
attempt(7, b"\xc0\x00\x00\x00\x01", socket.SOCK_DGRAM)
if sys.argv[1:]: attempt(2525, b"")`
	s := newSharedServer(harness.New(t))
	const rest = `"udp://web.example:7", "other.example:7"`
	const whole = `grants: ["web.example:7", "web.example:2525", ` + rest + `]`
	s.Python("-p "+s.policy(whole), script, "greeting").Prints(strings.Repeat("answered\n", 7))
	s.Python("-p "+s.policy(`grants: ["GET http://web.example:7/**", "GET http://web.example:2525/**", `+rest+`]`), script, "greeting").
		Denied("web.example", "request-not-granted").Prints(strings.Repeat("refused\n", 7))
	s.Python("-p "+s.policy(whole+`, deny: ["DELETE http://web.example:7/**"]`), script).
		Denied("web.example", "deny-rule").Prints(strings.Repeat("refused\n", 6))
}

func TestRequestsAreCountedAndNoQueryOrHeaderIsRecorded(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := newSharedServer(h)
		h.Write("script", s.expand(`curl -s -o /dev/null -H "X-Note: private" "https://$API/v1/{ok/1,no,ok/2,no,ok/3}?private" >/dev/null
			echo ready; cat`))
		run := h.Start("--read . --events events -p "+s.policy(onlyOK), "sh", h.Path("script"))
		live := h.Postern("inspect", "--json", run.ID).Exits(0).Out
		r := run.Wait()
		allowed, denied := r.Network.Allowed, r.Network.Denied
		r.Expect(len(allowed) == 1 && allowed[0].Requests == 3 && allowed[0].Connections == 1, "3 requests, got %+v", allowed)
		r.Expect(len(denied) == 1 && denied[0].Count == 2, "2 denials, got %+v", denied)
		for _, text := range []string{live, h.Read(run.File), h.Read("events"), r.Err} {
			r.Expect(strings.Contains(text, "/v1/no") && !strings.Contains(text, "private"), "the path alone in %s", text)
		}
	})
}

func TestRulesOnLocalhost(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go http.Serve(listener, harness.Lab.Web) //nolint:errcheck // it ends when closed
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	harness.EachCaller(t, func(h *harness.Host) {
		s := newSharedServer(h)
		s.run(`grants: ["GET http://localhost:`+port+`/bytes/1", "GET http://$API:`+port+`/**"]`, `
			get() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
			for host in localhost 127.0.0.1 [::1]; do get http://$host:`+port+`/bytes/1; get http://$host:`+port+`/bytes/2; done
			get -H "Host: $API" http://localhost:`+port+`/bytes/2`).
			Denied("localhost", "request-not-granted").Prints("200 403 200 403 200 403 403")
		s.reached("localhost:"+port+"/bytes/1", "127.0.0.1:"+port+"/bytes/1", "[::1]:"+port+"/bytes/1")
	})
}

func TestEachBinaryHasItsOwnRules(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		s := newSharedServer(h)
		const script = `for path in curl python; do
			curl -sf https://$API/v1/$path
			python3 -c "import urllib.request as u; print(u.urlopen('https://$API/v1/$path').status)" 2>/dev/null
		done; true`
		const forCurl = `{host: $API, binary: /usr/bin/curl, http: [GET /v1/curl]}`
		s.run(`grants: [`+forCurl+`, {host: $API, binary: /usr/bin/python3, http: [GET /v1/python]}]`,
			"PATH=/usr/bin; "+script).Denied(s.api, "binary-not-granted").Prints("GET /v1/curl\n200")
		s.reached("$API/v1/curl", "$API/v1/python")
		s.run(`grants: [`+forCurl+`]`, script).Denied(s.api, "binary-not-granted").Prints("GET /v1/curl")
		s.reached("$API/v1/curl")
	})
}
