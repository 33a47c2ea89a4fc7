//go:build integration

package server

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const (
	toolManifest = "name: tool\ncommand: [/usr/bin/env]\nworkspaceAdminMayAllowUnrestricted: true\nauth: [TOKEN]\nsettings: [MODE]\n"
	wideCeiling  = `{"network": {"access": "unrestricted", "grants": ["a.example", "b.example", "c.example:*", "d.example:*"]}}`
	toolPath     = "/v1/installations/" + harness.Installation
)

// twins makes each change twice: through a server, and with a command in another store.
type twins struct {
	h *harness.Host
	s *harness.Server
	// served is the server's store.
	served string
}

// same compares the answers, apart from their times.
func (tw twins) same(command, request string, body any) harness.Answer {
	tw.h.Helper()
	method, path, _ := strings.Cut(request, " ")
	answer := tw.s.Do(method, path, body)
	printed := tw.h.Postern(append(strings.Fields(command), "--json")...).Exits(0).Out
	times := regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
	answer.Exits(http.StatusOK).Expect(times.ReplaceAllString(answer.Out, "") == times.ReplaceAllString(printed, ""), "%s", printed)
	return answer
}

// reads compares a GET with a command in the same store.
func (tw twins) reads(command, path string) harness.Outcome {
	tw.h.Helper()
	printed := tw.h.Postern(append(strings.Fields(command), "--json", "--store", tw.served)...).Exits(0).Out
	answer := tw.s.Do("GET", path, nil).Exits(http.StatusOK)
	return answer.Expect(answer.Out == printed, "%s", printed)
}

func TestEveryRouteAnswersAsItsCommandAndAsDescribed(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		s, document := describedServer(h)
		tw := twins{h, s, h.Store}
		if h.OnPostgreSQL() {
			h.UsePostgreSQL()
		} else {
			h.SetStore(h.Folder() + "/other.db")
		}
		tw.reads("audit", "/v1/audit").Says("[]")
		ref, next := tw.register()
		tw.change(ref, next)
		tw.review()
		tw.operate()
		tw.remove(ref, next)
		useOtherRoutes(s)
		if len(document.unused) > 0 {
			h.Errorf("not tried: %q", slices.Sorted(maps.Keys(document.unused)))
		}
	})
}

func (tw twins) register() (ref, next string) {
	ceiling := tw.h.Write("ceiling.json", wideCeiling)
	tw.same("workspace add acme --admin first --ceiling "+ceiling, "POST /v1/workspaces",
		`{"name": "acme", "admins": ["first"], "ceiling": `+wideCeiling+`}`)
	tw.same("workspace set acme --admin admin --as-operator --platform-ceiling "+ceiling, "PATCH /v1/workspaces/acme",
		harness.Object{"admins": []string{"admin"}, "asOperator": true, "platformCeiling": wideCeiling})
	tw.reads("workspace list", "/v1/workspaces").Says("admin")

	var first, second struct{ Ref string }
	file := tw.h.Write("package.yaml", toolManifest)
	tw.same("package add --reviewed "+file, "POST /v1/packages", harness.Object{"file": file, "reviewed": true}).Into(&first)
	tw.h.Write("next/code/run.sh", "true")
	text := toolManifest + "files: code\n"
	tw.same("package add "+tw.h.Write("next/package.yaml", text), "POST /v1/packages",
		harness.Object{"manifest": text, "cwd": tw.h.Path("next")}).Into(&second)
	tw.reads("package show "+first.Ref, "/v1/packages/"+first.Ref)
	tw.reads("package list", "/v1/packages").Says(first.Ref, second.Ref)
	return first.Ref, second.Ref
}

func (tw twins) change(ref, next string) {
	token := "file:" + tw.h.Write("token", "a-long-enough-token")
	add := "installation add " + ref + " --workspace acme --actor admin --setting MODE=a --auth TOKEN=" + token
	fields := harness.Object{
		"ref": ref, "workspace": "acme", "actor": "admin", "settings": harness.Object{"MODE": "a"}, "auth": harness.Object{"TOKEN": token},
	}
	tw.same(add, "POST /v1/installations", fields)
	fields["agent"], fields["networkAccess"] = "disable", "unrestricted" // a name that is also an action's
	var agents struct{ ID string }
	tw.same(add+" --agent disable --network-access unrestricted", "POST /v1/installations", fields).Into(&agents)
	tw.reads("installation show "+agents.ID, "/v1/installations/"+agents.ID)
	tw.reads("installation show acme/tool", "/v1/installations/acme%2Ftool")
	tw.reads("installation list --workspace acme", "/v1/installations?workspace=acme").Says(agents.ID)
	tw.same("installation upgrade --actor admin "+agents.ID+" "+next, "POST /v1/installations/"+agents.ID+"/upgrade",
		harness.Object{"actor": "admin", "ref": next})
	tw.same("installation remove --actor admin "+agents.ID, "DELETE /v1/installations/"+agents.ID+"?actor=admin", nil)

	const set, additions = "installation set acme/tool --actor admin ", `{"network": {"grants": ["a.example", "b.example"]}}`
	tw.same(set+"--additions "+tw.h.Write("additions.json", additions), "PATCH "+toolPath, `{"actor": "admin", "additions": `+additions+`}`)
	tw.same(set+"--add c.example --dry-run", "PATCH "+toolPath, `{"actor": "admin", "add": ["c.example"], "dryRun": true}`).Says("c.example")
	tw.same(set+"--remove a.example --expect-version 2", "PATCH "+toolPath, `{"actor": "admin", "remove": ["a.example"], "expectVersion": 2}`)
	tw.same("installation disable acme/tool --actor admin", "POST "+toolPath+"/disable", `{"actor": "admin"}`)
	tw.same("installation enable acme/tool --actor admin", "POST /v1/installations/acme%2Ftool/enable", `{"actor": "admin"}`)
	tw.same("explain b.example --installation acme/tool", "POST /v1/explain", `{"destination": "b.example", "installation": "acme/tool"}`)

	tw.same("agent-run start job --installation acme/tool --expires 1h --actor admin", "POST /v1/agent-runs",
		`{"name": "job", "installations": ["acme/tool"], "expires": "1h", "actor": "admin"}`)
	tw.reads("agent-run list", "/v1/agent-runs").Says("job")
	tw.same("agent-run end job --actor admin", "DELETE /v1/agent-runs/job?actor=admin", nil)
}

func (tw twins) review() {
	const script = "getent hosts c.example || getent hosts d.example || echo $MODE"
	tw.s.Sh(harness.Object{"installation": harness.Installation}, script).Prints("a")
	tw.reads("calls --installation acme/tool --since 1h", "/v1/calls?installation=acme/tool&since=1h").Says("c.example")
	denials := harness.Decode[[]struct{ ID string }](tw.reads("denials --installation acme/tool", "/v1/denials?installation=acme/tool"))
	tw.s.Do("POST", "/v1/denials/"+denials[0].ID+"/approve", `{"actor": "admin"}`).Exits(http.StatusOK).Says(`"approved"`, `"liveRuns":[]`)
	tw.s.Do("POST", "/v1/denials/"+denials[1].ID+"/reject", `{"actor": "admin"}`).Exits(http.StatusOK).Says(`"rejected"`)
	tw.h.Admin("set", "acme/tool", "--add", "c.example").Exits(0)

	tw.reads("audit --workspace acme", "/v1/audit?workspace=acme").Says(`"operator":true`)
	rows := tw.reads("audit --after 2 --limit 3", "/v1/audit?after=2&limit=3")
	rows.Expect(fmt.Sprint(harness.Decode[[]struct{ ID int }](rows)) == "[{3} {4} {5}]", "the rows from 3 to 5")
}

func (tw twins) operate() {
	for route, field := range map[string]string{"backup": "file", "copy": "to"} {
		file := tw.h.Path(route + ".db")
		tw.s.Do("POST", "/v1/store/"+route, harness.Object{field: file}).Exits(http.StatusConflict).Says("NOT_OPERATOR")
		tw.s.Do("POST", "/v1/store/"+route, harness.Object{field: file, "asOperator": true}).Exits(http.StatusOK)
		twins{tw.h, tw.s, file}.reads("installation list", "/v1/installations").Says("acme/tool")
	}
	tw.same("store prune --before 2020-01-01 --as-operator", "POST /v1/store/prune", `{"before": "2020-01-01", "asOperator": true}`)
}

func (tw twins) remove(ref, next string) {
	tw.same("package revoke --as-operator "+ref, "POST /v1/packages/"+ref+"/revoke", `{"asOperator": true}`)
	tw.s.Do("DELETE", toolPath+"?actor=admin", nil).Exits(http.StatusOK)
	tw.h.Admin("remove", "acme/tool").Exits(0)
	tw.same("package remove --as-operator "+next, "DELETE /v1/packages/"+next+"?asOperator=true", nil)
	tw.same("workspace remove acme --as-operator", "DELETE /v1/workspaces/acme?asOperator=true", nil)
}

func useOtherRoutes(s *harness.Server) {
	id := harness.NewID()
	live := s.Stream(harness.Object{"name": id, "stdinOpen": true, "policy": harness.Object{}, "allow": []string{"other.example"}},
		`curl -so /dev/null other.example; getent hosts c.example || printf '\377'; echo ready; cat; sleep 100`).Await("ready")
	s.Do("POST", "/v1/runs/"+id+"/stdin?close=true", "input").Exits(http.StatusOK)
	s.Do("PUT", "/v1/runs/"+id+"/network", `{"policy": {"network": {"grants": ["c.example"]}}}`).Exits(http.StatusOK)
	s.Do("POST", "/v1/validate", `{"policy": "network: {grant: []}"}`).Exits(http.StatusOK)
	for _, path := range []string{"/v1/runs?all=true", "/v1/runs/" + id, "/healthz", "/metrics", "/v1/openapi.json"} {
		s.Do("GET", path, nil).Exits(http.StatusOK)
	}
	s.Do("DELETE", "/v1/runs/"+id, nil).Exits(http.StatusOK)
	live.Result()
	s.Run(harness.Object{"args": []string{"true"}, "allow": []string{"not a host"}}).Exits(125)
}

func TestValidateAndExplainAreUnderTheServersCeiling(t *testing.T) {
	h := harness.New(t)
	ceiling := h.Write("ceiling.yaml", "network: {grants: [a.example]}")
	s, _ := describedServer(h, "--ceiling", ceiling)
	for _, c := range []struct {
		route, policy, destination string
		status                     int
		says                       string
	}{
		{"validate", "network: {grants: [a.example]}", "", 200, `"valid":true`},
		{"validate", "network:\n  grants: [a.test]", "", 200, "OUTSIDE_CEILING"},
		{"validate", "network: [", "", 200, "SYNTAX"},
		{"explain", "network: {grants: [a.example]}", "a.example:443", 200, `"allowed":true`},
		{"explain", "network: {grants: [a.example]}", "a.example:22", 200, "port-not-granted"},
		{"explain", "network: {grants: [a.test]}", "a.test", 409, "OUTSIDE_CEILING"},
	} {
		h.Write("policy", c.policy)
		args, fields := []string{"policy"}, harness.Object{"policy": c.policy}
		if c.destination != "" {
			args, fields["destination"] = []string{"--policy", "policy", c.destination}, c.destination
		}
		printed := h.Postern(append([]string{c.route, "--json", "--ceiling", ceiling}, args...)...).Out
		answer := s.Do("POST", "/v1/"+c.route, fields).Exits(c.status).Says(c.says)
		answer.Expect(c.status != http.StatusOK || answer.Out == printed, "%s", printed)
	}
}

func TestTheStoresRefusalsHaveTheirStatus(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("")
		s, _ := describedServer(h)
		before := s.Do("GET", toolPath, nil).Exits(http.StatusOK).Out
		for _, c := range []struct {
			request, body string
			status        int
			says          string
		}{
			{"PATCH " + toolPath, `{"actor": "other", "add": ["a.example"]}`, 409, "NOT_ADMIN"},
			{"PATCH " + toolPath, `{"actor": "admin", "add": ["10.0.0.1"]}`, 409, "OUTSIDE_CEILING"},
			{"PATCH " + toolPath, `{"actor": "admin", "add": ["10.0.0.1"], "dryRun": true}`, 200, `"valid":false`},
			{"PATCH " + toolPath, `{"actor": "admin", "add": ["a.example"], "expectVersion": 0}`, 409, "VERSION_CONFLICT"},
			{"PATCH " + toolPath, `{"actor": "admin", "additions": "network:\n  grant: []"}`, 409, `"file":"additions","line":2`},
			{"PATCH " + toolPath, `{"actor": "admin"}`, 400, "nothing to set"},
			{"PATCH " + toolPath, `{"actor": "", "add": ["a.example"]}`, 400, "/actor"},
			{"PATCH " + toolPath, `{"dryrun": true}`, 400, "UNKNOWN_FIELD"},
			{"PATCH " + toolPath + "?dryRun=true", `{"actor": "admin", "add": ["a.example"]}`, 400, "UNKNOWN_FIELD"},
			{"PATCH " + toolPath, `{"auth": {"TOKEN": "hunter2"}}`, 400, "/auth/TOKEN"},
			{"PATCH /v1/installations/acme/none", `{"actor": "admin", "dryRun": true}`, 404, "NOT_FOUND"},
			{"PATCH /v1/workspaces/acme", `{"actor": "admin", "admins": []}`, 400, "MIN_ITEMS"},
			{"DELETE " + toolPath, `{"actor": "admin"}`, 400, "takes no body"},
			{"DELETE /v1/workspaces/acme?asOperator=false", "", 409, "NOT_OPERATOR"},
			{"DELETE /v1/workspaces/acme?asOperator=yes", "", 400, "true or false"},
			{"POST /v1/workspaces", "", 400, "name is missing"},
			{"POST /v1/packages", `{"file": "package.yaml"}`, 400, "absolute"},
			{"POST /v1/packages", `{"manifest": {"name": "a", "command": ["true"], "files": "."}}`, 409, "no working folder"},
			{"POST /v1/packages", `{"file": "/no/such/package.yaml"}`, 400, "PATH_NOT_FOUND"},
			{"POST /v1/store/backup", `{"file": "b.db", "asOperator": true}`, 400, "absolute"},
			{"GET /v1/packages/none", "", 404, "NOT_FOUND"},
			{"GET /v1/denials", "", 400, "installation is missing"},
			{"GET /v1/audit?workspace=", "", 400, "cannot be empty"},
			{"GET /v1/audit?workspace=none", "", 404, "NOT_FOUND"},
			{"GET /v1/audit?limit=0", "", 400, "from 1 up"},
			{"GET /v1/audit?limit=null", "", 400, "whole number"},
			{"GET /v1/calls?page=2", "", 400, "UNKNOWN_FIELD"},
		} {
			method, path, _ := strings.Cut(c.request, " ")
			answer := s.Do(method, path, c.body).Exits(c.status).Says(c.says)
			answer.Expect(!strings.Contains(answer.Out, "hunter2"), "no credential")
		}
		after := s.Do("GET", toolPath, nil)
		after.Expect(after.Out == before, "no change from %s", before)
	})
}

func TestAStoreThatIsAwayIsUnavailable(t *testing.T) {
	s, _ := describedServer(harness.New(t), "--store", "postgres://postern:hunter2@127.0.0.1:1/postern")
	for _, path := range []string{"/v1/workspaces", "/v1/audit"} {
		answer := s.Do("GET", path, nil).Exits(http.StatusServiceUnavailable).Says("STORE_UNAVAILABLE")
		answer.Expect(!strings.Contains(answer.Out, "hunter2"), "no password")
	}
}
