//go:build integration

package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

type report struct {
	Valid            bool
	Errors, Warnings []problem
}

func TestValidateNeedsNoPrivilegeAndAgreesWithRun(t *testing.T) {
	h := newHost(t)
	h.write("p.yaml", "network:\n  grants:\n    - {id: a, host: a.example, ports: [9-1]}\n    - {id: a, host: -b.example, binary: /bin/../x}\n  dney: []\n")
	refused := h.run("-p p.yaml", "true").refused("INVALID_RANGE")
	h.user = &syscall.Credential{Uid: 4242, Gid: 4242}
	if errors := decode[report](h.postern("validate", "p.yaml", "--json").exits(1)).Errors; len(errors) != 5 || !slices.Equal(errors, refused.Errors) {
		t.Errorf("validate %+v\nrun      %+v", errors, refused.Errors)
	}
	h.postern("validate", "p.yaml").exits(1).says("p.yaml:5:3: ", "|   dney: []\n         |   ^", "deny")
	h.postern("validate", "absent.yaml").exits(125).says("absent.yaml")
	h.postern("validate").exits(2)
}

func TestExamplePoliciesAreValid(t *testing.T) {
	h := newHost(t)
	for _, tool := range []string{"git", "npm", "go", "pip", "cargo", "apt"} {
		name, err := filepath.Abs("../examples/policies/" + tool + ".yaml")
		h.must(err)
		h.postern("validate", name, "--json").prints(`{"valid":true,"errors":[],"warnings":[]}`)
	}
}

func TestExplainSendsNothingAndNamesTheEntry(t *testing.T) {
	h := newHost(t)
	h.write("p.yaml", "network: {grants: [{id: site, host: web.example, binary: /usr/bin/python3}], deny: [{id: never, host: other.example}]}")
	python, err := filepath.EvalSymlinks("/usr/bin/python3")
	h.must(err)
	h.postern("explain", "-p", "p.yaml", "web.example:443", "--binary", python, "--json").prints(`{"allowed":true,"grant":"site","protocol":"tcp","port":443}`)
	h.postern("explain", "-p", "p.yaml", "other.example", "--json").exits(1).says(`"reason":"deny-rule","deny":"never"`)
	h.postern("explain", "--unrestricted", lab.Host4).exits(1).says("guarded")
	h.postern("explain", "-a", "bad..name", "web.example").exits(125)
	h.postern("explain", "*.example.org").exits(2)
	if h.asked("example") {
		t.Error("a name was looked up")
	}
}

func TestRulesPrintsWhatARunApplies(t *testing.T) {
	h := newHost(t)
	for _, flags := range []string{"-a web.example -a 203.0.113.0/28:80 -a udp://[2001:db8:2::/64]:7 --deny 203.0.113.3", "--unrestricted -a icmp://10.77.0.5"} {
		h.write("rules.nft", h.postern(strings.Fields("rules "+flags)...).exits(0).stdout)
		loaded := h.exec("unshare", "--net", "sh", "-c", "nft -f rules.nft && nft --stateless list ruleset").exits(0).says("policy drop")
		h.exec("ip", "netns", "exec", "postern-"+h.idle(flags).id, "nft", "--stateless", "list", "ruleset").prints(loaded.stdout)
	}
}

func TestUpdateChangesALiveRunInsideItsCeiling(t *testing.T) {
	h := newHost(t)
	h.write("ceiling.yaml", "network: {grants: [web.example:7, other.example:7, git.example:7]}")
	run := h.start("-a web.example:7 -a git.example:7 --ceiling ceiling.yaml --events events", pythonArgv(connections)...)
	expect := func(want string, hosts ...string) {
		t.Helper()
		var got []string
		for _, host := range hosts {
			got = append(got, run.ask(host))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v: want %s, got %v", hosts, want, got)
		}
	}
	update := func(text string) outcome {
		return h.postern("update", run.id, "-p", h.write("next.yaml", text), "--json")
	}
	expect("open open gaierror", "web.example", "git.example", "other.example")

	// Rewriting the ceiling's file changes nothing for a run that has begun.
	h.write("ceiling.yaml", "network: {access: unrestricted}")
	update("network: {access: unrestricted}").exits(1).says("OUTSIDE_CEILING")
	update("network: {grants: [other.example:7, other.example:80]}").exits(1).says("OUTSIDE_CEILING")
	update("network: {grants: [other.example:7, 'x:0']}").exits(1).says("/network/grants/1")
	expect("open gaierror", "web.example", "other.example")

	update("network: {grants: [git.example:7, other.example:7]}\nlimits: {pids: 1}").exits(0).says("NOT_ENFORCED")
	expect("ConnectionResetError gaierror ConnectionRefusedError open open", "web.example", "web.example", lab.Web4, "git.example", "other.example")
	h.postern("inspect", run.id).says(`"grants":["git.example:7","other.example:7"]`)
	run.wait().exits(0)
	if n := strings.Count(h.read("events"), `"updated"`); n != 1 {
		t.Errorf("%d updated events", n)
	}
	update("").exits(1).says("NOT_FOUND")
}

func TestRealResultsAndEventsFitTheirSchemas(t *testing.T) {
	h := newHost(t)
	check := func(kind, text string) {
		t.Helper()
		for line := range strings.Lines(text) {
			h.fitsSchema(kind, line)
		}
	}
	script := fmt.Sprintf(`curl -s web.example; curl -s other.example; curl -s %s; printf '\377'; kill $$`, lab.Other4)
	out := h.exec(runArgv("--json -a web.example -e UNSET --result result --events events", []string{"sh", "-c", script})...).exits(143)
	check("result", out.stdout+h.read("result")+h.postern("run", "--json", "--bogus").stdout)
	check("event", h.read("events"))
	h.postern("schema", "nothing").exits(2)
}
