package runner

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestGitLogsInOnACredentialsHosts(t *testing.T) {
	rules := []policy.GitRule{{Repo: "acme/app"}}
	admitted, report := policy.Admit(policy.Input{Entries: []policy.Entry{
		{Name: "git.example", Git: rules},
		{Name: "port.example", Git: rules, Ports: []policy.PortRange{{From: 8443, To: 8443}}},
		{Name: "**.teams.example", Git: rules},
		{Name: "one.forges.example", Git: rules},
		{Name: "2001:db8::1", Git: rules},
		{Name: "public.example", Git: rules},
		{Name: "api.example"},
	}})
	if !report.Valid {
		t.Fatal(report)
	}
	admitted.Credentials = []policy.Credential{
		{Name: "UNSET", Hosts: []string{"git.example"}},
		{Name: "KEY", Hosts: []string{"git.example"}, Headers: []string{"X-Key"}},
		{Name: "FIRST", Hosts: []string{"git.example", "api.example", "a.teams.example", "2001:db8::1"}},
		{Name: "SECOND", Hosts: []string{"git.example", "port.example", "*.forges.example"}},
	}
	env := map[string]string{"KEY": "key", "FIRST": "first", "SECOND": "second"}
	(&run{Call: Call{Policy: admitted}}).configureGit(env)
	for url, want := range map[string]string{
		"https://git.example": "first", "https://git.example:443": "first", "http://git.example": "",
		"https://port.example:8443": "second", "https://port.example": "second", "https://port.example:8444": "",
		"https://a.teams.example": "first", "https://b.teams.example": "",
		"https://one.forges.example": "second", "https://two.forges.example": "second", "https://forges.example": "",
		"https://[2001:db8::1]": "first", "https://public.example": "", "https://api.example": "first",
	} {
		git := exec.Command("git", "credential", "fill")
		git.Dir, git.Stdin = t.TempDir(), strings.NewReader("url="+url+"/acme/app\n")
		git.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0"}
		for name, value := range env {
			git.Env = append(git.Env, name+"="+value)
		}
		out, err := git.CombinedOutput()
		if want == "" && err == nil || want != "" && !slices.Contains(strings.Fields(string(out)), "password="+want) {
			t.Errorf("%s: got %q, want the password %q", url, out, want)
		}
	}
}
