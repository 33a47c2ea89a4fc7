//go:build integration

package release

import (
	"errors"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

type inputs map[string]string

// job plays GitHub's runner: an ordinary user with the real sudo and no password.
// The host's current folder is the workspace.
type job struct {
	*harness.Host
	home, temp, action string
}

func newJob(t *testing.T) job {
	h := harness.New(t)
	home := h.Folder()
	j := job{h, home, home + "/work/_temp", home + "/work/_actions/postern"}
	h.Dir = home + "/work/repo/repo"
	h.Write(j.commandFile("env"), "")
	h.Must(errors.Join(os.MkdirAll(h.Dir, 0o755), os.MkdirAll(j.action, 0o755)))
	h.Exec("cp", "-r", h.Checkout("action"), j.action).Exits(0)
	h.Exec("chown", "-R", "nobody:", home).Exits(0)
	h.Write(j.action+"/sudoers", "Defaults env_reset, !fqdn, !syslog, use_pty, secure_path=/usr/bin:/bin, logfile="+j.temp+"/sudo.log\n"+
		"nobody ALL=(ALL) NOPASSWD: ALL\n")
	return j
}

func (j job) commandFile(name string) string { return j.temp + "/_runner_file_commands/" + name }

// step gives the command line of the step in action.yml, and sets its environment.
func (j job) step(with inputs) []string {
	var action struct {
		Inputs map[string]struct{ Default string }
		Runs   struct {
			Steps []struct {
				Run, Shell string
				Env        map[string]string
			}
		}
	}
	j.Must(yaml.Unmarshal([]byte(j.Read(j.Checkout("action.yml"))), &action))
	step := action.Runs.Steps[0]
	if strings.Contains(step.Run, "${{") {
		j.Fatal("an expression in the step's script would become shell text")
	}
	given := inputs{"binary": harness.Lab.Postern}
	maps.Copy(given, with)
	values := map[string]string{"${{ github.action_ref }}": releaseTag}
	for name, input := range action.Inputs {
		value, set := given[name]
		if !set {
			value = input.Default
		}
		values["${{ inputs."+name+" }}"] = value
	}
	for name, expression := range step.Env {
		j.Env = append(j.Env, name+"="+values[expression])
	}
	j.Env = append(j.Env, "GITHUB_ACTION_PATH="+j.action, "RUNNER_TEMP="+j.temp,
		"GITHUB_WORKSPACE="+j.Dir, "GITHUB_OUTPUT="+j.commandFile("output"), "GITHUB_STEP_SUMMARY="+j.commandFile("summary"),
		"GITHUB_ENV="+j.commandFile("env"), "GITHUB_PATH="+j.commandFile("path"))
	// Like the runner, env looks for the shell on the job's PATH.
	script := j.Write(j.home+"/step.sh", step.Run)
	return append([]string{"/usr/bin/env"}, strings.Fields(strings.Replace(step.Shell, "{0}", script, 1))...)
}

// asRunner gives the step a mount namespace of its own, with the job's sudoers.
func (j job) asRunner(with inputs) []string {
	return append([]string{
		"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/sudoers; exec "$@"`, j.action + "/sudoers",
		"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
	}, j.step(with)...)
}

func (j job) do(with inputs) harness.Outcome { return j.Exec(j.asRunner(with)...) }
func (j job) summary() harness.Outcome       { return j.Exec("cat", j.commandFile("summary")) }

func TestActionWrapsAStep(t *testing.T) {
	for _, sudo := range []string{"true", "false"} {
		t.Run("sudo="+sudo, func(t *testing.T) {
			j := newJob(t)
			j.Env = []string{"XDG_RUNTIME_DIR=" + j.temp, "HOME=/home/runner"}
			j.do(inputs{"sudo": sudo, "allow": "git.example\r\n\n web.example:443 \n", "run": `
				git clone -q https://git.example/repo.git
				curl -fsS https://other.example || exit 7`}).Exits(7).Says("::stop-commands::")
			j.Exec("cat", "repo/README").Prints(lab.Readme)
			j.Exec("stat", "-c", "%U", "repo").Prints("nobody")
			j.summary().Says("exited, status 7", "| `git.example` | `443` | `tcp` |", "| `other.example` |  | `dns` | `not-granted` |")
		})
	}
}

func TestActionCarriesPathAndTokensThroughSudo(t *testing.T) {
	const token = "tok-5f1c9a77e3"
	j := newJob(t)
	j.Must(os.Chmod(j.Write("tools/mine", "#!/bin/sh\necho mine has $TOKEN $FILED $PLAIN $LD_LIBRARY_PATH ${OTHER:-only}\n"), 0o755))
	j.Write("policy.yaml", "secrets: [FILED]\nfilesystem: {read: [.]}\n")
	j.Env = []string{
		"PATH=" + j.Path("tools") + ":" + os.Getenv("PATH"),
		"TOKEN=" + token, "FILED=filed-" + token[4:10] + "-x", "PLAIN=plain", "OTHER=other", "LD_LIBRARY_PATH=/opt/lib",
	}
	// In place of postern, this first notes every command line in the lab.
	spy := j.Write(j.action+"/spy", "#!/bin/sh\ncat /proc/[0-9]*/cmdline >"+j.temp+"/argv\nexec "+harness.Lab.Postern+` "$@"`)
	j.Must(os.Chmod(spy, 0o755))
	j.do(inputs{"run": "mine", "binary": spy, "policy": "policy.yaml", "secrets": "TOKEN", "env": "PLAIN\nLD_LIBRARY_PATH"}).
		Exits(0).Says("mine has [masked:TOKEN] [masked:FILED] plain /opt/lib only")
	for _, file := range []string{"argv", "sudo.log"} {
		out := j.Exec("cat", j.temp+"/"+file).Says("launch.py")
		out.Expect(!strings.Contains(out.Out, token), "no token")
	}
}

func TestActionInputsAreData(t *testing.T) {
	j := newJob(t)
	for _, with := range []inputs{
		{"allow": "$(touch ran)"}, {"allow": "web.example --unrestricted"}, {"deny": "--unrestricted"}, {"timeout": "1s; touch ran"},
		{"policy": "`touch ran`"}, {"env": "A=b"}, {"learn": "yes"}, {"binary": "touch ran"},
	} {
		with["run"] = "touch ran"
		j.do(with).Exits(125).Expect(!j.Exists("ran"), "nothing to run for %v", with)
	}
	const odd = `a "b"; $(touch ran)`
	j.do(inputs{"write": odd, "run": "true"}).Exits(0).Expect(j.Exists(odd) && !j.Exists("ran"), "a folder of that name")
}

func TestActionEscapesNamesInTheSummary(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"fail-on-denial": "true", "run": "dig '<b>|`x`[y](z).example' >/dev/null"}).Exits(123)
	out := j.summary().Says(`\u003cb\u003e\u007c\u0060x\u0060`)
	out.Expect(!strings.Contains(out.Out, "<"), "no HTML")
}

func TestActionSummaryFitsTheRunnersLimit(t *testing.T) {
	j := newJob(t)
	const odd = `l=$(printf '<%.0s' {1..60}); for i in {1..1000}; do echo "$i.$l.$l.$l.$l"; done | dig -f - >/dev/null`
	j.do(inputs{"run": "dig first.example >/dev/null; " + odd}).Exits(0)
	out := j.summary().Says("`first.example`", "Allowed: nothing.")
	out.Expect(len(out.Out) < 1<<20, "less than 1 MiB, not %d bytes", len(out.Out))
}

func TestActionRunsWithoutTheSecretsThatAForkLacks(t *testing.T) {
	j := newJob(t)
	with := inputs{"secrets": "TOKEN", "run": `echo "token: <${TOKEN-unset}>"`}
	j.do(with).Exits(125).Says("the secret TOKEN is not set")
	j.Env = append(j.Env, "TOKEN=")
	j.do(with).Exits(0).Says("token: <unset>", "::notice title=postern::the secret TOKEN is empty")
}

func TestActionLearns(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"learn": "true", "run": "curl -fsS https://web.example"}).Exits(0)
	j.summary().Says("not enforcing", "`web.example`")
	j.Exec("sh", "-ec", `. "$0"; "$binary" suggest "$result"`, j.commandFile("output")).Exits(0).Says("web.example:443")
}

func TestActionStopsWhenTheJobIsCancelled(t *testing.T) {
	j := newJob(t)
	interrupt(j.Host, "ready", syscall.SIGINT, j.asRunner(inputs{"run": "trap '' INT TERM; echo ready; sleep 600"})...).Fails()
	j.summary().Says("stopped")
}

func TestActionBuildsPostern(t *testing.T) {
	j := newJob(t)
	j.action, j.Dir = j.Checkout("."), j.Folder()
	j.plant("go", "gcc")
	// As root, whose build cache is warm.
	argv := j.step(inputs{"binary": "", "sudo": "false", "run": "true"})
	j.Build(j.Dir, `"$@"`, argv...)
	j.expectNoEscape()
	expectInstalled(j.Host, j.Build(j.Dir, `. "$1"; echo "$binary"`, j.commandFile("output")))
}

func TestActionLogsTheScriptsRunWithItsLabels(t *testing.T) {
	j := newJob(t)
	log := j.home + "/runs.jsonl"
	j.Env = []string{"POSTERN_LOG=" + log}
	j.do(inputs{"labels": "job=a b\nrun=7", "run": "echo first"}).Exits(0)
	j.do(inputs{"log": j.home + "/other.jsonl", "run": "echo second"}).Exits(0)
	j.Exec("jq", "-c", "[.labels, .command[-1]]", log, j.home+"/other.jsonl").
		Prints(`[{"job":"a b","run":"7"},"echo first"]` + "\n" + `[null,"echo second"]`)
}
