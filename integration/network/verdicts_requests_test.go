//go:build integration

package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// Like verdicts_model_test.go, this states docs/policy.md with none of the product's code.
// The hosts have different addresses, so that no grant of one reaches the other.

var (
	ruledSites   = []string{"https://web.example", "http://web.example", "https://other.example"}
	ruledMethods = []string{"GET", "HEAD", "POST", "DELETE"}
)

// request is also a rule, whose path is a pattern. A rule with no method and no path is a grant of the whole port.
type request struct{ method, site, path, binary string }

func (r request) String() string { return strings.TrimSpace(r.method + " " + r.site + r.path) }

// entry is a rule as a policy has it. Only the long form can name a binary.
func (r request) entry() string {
	if r.binary == "" {
		return strconv.Quote(r.String())
	}
	scheme, host, _ := strings.Cut(r.site, "://")
	return fmt.Sprintf("{host: %s, ports: %d, binary: %q, http: [%q]}",
		host, map[string]int{"http": 80, "https": 443}[scheme], r.binary, strings.TrimSpace(r.method+" "+r.path))
}

func drawRequest(random *rand.Rand, methods []string, segments string) request {
	r := request{method: oneOf(random, methods), site: oneOf(random, ruledSites)}
	for range 1 + random.IntN(3) {
		r.path += "/" + oneOf(random, strings.Fields(segments))
	}
	return r
}

func matches(pattern, path string) bool {
	return regexp.MustCompile("^" + strings.NewReplacer("/**", "(/[^/]+)*", "*", "[^/]*").Replace(pattern) + "$").MatchString(path)
}

func (r request) covers(sent request, deny bool) bool {
	path := strings.ReplaceAll(sent.path, "%61", "a")
	if deny {
		path = strings.ToLower(path)
	}
	return r.site == sent.site && (r.method == "" || r.method == sent.method || r.method == "GET" && sent.method == "HEAD") &&
		(matches(cmp.Or(r.path, "/**"), path) && !sent.isAmbiguous() || sent.isAmbiguous() && (deny || r.path == ""))
}

func (r request) isAmbiguous() bool { return strings.Contains(r.path, "..") }

type randomRules struct{ grants, deny []request }

func drawRules(random *rand.Rand) (p randomRules) {
	draw := func() request { return drawRequest(random, append([]string{""}, ruledMethods...), "a b a* * ** **") }
	for _, site := range ruledSites { // Every connection opens, so that the verdicts are on requests.
		p.grants = append(p.grants, oneOf(random, []request{{"", site, "", ""}, {"GET", site, "/a", ""}, {"POST", site, "/b/**", ""}}))
	}
	for range random.IntN(20) {
		rule := draw()
		rule.binary = drawBinary(random)
		p.grants = append(p.grants, rule)
	}
	for range random.IntN(6) {
		p.deny = append(p.deny, draw())
	}
	return p
}

func (p randomRules) String() string {
	list := func(rules []request) (text string) {
		for _, rule := range rules {
			text += "\n    " + rule.entry() + ","
		}
		return text
	}
	return fmt.Sprintf("network:\n  grants: [%s]\n  deny: [%s]\n", list(p.grants), list(p.deny))
}

// reason is empty for a request that is allowed.
func (p randomRules) reason(sent request) string {
	switch {
	case slices.ContainsFunc(p.deny, func(r request) bool { return r.covers(sent, true) }):
		return "deny-rule"
	case slices.ContainsFunc(p.grants, func(r request) bool { return r.covers(sent, false) && fitsClient(r.binary) }):
		return ""
	case slices.ContainsFunc(p.grants, func(r request) bool { return r.covers(sent, false) }):
		return "binary-not-granted"
	}
	return "request-not-granted"
}

// requester sends each line's request on a connection that it keeps for the site, and prints why it was refused.
// A body comes in hexadecimal.
const requester = `
import http.client, ssl
kept, context = {}, ssl.create_default_context()
print("ready")
for line in sys.stdin:
    method, site, path, *body = line.split()
    scheme, host = site.split("://")
    if site not in kept: kept[site] = http.client.HTTPSConnection(host, context=context) if scheme == "https" else http.client.HTTPConnection(host)
    kept[site].request(method, path, *map(bytes.fromhex, body))
    answer = kept[site].getresponse()
    answer.read()
    print(answer.getheader("Postern-Denied", ""))`

// send returns why the requester's request was refused, and whether the server got it.
func send(run *harness.Live, sent request, body string) (reason string, arrived bool) {
	before := harness.Lab.Web.Count()
	reason = run.Ask(fmt.Sprintf("%s %s %s %x", sent.method, sent.site, sent.path, body))
	return reason, harness.Lab.Web.Count() > before
}

func TestModelExplainAndProxyGiveOneVerdictOnRequests(t *testing.T) {
	outer := harness.New(t)
	random, explainer := outer.Random(), outer.Server("--prepare", "0")
	var seen []tally
	harness.EachCaller(t, func(h *harness.Host) {
		counts := tally{}
		for n := 0; n < harness.Size(4, 300) && !h.Failed(); n++ {
			policy, denials := drawRules(random), map[string]int{}
			file := h.Write("policy.yaml", policy.String())
			run := h.Start("-q -p "+file, harness.PythonArgv(requester)...)
			var sent request
			for range attemptsEach {
				sent = drawRequest(random, ruledMethods, "a a a b b b ab A %61 ..")
				want := policy.reason(sent)
				counts[cmp.Or(want, answered)]++
				got, arrived := send(run, sent, "")
				explained := explain(explainer, policy, harness.Object{"destination": sent.String()})
				if got != want || explained != (explanation{want == "", want}) || arrived != (want == "") {
					h.Errorf("%s: want %q; the run says %q, explain says %+v, and arrived is %v", sent, want, got, explained, arrived)
				}
				if want != "" {
					denials[sent.String()+" "+want]++
				}
			}
			h.Postern("explain", "-p", file, "--binary", client, sent.String()).Exits(min(1, len(policy.reason(sent))))
			run.Wait().Exits(0)
			if recorded := deniedRequests(h, run.File); !maps.Equal(recorded, denials) {
				h.Errorf("want the denials %v, got %v", denials, recorded)
			}
			if h.Failed() {
				h.Logf("policy %d:\n%s", n, policy)
			}
		}
		counts.report(h)
		seen = append(seen, counts)
	})
	expectEach(t, seen, answered, "deny-rule", "request-not-granted", "binary-not-granted")
}

// deniedRequests counts a result's denials by request and reason.
func deniedRequests(h *harness.Host, file string) map[string]int {
	var result struct {
		Network struct {
			Denied []struct {
				Method, Host, Path, Reason string
				Port, Count                int
			}
		}
	}
	h.Must(json.Unmarshal([]byte(h.Read(file)), &result))
	counts := map[string]int{}
	for _, d := range result.Network.Denied {
		site := map[int]string{80: "http://", 443: "https://"}[d.Port] + d.Host
		counts[request{d.Method, site, d.Path, ""}.String()+" "+d.Reason] += d.Count
	}
	return counts
}
