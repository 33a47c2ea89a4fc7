//go:build integration

package release

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestActionGrantsRequestsAndKeepsATokenOutside(t *testing.T) {
	const host, token = "action-api.example", "tok-0d5b7e19c3a8f264"
	j := newJob(t)
	j.Records(host + " A " + lab.Web4)
	harness.Lab.Web.HandleFunc(host+"/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	j.Env = append(j.Env, "TOKEN="+token, "FORKED=")
	out := j.do(inputs{
		"allow": "GET,POST https://" + host + "/repos/**", "deny": "POST https://" + host + "/repos/locked",
		"secrets": "TOKEN@" + host + "\nFORKED@" + host, "run": `
			echo "$TOKEN" >seen
			ask() { curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $TOKEN" -X "$1" "https://` + host + `$2"; }
			ask POST /repos/app; ask POST /repos/locked; ask PUT '/repos/app?in-the-query'`,
	}).Exits(0).Says("the secret FORKED is empty")
	out.Expect(strings.Count(out.Out, "200 ") == 1 && strings.Count(out.Out, "403 ") == 2, "one request to pass")
	out.Expect(len(j.Read("seen")) > 1 && !strings.Contains(j.Read("seen"), token), "a placeholder inside")
	summary := j.summary().Says("`deny-rule` | `1` | `POST` | `/repos/locked` |", "`PUT` | `/repos/app` |", "| requests |")
	summary.Expect(!strings.Contains(summary.Out, "in-the-query"), "no query")
	j.do(inputs{"secrets": "TOKEN@" + host + "=x", "run": "true"}).Exits(125).Says("NAME@HOST")
}

func TestActionTakesAnUpstreamAuthorityThatNoStepRewrote(t *testing.T) {
	j := newJob(t)
	j.Write("ca.pem", j.Read(lab.CABundle))
	j.Exec("chown", "nobody:", "ca.pem").Exits(0)
	j.Replace(lab.CABundle, "")
	with := inputs{"allow": "GET https://web.example/", "read": ".", "run": "curl -fsS https://web.example"}
	j.do(with).Fails().Says("cannot verify the certificate of web.example")
	with["upstream-ca"] = "ca.pem"
	j.do(with).Exits(0).Says("hello from web.example")
	j.do(inputs{"run": "echo >>ca.pem"}).Exits(0)
	j.do(with).Exits(125).Says("may have rewritten the upstream-ca")
}

func TestActionLearnsRequests(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"learn": "true", "learn-requests": "web.example", "run": "curl -fsS -o /dev/null https://web.example/bytes/1"}).Exits(0)
	j.Exec("sh", "-ec", `. "$0"; "$binary" suggest "$result"`, j.commandFile("output")).Exits(0).Says("GET", "/bytes/1")
}
