//go:build integration

package integration

import (
	"errors"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/postern/postern/integration/internal/lab"
)

type inputs map[string]string

// job plays GitHub's runner: an ordinary user with the real sudo and no password.
// The host's current folder is the workspace.
type job struct {
	*host
	home, temp, action string
}

func newJob(t *testing.T) job {
	h := newHost(t)
	home := h.folder()
	j := job{h, home, home + "/work/_temp", home + "/work/_actions/postern"}
	h.dir = home + "/work/repo/repo"
	h.write(j.commandFile("env"), "")
	h.must(errors.Join(os.MkdirAll(h.dir, 0o755), os.MkdirAll(j.action, 0o755)))
	h.exec("cp", "-r", h.checkout("action"), j.action).exits(0)
	h.exec("chown", "-R", "nobody:", home).exits(0)
	h.write(j.action+"/sudoers", "Defaults env_reset, !fqdn, !syslog, use_pty, secure_path=/usr/bin:/bin, logfile="+j.temp+"/sudo.log\n"+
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
	j.must(yaml.Unmarshal([]byte(j.read(j.checkout("action.yml"))), &action))
	step := action.Runs.Steps[0]
	if strings.Contains(step.Run, "${{") {
		j.Fatal("an expression in the step's script would become shell text")
	}
	given := inputs{"binary": world.Postern}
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
		j.env = append(j.env, name+"="+values[expression])
	}
	j.env = append(j.env, "GITHUB_ACTION_PATH="+j.action, "RUNNER_TEMP="+j.temp,
		"GITHUB_WORKSPACE="+j.dir, "GITHUB_OUTPUT="+j.commandFile("output"), "GITHUB_STEP_SUMMARY="+j.commandFile("summary"))
	// Like the runner, env looks for the shell on the job's PATH.
	script := j.write(j.home+"/step.sh", step.Run)
	return append([]string{"/usr/bin/env"}, strings.Fields(strings.Replace(step.Shell, "{0}", script, 1))...)
}

// asRunner gives the step a mount namespace of its own, with the job's sudoers.
func (j job) asRunner(with inputs) []string {
	return append([]string{
		"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/sudoers; exec "$@"`, j.action + "/sudoers",
		"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
	}, j.step(with)...)
}

func (j job) do(with inputs) outcome { return j.exec(j.asRunner(with)...) }
func (j job) summary() outcome       { return j.exec("cat", j.commandFile("summary")) }

func TestActionWrapsAStep(t *testing.T) {
	for _, sudo := range []string{"true", "false"} {
		t.Run("sudo="+sudo, func(t *testing.T) {
			j := newJob(t)
			j.env = []string{"XDG_RUNTIME_DIR=" + j.temp, "HOME=/home/runner"}
			j.do(inputs{"sudo": sudo, "allow": "git.example\r\n\n web.example:443 \n", "run": `
				git clone -q https://git.example/repo.git
				curl -fsS https://other.example || exit 7`}).exits(7).says("::stop-commands::")
			j.exec("cat", "repo/README").prints(lab.Readme)
			j.exec("stat", "-c", "%U", "repo").prints("nobody")
			j.summary().says("exited, status 7", "| `git.example` | `443` | `tcp` |", "| `other.example` |  | `dns` | `not-granted` |")
		})
	}
}

func TestActionCarriesPathAndTokensThroughSudo(t *testing.T) {
	const token = "tok-5f1c9a77e3"
	j := newJob(t)
	j.must(os.Chmod(j.write("tools/mine", "#!/bin/sh\necho mine has $TOKEN $FILED $PLAIN $LD_LIBRARY_PATH ${OTHER:-only}\n"), 0o755))
	j.write("policy.yaml", "secrets: [FILED]\nfilesystem: {read: [.]}\n")
	j.env = []string{
		"PATH=" + j.path("tools") + ":" + os.Getenv("PATH"),
		"TOKEN=" + token, "FILED=filed-" + token[4:10] + "-x", "PLAIN=plain", "OTHER=other", "LD_LIBRARY_PATH=/opt/lib",
	}
	// In place of postern, this first notes every command line in the lab.
	spy := j.write(j.action+"/spy", "#!/bin/sh\ncat /proc/[0-9]*/cmdline >"+j.temp+"/argv\nexec "+world.Postern+` "$@"`)
	j.must(os.Chmod(spy, 0o755))
	j.do(inputs{"run": "mine", "binary": spy, "policy": "policy.yaml", "secrets": "TOKEN", "env": "PLAIN\nLD_LIBRARY_PATH"}).
		exits(0).says("mine has [masked:TOKEN] [masked:FILED] plain /opt/lib only")
	for _, file := range []string{"argv", "sudo.log"} {
		out := j.exec("cat", j.temp+"/"+file).says("launch.py")
		out.expect(!strings.Contains(out.stdout, token), "no token")
	}
}

func TestActionInputsAreData(t *testing.T) {
	j := newJob(t)
	for _, with := range []inputs{
		{"allow": "$(touch ran)"}, {"allow": "web.example --unrestricted"}, {"deny": "--unrestricted"}, {"timeout": "1s; touch ran"},
		{"policy": "`touch ran`"}, {"env": "A=b"}, {"learn": "yes"}, {"binary": "touch ran"},
	} {
		with["run"] = "touch ran"
		j.do(with).exits(125).expect(!j.exists("ran"), "nothing to run for %v", with)
	}
	const odd = `a "b"; $(touch ran)`
	j.do(inputs{"write": odd, "run": "true"}).exits(0).expect(j.exists(odd) && !j.exists("ran"), "a folder of that name")
}

func TestActionEscapesNamesInTheSummary(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"fail-on-denial": "true", "run": "dig '<b>|`x`[y](z).example' >/dev/null"}).exits(123)
	out := j.summary().says(`\u003cb\u003e\u007c\u0060x\u0060`)
	out.expect(!strings.Contains(out.stdout, "<"), "no HTML")
}

func TestActionSummaryFitsTheRunnersLimit(t *testing.T) {
	j := newJob(t)
	const odd = `l=$(printf '<%.0s' {1..60}); for i in {1..1000}; do echo "$i.$l.$l.$l.$l"; done | dig -f - >/dev/null`
	j.do(inputs{"run": "dig first.example >/dev/null; " + odd}).exits(0)
	out := j.summary().says("`first.example`", "Allowed: nothing.")
	out.expect(len(out.stdout) < 1<<20, "less than 1 MiB, not %d bytes", len(out.stdout))
}

func TestActionRunsWithoutTheSecretsThatAForkLacks(t *testing.T) {
	j := newJob(t)
	with := inputs{"secrets": "TOKEN", "run": `echo "token: <${TOKEN-unset}>"`}
	j.do(with).exits(125).says("the secret TOKEN is not set")
	j.env = append(j.env, "TOKEN=")
	j.do(with).exits(0).says("token: <>", "::notice title=postern::the secret TOKEN is empty")
}

func TestActionLearns(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"learn": "true", "run": "curl -fsS https://web.example"}).exits(0)
	j.summary().says("not enforcing", "`web.example`")
	j.exec("sh", "-ec", `. "$0"; "$binary" suggest "$result"`, j.commandFile("output")).exits(0).says("web.example:443")
}

func TestActionStopsWhenTheJobIsCancelled(t *testing.T) {
	j := newJob(t)
	j.interrupt("ready", syscall.SIGINT, j.asRunner(inputs{"run": "trap '' INT TERM; echo ready; sleep 600"})...).fails()
	j.summary().says("stopped")
}

func TestActionBuildsPostern(t *testing.T) {
	j := newJob(t)
	j.action, j.dir = j.checkout("."), j.folder()
	j.plant("go", "gcc")
	// As root, whose build cache is warm.
	argv := j.step(inputs{"binary": "", "sudo": "false", "run": "true"})
	j.build(j.dir, `"$@"`, argv...)
	j.expectNoEscape()
	j.expectInstalled(j.build(j.dir, `. "$1"; echo "$binary"`, j.commandFile("output")))
}
