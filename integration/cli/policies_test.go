//go:build integration

package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

type report struct {
	Valid            bool
	Errors, Warnings []harness.Problem
}

func TestValidateNeedsNoPrivilegeAndAgreesWithRun(t *testing.T) {
	h := harness.New(t)
	h.Write("p.yaml", "network:\n  grants:\n    - {id: a, host: a.example, ports: [9-1]}\n"+
		"    - {id: a, host: -b.example, binary: /bin/../x}\n  dney: []\n")
	refused := h.Run("-p p.yaml", "true").Refused("INVALID_RANGE")
	h.User = &syscall.Credential{Uid: 4242, Gid: 4242}
	if errors := harness.Decode[report](h.Postern("validate", "p.yaml", "--json").Exits(1)).
		Errors; len(errors) != 5 || !slices.Equal(errors, refused.Errors) {
		t.Errorf("validate %+v\nrun      %+v", errors, refused.Errors)
	}
	h.Postern("validate", "p.yaml").Exits(1).Says("p.yaml:5:3: ", "|   dney: []\n         |   ^", "deny")
	h.Postern("validate", "absent.yaml").Exits(125).Says("absent.yaml")
	h.Postern("validate").Exits(2)
}

func TestExamplePoliciesAreValid(t *testing.T) {
	h := harness.New(t)
	for _, tool := range []string{"git", "npm", "go", "pip", "cargo", "apt"} {
		name, err := filepath.Abs("../../examples/policies/" + tool + ".yaml")
		h.Must(err)
		h.Postern("validate", name, "--json").Prints(`{"valid":true,"errors":[],"warnings":[]}`)
	}
}

func TestExplainSendsNothingAndNamesTheEntry(t *testing.T) {
	h := harness.New(t)
	h.Write("p.yaml", "network: {grants: [{id: site, host: web.example, binary: /usr/bin/python3}], "+
		"deny: [{id: never, host: other.example}]}")
	python, err := filepath.EvalSymlinks("/usr/bin/python3")
	h.Must(err)
	h.Postern("explain", "-p", "p.yaml", "web.example:443", "--binary", python, "--json").
		Prints(`{"allowed":true,"grant":"site","protocol":"tcp","port":443}`)
	h.Postern("explain", "-p", "p.yaml", "other.example", "--json").Exits(1).Says(`"reason":"deny-rule","deny":"never"`)
	h.Postern("explain", "--unrestricted", lab.Host4).Exits(1).Says("guarded")
	h.Postern("explain", "-a", "bad..name", "web.example").Exits(125)
	h.Postern("explain", "*.example.org").Exits(2)
	if h.Asked("example") {
		t.Error("a name was looked up")
	}
}

func TestRulesPrintsWhatARunApplies(t *testing.T) {
	h := harness.New(t)
	for _, flags := range []string{"-a web.example -a 203.0.113.0/28:80 -a udp://[2001:db8:2::/64]:7 --deny 203.0.113.3",
		"--unrestricted -a icmp://10.77.0.5"} {
		h.Write("rules.nft", h.Postern(strings.Fields("rules "+flags)...).Exits(0).Out)
		loaded := h.Exec("unshare", "--net", "sh", "-c", "nft -f rules.nft && nft --stateless list ruleset").Exits(0).Says("policy drop")
		h.Exec("ip", "netns", "exec", "postern-"+h.Idle(flags).ID, "nft", "--stateless", "list", "ruleset").Prints(loaded.Out)
	}
}

func TestUpdateChangesALiveRunInsideItsCeiling(t *testing.T) {
	h := harness.New(t)
	h.Write("ceiling.yaml", "network: {grants: [web.example:7, other.example:7, git.example:7]}")
	run := h.Start("-a web.example:7 -a git.example:7 --ceiling ceiling.yaml --events events",
		harness.PythonArgv(harness.ConnectionsScript)...)
	expect := func(want string, hosts ...string) {
		t.Helper()
		var got []string
		for _, host := range hosts {
			got = append(got, run.Ask(host))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v: want %s, got %v", hosts, want, got)
		}
	}
	update := func(text string) harness.Outcome {
		return h.Postern("update", run.ID, "-p", h.Write("next.yaml", text), "--json")
	}
	expect("open open gaierror", "web.example", "git.example", "other.example")

	// Rewriting the ceiling's file changes nothing for a run that has begun.
	h.Write("ceiling.yaml", "network: {access: unrestricted}")
	update("network: {access: unrestricted}").Exits(1).Says("OUTSIDE_CEILING")
	update("network: {grants: [other.example:7, other.example:80]}").Exits(1).Says("OUTSIDE_CEILING")
	update("network: {grants: [other.example:7, 'x:0']}").Exits(1).Says("/network/grants/1")
	expect("open gaierror", "web.example", "other.example")

	update("network: {grants: [git.example:7, other.example:7]}\nlimits: {pids: 1}").Exits(0).Says("NOT_ENFORCED")
	expect("ConnectionResetError gaierror ConnectionRefusedError open open", "web.example", "web.example", lab.Web4,
		"git.example", "other.example")
	h.Postern("inspect", run.ID).Says(`"grants":["git.example:7","other.example:7"]`)
	run.Wait().Exits(0)
	if n := strings.Count(h.Read("events"), `"updated"`); n != 1 {
		t.Errorf("%d updated events", n)
	}
	update("").Exits(1).Says("NOT_FOUND")
}

func TestRealResultsAndEventsFitTheirSchemas(t *testing.T) {
	h := harness.New(t)
	check := func(kind, text string) {
		t.Helper()
		for line := range strings.Lines(text) {
			h.FitsSchema(kind, line)
		}
	}
	script := fmt.Sprintf(`curl -s web.example; curl -s other.example; curl -s %s; printf '\377'; kill $$`, lab.Other4)
	out := h.Exec(harness.RunArgv("--json -a web.example -e UNSET --result result --events events", []string{"sh", "-c", script})...).
		Exits(143)
	check("result", out.Out+h.Read("result")+h.Postern("run", "--json", "--bogus").Out)
	check("event", h.Read("events"))
	h.Postern("schema", "nothing").Exits(2)
}
