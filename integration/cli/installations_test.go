//go:build integration

package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestACallGetsItsInstallationAndNothingOfTheCallers(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.UseStore()
		h.Write("dist/data", "packaged")
		h.Install("files: dist\nauth: [TOKEN]\nsettings: [SITE]\nstate: {path: /state/s}\n"+
			"input: {required: [q]}\npolicy: {network: {grants: web.example}}",
			"--auth", "TOKEN=file:"+h.Write("token", "the-credential\n"), "--setting", "SITE=web.example")
		h.Env, h.Stdin = append(h.Env, "SITE=other.example", "TOKEN=callers", "TERM=callers"), `{"q": 1}`
		h.Call("echo one >> /state/s").Exits(0)
		r := h.Call(`echo two >> /state/s; cat /state/s /package/data -
			touch /package/x 2>&1 | grep -q 'Read-only file system'
			echo " $TOKEN ${#TOKEN} $TERM"; curl -s $SITE`)
		r.Prints("one\ntwo\npackaged{\"q\": 1} [masked:TOKEN] 14 \nhello from web.example")
		r.Expect(r.PolicyDigest == "" && len(r.Network.Allowed) == 1 && r.Network.Allowed[0].Grant == "", "no digest and no grant")
		h.Stdin = "{}"
		h.Call("true").Refused("INVALID_INPUT")
	})
}

func TestUnderSudoACredentialIsReadAsTheCaller(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.UnderSudo()
	h.Install("auth: [TOKEN]", "--auth", "TOKEN=file:"+h.Write("token", "the-credential"))
	h.Call("echo ${#TOKEN}").Prints("14")
	h.Must(os.Chmod(h.Path("token"), 0o600))
	h.Call("true").Refused("PATH_NOT_FOUND")
}

func TestOnlyTheAdminWidensAnInstallation(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("")
	h.Call("curl -s other.example").Denied("other.example", "not-granted").Says("workspace's admin")
	h.Postern("explain", "--installation", harness.Installation, "other.example").Exits(1)
	for _, flags := range []string{"-a other.example", "--learn", "-p ceiling.yaml",
		"-r .", "-e A=b"} {
		h.Curl("--installation "+harness.Installation+" "+flags, "other.example").Refused("INVALID_VALUE")
	}
	h.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(0)
	h.Call("curl -s other.example").Prints("hello from other.example")
	h.Postern("explain", "--installation", harness.Installation, "other.example").Exits(0)
	h.Postern("installation", "show", harness.Installation).Says("Access:       unrestricted")
	h.Postern("audit").Says("refused", "installation.set")
}

func TestAdditionsReachLiveRunsAndAKilledRunFreezesNothing(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("")
	run := h.Start("--installation "+harness.Installation, harness.PythonArgv(harness.ConnectionsScript)...)
	add := func(grants string) harness.Outcome {
		return h.Admin("set", harness.Installation, "--additions", h.Write("additions.yaml", "network: {grants: ["+grants+"]}"))
	}
	answers := run.Ask("other.example")
	add("other.example:7").Says(fmt.Sprintf(`"liveRuns":[{"id":%q,"status":"applied","network":"updated"`, run.ID))
	answers += " " + run.Ask("other.example")
	add("web.example:7").Exits(1).Says("OUTSIDE_CEILING")
	h.Postern("update", run.ID, "-p", "ceiling.yaml").Exits(1).Says("belongs to the installation")
	answers += " " + run.Ask("other.example")
	h.Postern("workspace", "set", "acme", "--actor", "admin", "--ceiling", h.Write("none.yaml", "network: {access: unrestricted}")).
		Says(run.ID + ": failed, and its network is cut")
	if answers += " " + run.Ask("other.example"); answers != "gaierror open open ConnectionResetError" {
		t.Error(answers)
	}
	refused := h.Call("true").Refused("OUTSIDE_CEILING")
	refused.Expect(!strings.Contains(refused.Errors[0].Message, "other.example"), "the addition to stay unnamed")
	add("").Exits(0)

	h.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(1).Says("FROZEN", run.ID)
	run.Signal(syscall.SIGKILL)
	run.End()
	h.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(0)
	h.Call("true").Exits(0)
}

func TestOnlyARegularStateFileWithinItsSizeIsSaved(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("state: {path: /state/s, maxSize: 1KiB}")
	h.Call("echo kept > /state/s").Exits(0)
	for script, code := range map[string]string{
		"head -c 1025 /dev/zero > s": "STATE_TOO_LARGE", "rm s": "STATE_NOT_SAVED", "rm s; mkfifo s": "STATE_NOT_SAVED",
		"ln -sf /etc/shadow s": "STATE_NOT_SAVED", "rm s; mkdir s": "STATE_NOT_SAVED",
	} {
		r := h.Call("cd /state; " + script)
		r.Exits(0).Expect(len(r.Warnings) == 1 && r.Warnings[0].Code == code, "the warning %s, got %v", code, r.Warnings)
		h.Call("cat /state/s").Prints("kept")
	}
	h.Call("echo half > /state/s; kill -KILL $$").Ends("signaled", 137)
	h.Call("cat /state/s").Prints("kept")
	h.Call("head -c 1024 /dev/zero > /state/s").Exits(0)
	h.Call("wc -c < /state/s").Prints("1024")
}

func TestFiftyProcessesShareAStore(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	const processes = 50
	together := func(work func(n int)) {
		var all sync.WaitGroup
		for n := range processes {
			all.Go(func() { work(n) })
		}
		all.Wait()
	}
	// They also race to create it.
	together(func(n int) { h.Postern("workspace", "add", fmt.Sprint("w", n), "--admin", "a").Exits(0) })
	h.Install("settings: [N]\nstate: {path: /state/count}", "--setting", "N=")
	together(func(n int) {
		h.Admin("set", harness.Installation, "--setting", fmt.Sprint("N=", n)).Exits(0)
		h.Admin("list").Exits(0)
		h.Call("echo >> /state/count").Exits(0)
	})
	h.Call("wc -l < /state/count").Prints(fmt.Sprint(processes))
	h.Admin("show", harness.Installation).Says(fmt.Sprintf(`"version":%d,`, processes+1))
	if entries := harness.Decode[[]any](h.Postern("audit", "--json")); len(entries) != 2*processes+3 {
		t.Errorf("%d entries in the audit", len(entries))
	}
}

func TestAPlainRunNeitherOpensNorShowsTheStore(t *testing.T) {
	h := harness.New(t)
	store := h.UseStore()
	if h.Run("", "true").Exits(0); h.Exists(store) {
		t.Error("the store was created")
	}
	h.Install("state: {path: /state/s}")
	h.Call("true").Exits(0)
	h.Write(store+".other", "beside")
	h.Sh("-w "+strings.TrimSuffix(store, "store.db"),
		fmt.Sprintf("! cat %[1]s && ! ls %[1]s.d && ! rm %[1]s && cat %[1]s.other", store)).Prints("beside")
}

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	h := harness.New(t)
	const secret = "Tok3n-of-the-lab"
	h.Env = []string{"TOKEN=" + secret}
	const script = `printf Tok3n-; sleep .1; echo of-the-lab; printf "user:$TOKEN" | base64 >&2; curl -s $TOKEN.other.example; true`
	out := h.Exec(harness.RunArgv("--secret TOKEN --name masked --result result --events events",
		[]string{"sh", "-c", script, secret})...).Exits(0)
	for place, text := range map[string]string{
		"stdout": out.Out, "stderr": out.Err, "result": h.Read("result"), "events": h.Read("events"),
		"inspect": h.Postern("inspect", "masked").Out,
	} {
		if !strings.Contains(text, "[masked:TOKEN]") || strings.Contains(strings.ToLower(text), strings.ToLower(secret)) ||
			strings.Contains(text, "b2YtdGhl") {
			t.Errorf("%s: %s", place, text)
		}
	}
	h.Sh("-e TOKEN", "echo $TOKEN").Prints(secret)
	h.Run("--secret ABSENT", "true").Refused("REQUIRED")
}

func TestLargeOutputKeepsItsHeadAndTail(t *testing.T) {
	h := harness.New(t)
	const want = "1\n2\n\n[postern: 6888888 bytes omitted]\n000\n"
	h.Exec(harness.RunArgv("--max-output 8", []string{"seq", "1000000"})...).Prints(want)
	r := h.Run("--max-output 8", "seq", "1000000")
	r.Prints(want).Expect(r.Stdout.Truncated && r.Stdout.Bytes == 6888896, "all bytes counted")
	r = h.Sh("", "yes | head -c 300000000")
	r.Expect(r.Stdout.Bytes == 300000000 && len(r.Stdout.Text) < 1<<20+100, "1 MiB by default")
}
