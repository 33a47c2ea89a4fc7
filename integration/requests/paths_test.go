//go:build integration

package requests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// statuses runs curl with each of the arguments, in HTTP/1.1 and then in HTTP/2, and prints the statuses.
func (o *origin) statuses(flags string, calls ...string) harness.Result {
	script := "for version in --http1.1 --http2; do\n"
	for _, args := range calls {
		script += "curl -gs --path-as-is -o /dev/null -w '%{http_code} ' $version " + args + "\n"
	}
	return o.Sh(flags, script+"done")
}

// refuses checks that each call gets a 403 for this reason, and that the lab's server hears of none.
func (o *origin) refuses(flags, reason string, calls ...string) {
	o.Helper()
	before := len(harness.Lab.Web.Requests())
	r := o.statuses(flags, calls...)
	r.Prints(strings.TrimSpace(strings.Repeat("403 ", 2*len(calls))))
	r.Expect(!slices.ContainsFunc(r.Network.Denied, func(d harness.Denial) bool { return d.Reason != reason }), "only %s", reason)
	if arrived := harness.Lab.Web.Requests()[before:]; len(arrived) > 0 {
		o.Errorf("the server got %q", arrived)
	}
}

// passes checks that each call reaches the lab's server.
func (o *origin) passes(flags string, calls ...string) {
	o.Helper()
	before := len(harness.Lab.Web.Requests())
	r := o.statuses(flags, calls...)
	r.Exits(0)
	arrived := harness.Lab.Web.Requests()[before:]
	r.Expect(len(arrived) == 2*len(calls), "each request to arrive, got %q", arrived)
}

func urls(paths string) (list []string) {
	for path := range strings.FieldsSeq(paths) {
		list = append(list, "$URL'"+path+"'")
	}
	return list
}

func TestNoSpellingOfAPathLeavesAGrant(t *testing.T) {
	o := newOrigin(t, nil)
	calls := urls(`/pub/../key /pub/%2e%2E/key /pub/..%2Fkey /pub/%252e%252e/key /pub/..;/key /pub/..\key /pub/..%5Ckey
		//pub/a /pub%2Fa /public /key?/pub/ /pub/%00`)
	o.refuses(o.rules("GET /pub/**"), "request-not-granted", calls...)
	o.passes(o.whole(), calls...)
}

func TestNoSpellingOfAPathPassesADenyRule(t *testing.T) {
	o := newOrigin(t, nil)
	flags := o.whole() + " --deny https://" + o.name + "/admin/**"
	calls := urls(`/admin /%61dmin/a /ADMIN/a //admin/a /a/../admin/a /admin;a/b /admin%2Fa /admin\a`)
	o.refuses(flags, "deny-rule", calls...)
	o.passes(flags, urls("/administer /a/admin")...)
	o.passes(o.whole(), calls...)
}

func TestAnAllowedTargetArrivesUnchanged(t *testing.T) {
	o := newOrigin(t, nil)
	const targets = `/npm/@acme%2Fapp /npm/@acme%2fapp /%6Epm/a%20b /npm/a;v=1 /npm/a? /npm/a?b;c=%zz&&../..`
	o.passes(o.rules("GET /npm/**"), append(urls(targets), "-I $URL/npm")...)
	var want []string
	for target := range strings.FieldsSeq(targets) {
		want = append(want, "GET "+target)
	}
	o.got(slices.Repeat(append(want, "HEAD /npm"), 2)...)
	// A server may take this for two segments.
	o.refuses(o.rules("GET /npm/*"), "request-not-granted", "$URL/npm/@acme%2Fapp")
}

func TestNoHeaderOverridesTheMethodOrThePath(t *testing.T) {
	o := newOrigin(t, nil)
	var calls []string
	for _, header := range []string{"X-HTTP-Method-Override", "x-http-method", "X-Method-Override", "X_HTTP_METHOD", "X-Original-URL"} {
		calls = append(calls, fmt.Sprintf("-H '%s: DELETE' $URL/a", header))
	}
	o.refuses(o.rules("GET /a"), "request-not-granted", calls...)
	o.passes(o.whole(), calls...)
}

// Both names have one address, and rules that allow the request.
func TestEachRequestMustNameItsConnectionsHost(t *testing.T) {
	o := newOrigin(t, nil)
	flags := "--env URL -p " + o.Write("both.yaml", `network: {grants: ["GET https://web.example/", "GET https://`+o.name+`/"]}`)
	o.refuses(flags, "name-mismatch", "-H 'Host: web.example' $URL")
	o.passes(flags, "https://web.example", "-H 'Host: "+strings.ToUpper(o.name)+".:443' $URL")

	r := o.Run(flags, "node", "-e", `const session = require("http2").connect(process.env.URL)
const get = host => new Promise(done => session.request({":authority": host}).on("response", done).resume())
;(async () => {
  for (const host of process.argv.slice(1)) {
    const answer = await get(host)
    console.log(answer[":status"], answer["postern-denied"] ?? "-")
  }
  // A client reuses a connection only for the names in its certificate, so it needs no 421.
  console.log(session.socket.getPeerCertificate().subjectaltname)
  session.close()
})()`, o.name, "web.example", o.name)
	r.Prints("200 -\n403 name-mismatch\n200 -\nDNS:" + o.name)
}
