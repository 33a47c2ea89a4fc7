package suggest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// requests turns "METHOD,PATH,REF,REASON" words into denials at a.test:443.
func requests(words string) string {
	var list []string
	for word := range strings.FieldsSeq(words) {
		f := strings.Split(word+",,,", ",")
		list = append(list, fmt.Sprintf(`{"protocol":"tcp","host":"a.test","port":443,"method":%q,"path":%q,"ref":%q,"reason":%q}`,
			f[0], f[1], f[2], cmp.Or(f[3], "request-not-granted")))
	}
	return strings.Join(list, ",")
}

func many(format string, n int) (words string) {
	for i := range n {
		words += fmt.Sprintf(format+" ", i)
	}
	return words
}

func TestRulesThatAreAddedAndLeftOut(t *testing.T) {
	const (
		ruled   = "network: {grants: ['GET https://a.test/ok', {host: a.test, git: [{repo: lib}, {repo: app, push: [refs/heads/x]}]}]}"
		flow    = `{"protocol":"tcp","host":"a.test","port":443,"requests":2,"grant":"%s"}`
		pushing = "GET,/new.git/info/refs POST,/new.git/git-receive-pack POST,/new.git/git-receive-pack,refs/heads/"
	)
	type want = struct{ policy, ceiling, denied, allowed, added, leftOut string }
	for name, c := range map[string]want{
		"exact":   {denied: requests("POST,/a GET,/ GET,/a"), added: "GET / | GET /a | POST /a"},
		"allowed": {policy: ruled, denied: requests("GET,/ok GET,/app/info/refs")},
		"learned": {denied: entries("dns,a.test tcp,a.test,,443,not-granted") + "," + requests("GET,/a,,not-granted"),
			allowed: fmt.Sprintf(flow, "unrestricted"), added: "GET /a"},
		"only a credential": {denied: entries("tcp,a.test,,443,not-granted"), allowed: fmt.Sprintf(flow, "unrestricted"), added: "port"},
		"unknown rules":     {allowed: fmt.Sprintf(flow, "a.test"), leftOut: "give --policy"},
		"another port":      {policy: ruled, denied: entries("tcp,a.test,,22,port-not-granted"), leftOut: "whole port"},
		"no whole port": {denied: entries("dns,a.test tcp,a.test,,443,not-granted") + "," + requests("GET,/a/../b"),
			leftOut: "different ways"},
		"star":          {denied: requests("GET,/* GET,/%2a"), added: "GET /%2A"},
		"cut":           {denied: requests("GET,/a…"), leftOut: "too long"},
		"whole port":    {policy: "network: {grants: [a.test]}", denied: requests("GET,/a"), leftOut: "remove that grant"},
		"folded":        {denied: requests(many("GET,/a/b/%d", 8) + "GET,/a/c"), added: "GET /a/b/* | GET /a/c"},
		"folded deeper": {denied: requests(many("GET,/a/%d/x", 8)), added: "GET /a/**"},
		"fold in a ceiling": {ceiling: "network: {grants: ['GET https://a.test/a/*/x/*']}",
			denied: requests(many("GET,/a/1/x/%d", 8) + "GET,/b"), added: "GET /a/1/x/*", leftOut: "ceiling"},
		"git":       {denied: requests(pushing + "b " + pushing + "a"), added: "new refs/heads/a refs/heads/b"},
		"no ref":    {policy: ruled, denied: requests("GET,/lib/info/refs"), leftOut: "before it named a ref"},
		"deletion":  {policy: ruled, denied: requests("POST,/app/git-receive-pack,refs/heads/x,ref-not-granted"), leftOut: "delete: true"},
		"wild ref":  {denied: requests("POST,/app/git-receive-pack,refs/**,ref-not-granted"), leftOut: "cannot be written"},
		"wild repo": {denied: requests("GET,/**/info/refs"), added: "GET /%2A%2A/info/refs"},
		"denied":    {policy: "network: {deny: ['DELETE https://a.test/**']}", denied: requests("DELETE,/a"), leftOut: "deny entry"},
		"masked":    {denied: requests("GET,/[masked:KEY]"), leftOut: "secret"},
		"foreign":   {denied: requests("GET,/a,,foreign-credential"), leftOut: "placeholder"},
		"not HTTP":  {denied: requests(","), allowed: entries("tcp,a.test,,443"), leftOut: "HTTP"},
		"bound": {policy: "network: {grants: [{host: a.test, binary: /bin/git, http: [GET /ok]}]}", denied: requests("GET,/a"),
			leftOut: "certain programs"},
	} {
		t.Run(name, func(t *testing.T) {
			var in Input
			if c.policy != "" {
				in.Policy = source(c.policy)
			}
			if c.ceiling != "" {
				in.Ceilings = []policy.Source{*source(c.ceiling)}
			}
			s := suggestion(t, in, c.denied, c.allowed)
			var added []string
			for _, g := range s.Added {
				added = append(added, cmp.Or(strings.TrimSpace(g.Method+" "+g.Path+g.Repo+" "+strings.Join(g.Push, " ")), "port"))
			}
			leftOut := fmt.Sprint(s.LeftOut)
			if strings.Join(added, " | ") != c.added || !strings.Contains(leftOut, c.leftOut) || c.leftOut == "" && len(s.LeftOut) > 0 {
				t.Errorf("added %q and left out %s", added, leftOut)
			}
		})
	}
}

func TestFewPathsWritesAndTheRootAreNotFolded(t *testing.T) {
	s := suggestion(t, Input{}, requests(many("GET,/a/%d", 7)+many("DELETE,/b/%d", 20)+many("GET,/%d", 20)), "")
	if len(s.Added) != 47 || strings.Contains(s.Text, "*") {
		t.Errorf("want 47 exact rules, got\n%s", s.Text)
	}
}

func TestExtendingKeepsRulesSecretsAndComments(t *testing.T) {
	const old = `network:
  grants:
    - GET https://a.test/ok/** # reads
    - {host: a.test, git: [{repo: app}]}
secrets:
  - {name: TOKEN, hosts: [a.test]} # ours
`
	s := suggestion(t, Input{Policy: source(old)}, requests("POST,/a:b"), "")
	for line := range strings.Lines(old + "POST") {
		if !strings.Contains(s.Text, line) {
			t.Errorf("want %q in\n%s", line, s.Text)
		}
	}
}
