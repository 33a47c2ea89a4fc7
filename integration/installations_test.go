//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func TestACallGetsItsInstallationAndNothingOfTheCallers(t *testing.T) {
	eachCaller(t, func(h *host) {
		h.useStore()
		h.write("dist/data", "packaged")
		h.install("files: dist\nauth: [TOKEN]\nsettings: [SITE]\nstate: {path: /state/s}\ninput: {required: [q]}\npolicy: {network: {grants: web.example}}",
			"--auth", "TOKEN=file:"+h.write("token", "the-credential\n"), "--setting", "SITE=web.example")
		h.env, h.stdin = append(h.env, "SITE=other.example", "TOKEN=callers", "TERM=callers"), `{"q": 1}`
		h.call("echo one >> /state/s").exits(0)
		r := h.call(`echo two >> /state/s; cat /state/s /package/data -
			touch /package/x 2>&1 | grep -q 'Read-only file system'
			echo " $TOKEN ${#TOKEN} $TERM"; curl -s $SITE`)
		r.prints("one\ntwo\npackaged{\"q\": 1} [masked:TOKEN] 14 \nhello from web.example")
		r.expect(r.PolicyDigest == "" && len(r.Network.Allowed) == 1 && r.Network.Allowed[0].Grant == "", "no digest and no grant")
		h.stdin = "{}"
		h.call("true").refused("INVALID_INPUT")
	})
}

func TestUnderSudoACredentialIsReadAsTheCaller(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.underSudo()
	h.install("auth: [TOKEN]", "--auth", "TOKEN=file:"+h.write("token", "the-credential"))
	h.call("echo ${#TOKEN}").prints("14")
	h.must(os.Chmod(h.path("token"), 0o600))
	h.call("true").refused("PATH_NOT_FOUND")
}

func TestOnlyTheAdminWidensAnInstallation(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.install("")
	h.call("curl -s other.example").denied("other.example", "not-granted").says("workspace's admin")
	h.postern("explain", "--installation", tool, "other.example").exits(1)
	for _, flags := range []string{"-a other.example", "--learn", "-p ceiling.yaml", "--upstream-proxy http://web.example", "-r .", "--user 0"} {
		h.curl("--installation "+tool+" "+flags, "other.example").refused("INVALID_VALUE")
	}
	h.admin("set", tool, "--network-access", "unrestricted").exits(0)
	h.call("curl -s other.example").prints("hello from other.example")
	h.postern("explain", "--installation", tool, "other.example").exits(0)
	h.postern("installation", "show", tool).says("Access:       unrestricted")
	h.postern("audit").says("refused", "installation.set")
}

func TestAdditionsReachLiveRunsAndAKilledRunFreezesNothing(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.install("")
	run := h.start("--installation "+tool, pythonArgv(connections)...)
	add := func(grants string) outcome {
		return h.admin("set", tool, "--additions", h.write("additions.yaml", "network: {grants: ["+grants+"]}"))
	}
	answers := run.ask("other.example")
	add("other.example:7").says(fmt.Sprintf(`"liveRuns":[{"id":%q,"status":"applied","network":"updated"`, run.id))
	answers += " " + run.ask("other.example")
	add("web.example:7").exits(1).says("OUTSIDE_CEILING")
	h.postern("update", run.id, "-p", "ceiling.yaml").exits(1).says("belongs to the installation")
	answers += " " + run.ask("other.example")
	h.postern("workspace", "set", "acme", "--actor", "admin", "--ceiling", h.write("none.yaml", "network: {access: unrestricted}")).
		says(run.id + ": failed, and its network is cut")
	if answers += " " + run.ask("other.example"); answers != "gaierror open open ConnectionResetError" {
		t.Error(answers)
	}
	refused := h.call("true").refused("OUTSIDE_CEILING")
	refused.expect(!strings.Contains(refused.Errors[0].Message, "other.example"), "the addition to stay unnamed")
	add("").exits(0)

	h.admin("set", tool, "--network-access", "unrestricted").exits(1).says("FROZEN", run.id)
	run.signal(syscall.SIGKILL)
	run.end()
	h.admin("set", tool, "--network-access", "unrestricted").exits(0)
	h.call("true").exits(0)
}

func TestOnlyARegularStateFileWithinItsSizeIsSaved(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.install("state: {path: /state/s, maxSize: 1KiB}")
	h.call("echo kept > /state/s").exits(0)
	for script, code := range map[string]string{
		"head -c 1025 /dev/zero > s": "STATE_TOO_LARGE", "rm s": "STATE_NOT_SAVED", "rm s; mkfifo s": "STATE_NOT_SAVED",
		"ln -sf /etc/shadow s": "STATE_NOT_SAVED", "rm s; mkdir s": "STATE_NOT_SAVED",
	} {
		r := h.call("cd /state; " + script)
		r.exits(0).expect(len(r.Warnings) == 1 && r.Warnings[0].Code == code, "the warning %s, got %v", code, r.Warnings)
		h.call("cat /state/s").prints("kept")
	}
	h.call("echo half > /state/s; kill -KILL $$").ends("signaled", 137)
	h.call("cat /state/s").prints("kept")
	h.call("head -c 1024 /dev/zero > /state/s").exits(0)
	h.call("wc -c < /state/s").prints("1024")
}

func TestFiftyProcessesShareAStore(t *testing.T) {
	h := newHost(t)
	h.useStore()
	const processes = 50
	together := func(work func(n int)) {
		var all sync.WaitGroup
		for n := range processes {
			all.Go(func() { work(n) })
		}
		all.Wait()
	}
	// They also race to create it.
	together(func(n int) { h.postern("workspace", "add", fmt.Sprint("w", n), "--admin", "a").exits(0) })
	h.install("settings: [N]\nstate: {path: /state/count}", "--setting", "N=")
	together(func(n int) {
		h.admin("set", tool, "--setting", fmt.Sprint("N=", n)).exits(0)
		h.admin("list").exits(0)
		h.call("echo >> /state/count").exits(0)
	})
	h.call("wc -l < /state/count").prints(fmt.Sprint(processes))
	h.admin("show", tool).says(fmt.Sprintf(`"version":%d,`, processes+1))
	if entries := decode[[]any](h.postern("audit", "--json")); len(entries) != 2*processes+3 {
		t.Errorf("%d entries in the audit", len(entries))
	}
}

func TestAPlainRunNeitherOpensNorShowsTheStore(t *testing.T) {
	h := newHost(t)
	store := h.useStore()
	if h.run("", "true").exits(0); h.exists(store) {
		t.Error("the store was created")
	}
	h.install("state: {path: /state/s}")
	h.call("true").exits(0)
	h.write(store+".other", "beside")
	h.sh("-w "+strings.TrimSuffix(store, "store.db"), fmt.Sprintf("! cat %[1]s && ! ls %[1]s.d && ! rm %[1]s && cat %[1]s.other", store)).prints("beside")
}

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	h := newHost(t)
	const secret = "Tok3n-of-the-lab"
	h.env = []string{"TOKEN=" + secret}
	const script = `printf Tok3n-; sleep .1; echo of-the-lab; printf "user:$TOKEN" | base64 >&2; curl -s $TOKEN.other.example; true`
	out := h.exec(runArgv("--secret TOKEN --name masked --result result --events events", []string{"sh", "-c", script, secret})...).exits(0)
	for place, text := range map[string]string{
		"stdout": out.stdout, "stderr": out.stderr, "result": h.read("result"), "events": h.read("events"), "inspect": h.postern("inspect", "masked").stdout,
	} {
		if !strings.Contains(text, "[masked:TOKEN]") || strings.Contains(strings.ToLower(text), strings.ToLower(secret)) || strings.Contains(text, "b2YtdGhl") {
			t.Errorf("%s: %s", place, text)
		}
	}
	h.sh("-e TOKEN", "echo $TOKEN").prints(secret)
	h.run("--secret ABSENT", "true").refused("REQUIRED")
}

func TestLargeOutputKeepsItsHeadAndTail(t *testing.T) {
	h := newHost(t)
	const want = "1\n2\n\n[postern: 6888888 bytes omitted]\n000\n"
	h.exec(runArgv("--max-output 8", []string{"seq", "1000000"})...).prints(want)
	r := h.run("--max-output 8", "seq", "1000000")
	r.prints(want).expect(r.Stdout.Truncated && r.Stdout.Bytes == 6888896, "all bytes counted")
	r = h.sh("", "yes | head -c 300000000")
	r.expect(r.Stdout.Bytes == 300000000 && len(r.Stdout.Text) < 1<<20+100, "1 MiB by default")
}
