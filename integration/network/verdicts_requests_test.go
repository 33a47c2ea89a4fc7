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
type request struct{ method, site, path string }

func (r request) String() string { return strings.TrimSpace(r.method + " " + r.site + r.path) }

func drawRequest(random *rand.Rand, methods []string, segments string) request {
	r := request{method: oneOf(random, methods), site: oneOf(random, ruledSites)}
	for range 1 + random.IntN(3) {
		r.path += "/" + oneOf(random, strings.Fields(segments))
	}
	return r
}

func (r request) covers(sent request, deny bool) bool {
	pattern := strings.NewReplacer("/**", "(/[^/]+)*", "*", "[^/]*").Replace(cmp.Or(r.path, "/**"))
	path := strings.ReplaceAll(sent.path, "%61", "a")
	if deny {
		path = strings.ToLower(path)
	}
	return r.site == sent.site && (r.method == "" || r.method == sent.method || r.method == "GET" && sent.method == "HEAD") &&
		(regexp.MustCompile("^"+pattern+"$").MatchString(path) && !sent.isAmbiguous() || sent.isAmbiguous() && (deny || r.path == ""))
}

func (r request) isAmbiguous() bool { return strings.Contains(r.path, "..") }

type randomRules struct{ grants, deny []request }

func drawRules(random *rand.Rand) (p randomRules) {
	draw := func() request { return drawRequest(random, append([]string{""}, ruledMethods...), "a b a* * ** **") }
	for _, site := range ruledSites { // Every connection opens, so that the verdicts are on requests.
		p.grants = append(p.grants, oneOf(random, []request{{"", site, ""}, {"GET", site, "/a"}, {"POST", site, "/b/**"}}))
	}
	for range random.IntN(20) {
		p.grants = append(p.grants, draw())
	}
	for range random.IntN(6) {
		p.deny = append(p.deny, draw())
	}
	return p
}

func (p randomRules) String() string {
	list := func(rules []request) (text string) {
		for _, rule := range rules {
			text += fmt.Sprintf("\n    %q,", rule)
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
	case slices.ContainsFunc(p.grants, func(r request) bool { return r.covers(sent, false) }):
		return ""
	}
	return "request-not-granted"
}

// requester sends each line's request on a connection that it keeps for the site, and prints why it was refused.
const requester = `
import http.client
kept = {}
print("ready")
for line in sys.stdin:
    method, site, path = line.split()
    scheme, host = site.split("://")
    if site not in kept: kept[site] = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[scheme](host)
    kept[site].request(method, path)
    answer = kept[site].getresponse()
    answer.read()
    print(answer.getheader("Postern-Denied", ""))`

func TestModelExplainAndProxyGiveOneVerdictOnRequests(t *testing.T) {
	h := harness.New(t)
	random, seen := h.Random(), map[string]int{}
	for n := 0; n < harness.Size(6, 600) && !t.Failed(); n++ {
		policy, denials := drawRules(random), map[string]int{}
		file := h.Write("policy.yaml", policy.String())
		run := h.Start("-q -p "+file, harness.PythonArgv(requester)...)
		for range 50 {
			sent := drawRequest(random, ruledMethods, "a a a b b b ab A %61 ..")
			want, before := policy.reason(sent), len(harness.Lab.Web.Requests())
			seen[want]++
			got := run.Ask(sent.method + " " + sent.site + " " + sent.path)
			arrived := len(harness.Lab.Web.Requests()) > before
			out := h.Postern("explain", "--json", "-p", file, sent.String())
			explained := harness.Decode[struct{ Reason string }](out).Reason
			if got != want || explained != want || arrived != (want == "") || (out.Exit == 0) != arrived {
				h.Errorf("%s: want %q; the run says %q, explain says %q, and arrived is %v", sent, want, got, explained, arrived)
			}
			if want != "" {
				denials[sent.String()+" "+want]++
			}
		}
		run.Wait().Exits(0)
		if recorded := deniedRequests(h, run.File); !maps.Equal(recorded, denials) {
			h.Errorf("want the denials %v, got %v", denials, recorded)
		}
		if t.Failed() {
			t.Logf("policy %d:\n%s", n, policy)
		}
	}
	t.Log(seen)
	if len(seen) != 3 {
		t.Errorf("want every outcome to occur, got %v", seen)
	}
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
		counts[request{d.Method, site, d.Path}.String()+" "+d.Reason] += d.Count
	}
	return counts
}
