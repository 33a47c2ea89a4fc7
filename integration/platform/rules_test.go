//go:build integration

package platform

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestAPackageHasRulesAndACredentialThatStaysOutside(t *testing.T) {
	const token = "key_Zq81LmXw4Tb7Rk2Vn9Cs5Hy3"
	harness.EachStore(t, func(h *harness.Host) {
		api := harness.NewID() + ".example"
		h.Records(api + " A " + lab.Web4)
		harness.Lab.Web.Handle(api+"/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Private-Token") == token)
		}))
		h.Install(fmt.Sprintf("auth: [{name: TOKEN, hosts: [%[1]s], headers: [Private-Token]}]\n"+
			"policy: {network: {grants: ['GET https://%[1]s/v1/**'], deny: [{host: %[1]s, http: /v1/admin}]}}", api),
			"--auth", "TOKEN=file:"+h.Write("token", token+"\n"))
		curl := `curl -sf -H "Private-Token: $TOKEN" https://` + api

		h.Call(`case $TOKEN in *Zq81*) exit 1;; esac; ` + curl + "/v1/items").Prints("true")
		h.Call(curl+"/v1/items -d x").Denied(api, "request-not-granted").Fails()
		h.Call(curl + "/v1/admin").Fails()
	})
}

func TestAnAdditionCanHaveRules(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("")
		h.Admin("set", harness.Installation, "--additions", h.Write("additions.yaml",
			"network: {grants: [{host: other.example, http: ['GET /']}, {host: git.example, git: [{repo: a/b, push: refs/heads/x}]}]}")).
			Exits(0)
		h.Admin("show", harness.Installation).Says("refs/heads/x")
		h.Call("curl -sf https://other.example/").Prints("hello from other.example")
		h.Call("curl -sf https://other.example/ -d x").Denied("other.example", "request-not-granted").Fails()
	})
}

func TestALiveRunKeepsItsOtherGrantsAtItsFirstRule(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("policy: {network: {grants: [web.example]}}")
		h.Admin("set", harness.Installation, "--add", "other.example").Exits(0)
		live := h.Start("--installation "+harness.Installation, "sh", "-c",
			"echo ready; while read args; do curl -sSfo /dev/null $args 2>&1 && echo reached; done")
		expect := func(args, want string) {
			h.Helper()
			if got := live.Ask(args); !strings.HasPrefix(got, want) {
				h.Errorf("curl %s: %s", args, got)
			}
		}
		expect("https://other.example/ -X POST", "reached")
		h.Admin("set", harness.Installation, "--remove", "other.example", "--add", "GET https://other.example/").
			Exits(0).Says(`"partial"`, "NOT_ENFORCED")
		expect("https://other.example/ -X POST", "curl: (")
		expect("https://web.example/", "reached")
		h.Admin("set", harness.Installation, "--remove", "GET https://other.example/").Exits(0).Says(`"updated"`)
		live.Wait().Exits(0)
	})
}
