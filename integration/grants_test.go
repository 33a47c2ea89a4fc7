//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestGitCloneOverHTTPS(t *testing.T) {
	h := newHost(t)
	clone := []string{"git", "clone", "https://git.example/repo.git"}
	h.run("--allow web.example --write .", clone...).denied("git.example", "not-granted").fails()

	h.exec(runArgv("--allow git.example --write .", clone)...).exits(0)
	h.exec("cat", "repo/README").prints(lab.Readme)

	h.run("--allow git.example --write .", "git", "clone", "https://forbidden.example/repo.git", "second").fails()
	h.curl("--allow git.example", lab.Forbidden4).denied(lab.Forbidden4, "not-granted").fails()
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
			h := newHost(t)
			_, site, _ := strings.Cut(c.url, "://")
			h.curl("--allow "+c.covers, c.url).prints("hello from " + site)
			h.curl("--allow "+c.misses, c.url).denied(strings.Trim(strings.TrimSuffix(strings.TrimSuffix(site, ":8080"), ":8443"), "[]"), c.reason).fails()
		})
	}
}

func TestNothingIsGrantedByDefault(t *testing.T) {
	h := newHost(t)
	for _, site := range []string{"forbidden.example", lab.Forbidden4, "[" + lab.Forbidden6 + "]", lab.ForbiddenLinkLocal} {
		h.curl("", site).fails()
	}
	h.curl("--allow **.cdn.example", "evilcdn.example").denied("evilcdn.example", "not-granted").fails()
}

func TestPolicyFiles(t *testing.T) {
	for name, text := range map[string]string{
		"conf/policy.yaml": "version: 1\nnetwork:\n  grants:\n    - {id: site, host: web.example, ports: [8080]}\nfilesystem: {read: [data]}\nenv: [A=file, B=file]\n",
		"conf/policy.json": `{"network": {"grants": [{"id": "site", "host": "web.example", "ports": [{"from": 8080, "to": 8081}]}]},
			"filesystem": {"read": ["data"]}, "env": ["A=file", "B=file"]}`,
	} {
		h := newHost(t)
		h.write(name, text)
		data := h.write("conf/data", "beside the policy\n")
		r := h.sh("--policy "+name+" --allow other.example --env B=flag", "curl -fsS web.example:8080 other.example; cat "+data+"; echo $A $B")
		r.prints("hello from web.example:8080\nhello from other.example\nbeside the policy\nfile flag")
		r.expect(slices.ContainsFunc(r.Network.Allowed, func(f flow) bool { return f.Grant == "site" }), "the grant's id in %+v", r.Network.Allowed)
		h.curl("--policy "+name, "web.example").denied("web.example", "port-not-granted").fails()
	}
}

func TestOverlappingAndUselessGrantsDoNoHarm(t *testing.T) {
	newHost(t).curl("-a web.example -a web.example:80-90 -a absent.example -a 203.0.113.16/28:80-100 -a 203.0.113.20/30:1-90 -a "+lab.Other4,
		"web.example", lab.Other4).prints("hello from web.example\nhello from " + lab.Other4)
}

func TestProxyVariablesChangeNothing(t *testing.T) {
	h := newHost(t)
	h.env = []string{"http_proxy=http://" + lab.Forbidden4 + ":8080"}
	h.curl("--allow web.example", "web.example").prints("hello from web.example")
	h.curl("--allow web.example --env http_proxy", "web.example").denied(lab.Forbidden4, "not-granted").fails()
}

func TestRunsDoNotShareGrants(t *testing.T) {
	h := newHost(t)
	fetch := []string{"sh", "-c", `echo ready; while read -r site; do curl -fs "$site" || echo denied; done`}
	web, other := h.start("--allow web.example", fetch...), h.start("--allow other.example", fetch...)
	got := fmt.Sprint([]string{web.ask("web.example"), other.ask("other.example"), web.ask(lab.Other4), other.ask(lab.Web4)})
	if want := "[hello from web.example hello from other.example denied denied]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
