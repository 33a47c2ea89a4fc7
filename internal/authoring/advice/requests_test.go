package advice

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestRemedyWhereThereAreRules(t *testing.T) {
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(`network: {grants: [
  "GET https://api.example/a/**", {host: api.example, ports: 443, git: [{repo: app, push: [refs/heads/x]}, {repo: lib}]}]}`)}})
	if !report.Valid {
		t.Fatal(report.Errors)
	}
	request := func(method, path, ref string) Denial {
		return Denial{
			Host: "api.example", Port: 443, Protocol: policy.TCP, Reason: policy.RequestNotGranted, Method: method, Path: path, Ref: ref,
		}
	}
	port := func(protocol policy.Protocol, number int) Denial {
		return Denial{Host: "api.example", Port: number, Protocol: protocol, Reason: policy.PortNotGranted}
	}
	for _, c := range []struct {
		denial        Denial
		ceiling, want string
	}{
		{request("POST", "/b", ""), "", "to allow it: --allow 'POST https://api.example/b'"},
		{request("POST", "/b", ""), "POST https://api.example/*", "to allow it: --allow 'POST https://api.example/b'"},
		{request("POST", "/b", ""), "GET https://api.example/**", "a ceiling forbids"},
		{request("GET", "/a/b", ""), "", "a header or the body"},
		{request("GET", "/lib/info/refs", ""), "", `{repo: "lib", push: ["refs/heads/BRANCH"]}`},
		{request("POST", "/app/git-receive-pack", "refs/heads/y"), "", `push: ["refs/heads/y"]}`},
		{request("POST", "/app/git-receive-pack", "refs/heads/x"), "", `push: ["refs/heads/x"], delete: true}`},
		{port(policy.TCP, 80), "", "--allow 'METHOD http://api.example/PATH'"},
		{port(policy.UDP, 443), "", "use TCP"},
		{Denial{Host: "b.example", Protocol: policy.DNS, Reason: policy.NotGranted}, "GET https://b.example/x/**", "/x/**"},
	} {
		terms := Terms{Network: admitted.Network}
		if c.ceiling != "" {
			terms.Ceilings = []policy.Source{{Name: "ceiling", Data: []byte("network: {grants: ['" + c.ceiling + "']}")}}
		}
		if got := c.denial.Remedy(terms); !strings.Contains(got, c.want) {
			t.Errorf("%s under %q:\n got %s\nwant %s", c.denial.Subject(), c.ceiling, got, c.want)
		}
		if got := c.denial.Remedy(Terms{Installation: true}); !strings.Contains(got, "admin") {
			t.Errorf("%s for an installation: %s", c.denial.Subject(), got)
		}
	}
}

func TestNoWholeHostIsProposedWhereRequestsAreLearned(t *testing.T) {
	terms := Terms{LearnsRequests: func(host string) bool { return host == "api.example" }}
	for host, want := range map[string]bool{"api.example": false, "web.example": true} {
		got := Denial{Host: host, Protocol: policy.DNS, Reason: policy.NotGranted}.Remedy(terms)
		if strings.Contains(got, "--allow "+host) != want {
			t.Errorf("%s: got %s", host, got)
		}
	}
}
