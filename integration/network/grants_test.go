//go:build integration

package network

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestGitCloneOverHTTPS(t *testing.T) {
	h := harness.New(t)
	clone := []string{"git", "clone", "https://git.example/repo.git"}
	h.Run("--allow web.example --write .", clone...).Denied("git.example", "not-granted").Fails()

	h.Exec(harness.RunArgv("--allow git.example --write .", clone)...).Exits(0)
	h.Exec("cat", "repo/README").Prints(lab.Readme)

	h.Run("--allow git.example --write .", "git", "clone", "https://forbidden.example/repo.git", "second").Fails()
	h.Curl("--allow git.example", lab.Forbidden4).Denied(lab.Forbidden4, "not-granted").Fails()
}

// Each destination is fetched under a grant that covers it and one that nearly does.
func TestGrantForms(t *testing.T) {
	for _, c := range []struct{ url, covers, misses, reason string }{
		{"http://web.example", "web.example", "neighbour.example", "not-granted"},
		{"https://web.example", "WEB.Example.", "http://web.example", "port-not-granted"},
		{"http://web.example:8080", "web.example:8080", "web.example", "port-not-granted"},
		{"http://web.example:8080", "web.example:8000-8080", "web.example:8000-8079", "port-not-granted"},
		{"http://web.example:8080", "web.example:22,8080", "web.example:8079,8081", "port-not-granted"},
		{"https://web.example:8443", "web.example:*", "https://web.example", "port-not-granted"},
		{"http://a.cdn.example", "*.cdn.example", "cdn.example", "not-granted"},
		{"http://b.a.cdn.example", "**.cdn.example", "*.cdn.example", "not-granted"},
		{"http://cdn.example", "cdn.example", "**.cdn.example", "not-granted"},
		{"http://web.example", "web.example", "alias.example", "not-granted"},
		{"https://alias.example", "alias.example", "web.example", "not-granted"},
		{"https://v6.example", "v6.example", "web.example", "not-granted"},
		{"http://" + lab.Other4, lab.Other4, "203.0.113.21", "not-granted"},
		{"http://" + lab.Other4, "203.0.113.16/28", "203.0.113.0/28", "not-granted"},
		{"http://" + lab.Other4 + ":8080", "203.0.113.16/28:8080-8090", "203.0.113.16/28", "port-not-granted"},
		{"http://[" + lab.Other6 + "]", "[2001:db8:2::20/124]:80", "2001:db8:2::10/124", "not-granted"},
	} {
		t.Run(c.covers+" but not "+c.misses, func(t *testing.T) {
			h := harness.New(t)
			_, site, _ := strings.Cut(c.url, "://")
			h.Curl("--allow "+c.covers, c.url).Prints("hello from " + site)
			h.Curl("--allow "+c.misses, c.url).
				Denied(strings.Trim(strings.TrimSuffix(strings.TrimSuffix(site, ":8080"), ":8443"), "[]"), c.reason).Fails()
		})
	}
}

func TestNothingIsGrantedByDefault(t *testing.T) {
	h := harness.New(t)
	for _, site := range []string{"forbidden.example", lab.Forbidden4, "[" + lab.Forbidden6 + "]", lab.ForbiddenLinkLocal} {
		h.Curl("", site).Fails()
	}
	h.Curl("--allow **.cdn.example", "evilcdn.example").Denied("evilcdn.example", "not-granted").Fails()
}

func TestPolicyFiles(t *testing.T) {
	for name, text := range map[string]string{
		"conf/policy.yaml": "version: 1\nnetwork:\n  grants:\n    - {id: site, host: web.example, ports: [8080]}\n" +
			"filesystem: {read: [data]}\nenv: [A=file, B=file]\n",
		"conf/policy.json": `{"network": {"grants": [{"id": "site", "host": "web.example", "ports": [{"from": 8080, "to": 8081}]}]},
			"filesystem": {"read": ["data"]}, "env": ["A=file", "B=file"]}`,
	} {
		h := harness.New(t)
		h.Write(name, text)
		data := h.Write("conf/data", "beside the policy\n")
		r := h.Sh("--policy "+name+" --allow other.example --env B=flag",
			"curl -fsS web.example:8080 other.example; cat "+data+"; echo $A $B")
		r.Prints("hello from web.example:8080\nhello from other.example\nbeside the policy\nfile flag")
		r.Expect(slices.ContainsFunc(r.Network.Allowed, func(f harness.Flow) bool { return f.Grant == "site" }),
			"the grant's id in %+v", r.Network.Allowed)
		h.Curl("--policy "+name, "web.example").Denied("web.example", "port-not-granted").Fails()
	}
}

func TestOverlappingAndUselessGrantsDoNoHarm(t *testing.T) {
	harness.New(t).Curl("-a web.example -a web.example:80-90 -a absent.example -a 203.0.113.16/28:80-100 -a 203.0.113.20/30:1-90 -a "+
		lab.Other4,
		"web.example", lab.Other4).Prints("hello from web.example\nhello from " + lab.Other4)
}

func TestProxyVariablesChangeNothing(t *testing.T) {
	h := harness.New(t)
	h.Env = []string{"http_proxy=http://" + lab.Forbidden4 + ":8080"}
	h.Curl("--allow web.example", "web.example").Prints("hello from web.example")
	h.Curl("--allow web.example --env http_proxy", "web.example").Denied(lab.Forbidden4, "not-granted").Fails()
}

func TestRunsDoNotShareGrants(t *testing.T) {
	h := harness.New(t)
	fetch := []string{"sh", "-c", `echo ready; while read -r site; do curl -fs "$site" || echo denied; done`}
	web, other := h.Start("--allow web.example", fetch...), h.Start("--allow other.example", fetch...)
	got := fmt.Sprint([]string{web.Ask("web.example"), other.Ask("other.example"), web.Ask(lab.Other4), other.Ask(lab.Web4)})
	if want := "[hello from web.example hello from other.example denied denied]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
