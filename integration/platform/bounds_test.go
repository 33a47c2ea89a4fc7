//go:build integration

package platform

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// followed starts a call that keeps a connection to each host that it is asked for, and returns a check of one.
func followed(h *harness.Host, flags string) (run *harness.Live, reaches func(host string, want bool)) {
	h.Helper()
	run = h.Start("--installation "+harness.Installation+" "+flags, harness.PythonArgv(harness.ConnectionsScript)...)
	return run, func(host string, want bool) {
		h.Helper()
		if answer := run.Ask(host); answer == "" || (answer == "open") != want {
			h.Errorf("%s: got %q, want it to be open: %v", host, answer, want)
		}
	}
}

func TestThePlatformsCeilingBindsAdminsAndLiveRuns(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		const id = harness.Installation
		h.Install("")
		set := func(flag, ceiling string, who ...string) harness.Outcome {
			return h.Postern(append([]string{"workspace", "set", "acme", "--json", flag, h.Write("c.yaml", ceiling)}, who...)...)
		}
		const other = "network: {grants: ['other.example:*']}"
		set("--platform-ceiling", other, "--actor", "admin").Exits(1).Says("NOT_OPERATOR")
		set("--platform-ceiling", other, "--as-operator").Exits(0)
		set("--ceiling", "network: {access: unrestricted, grants: ['other.example:*', 'localhost:*']}", "--actor", "admin").Exits(0)
		h.Admin("set", id, "--add", "localhost:8080", "--dry-run").Exits(1).Says("OUTSIDE_CEILING", "the platform set")
		h.Admin("set", id, "--add", "localhost:8080").Exits(1).Says("OUTSIDE_CEILING")
		h.Admin("set", id, "--network-access", "unrestricted").Exits(1).Says("OUTSIDE_CEILING")

		run, reaches := followed(h, "")
		reaches("other.example", false)
		h.Admin("set", id, "--add", "other.example:7").Exits(0)
		reaches("other.example", true)
		set("--platform-ceiling", "", "--as-operator").Exits(0).Says(`"network":"cut"`)
		reaches("other.example", false)
		h.Call("true").Refused("OUTSIDE_CEILING")
		h.Postern("explain", "--installation", id, "other.example:7").Exits(125).Says("the platform set")

		set("--platform-ceiling", other, "--as-operator").Exits(0)
		reaches("other.example", true)
		h.Admin("set", id, "--remove", "other.example:7").Exits(0)
		reaches("other.example", false)
		h.Admin("set", id, "--remove", "other.example:7").Exits(1).Says("NOT_FOUND")
		run.Wait().Exits(0)
	})
}

func TestDisablingEndsLiveRunsWhileFrozen(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		const id = harness.Installation
		h.Install("")
		h.Postern("agent-run", "start", "job", "--installation", id, "--expires", "soon").Exits(2).Says("--expires")
		h.Postern("agent-run", "start", "job", "--installation", id, "--expires", "7d", "--json").Exits(0).Says(`"expires":"2`)
		run := h.Idle("--installation " + id)
		h.Postern("installation", "disable", id, "--actor", "stranger", "--json").Exits(1).Says("NOT_ADMIN")
		h.Admin("disable", id).Exits(0).Says(`"disabled":true`)
		ended := run.Result()
		ended.Expect(ended.Exit != 0 && len(ended.Errors) == 1 && ended.Errors[0].Code == "DISABLED", "DISABLED, got %v", ended.Errors)
		h.Call("true").Refused("DISABLED")
		h.Postern("explain", "--installation", id, "other.example").Exits(125).Says("is disabled")
		h.Admin("enable", id).Exits(0)
		h.Call("echo back").Prints("back")
	})
}

func TestRevokingRestrictsALiveRun(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("policy: {network: {grants: ['other.example:7']}}", "--network-access", "unrestricted")
		ref := harness.Decode[struct{ Ref string }](h.Admin("show", harness.Installation)).Ref
		run, reaches := followed(h, "")
		reaches("web.example", true)
		h.Postern("package", "revoke", ref, "--actor", "admin", "--json").Exits(1).Says("NOT_OPERATOR")
		h.Postern("package", "revoke", ref, "--as-operator").Exits(0).Says(harness.Installation, run.ID+": applied")
		reaches("web.example", false)
		reaches("other.example", true)
		run.Wait().Exits(0)
		h.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(1).Says("NOT_ELIGIBLE")
	})
}

func TestALiveCallCannotBringBackAClearedState(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		const id = harness.Installation
		h.Install("state: {path: /state/s}\nauth: [TOKEN]", "--auth", "TOKEN=file:"+h.Write("first", "first-token"))
		run := h.Start("--installation "+id, "sh", "-c", "echo cookie > /state/s; echo ready; cat")
		h.Admin("set", id, "--clear-state").Exits(1).Says("FROZEN", run.ID)
		run.Wait().Exits(0)
		h.Admin("set", id, "--auth", "TOKEN=file:"+h.Write("second", "second-token")).Exits(0).Says("STATE_KEPT")
		h.Admin("set", id, "--clear-state", "--dry-run").Exits(0)
		h.Call("cat /state/s").Prints("cookie")
		h.Admin("set", id, "--clear-state").Exits(0)
		h.Call("test -s /state/s || echo empty").Prints("empty")
	})
}

func TestANewWorkspaceInheritsNothingOfARemovedOne(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		const id = harness.Installation
		h.Install("state: {path: /state/s}")
		h.Call("echo old > /state/s; curl -s other.example").Denied("other.example", "not-granted")
		h.Postern("workspace", "remove", "acme", "--as-operator", "--json").Exits(1).Says("IN_USE", id)
		h.Postern("agent-run", "start", "forgotten", "--installation", id, "--expires", "1ms").Exits(0)
		h.Postern("agent-run", "list", "--json").Prints("[]")
		h.Admin("remove", id).Exits(0)
		h.Postern("workspace", "remove", "acme", "--actor", "admin", "--json").Exits(1).Says("NOT_OPERATOR")
		h.Postern("workspace", "remove", "acme", "--as-operator").Exits(0)

		h.Install("state: {path: /state/s}")
		h.Postern("denials", "--installation", id, "--json").Prints("[]")
		h.Postern("calls", "--workspace", "acme", "--json").Prints("[]")
		audit := h.Postern("audit", "--workspace", "acme").Says("workspace.add")
		audit.Expect(!strings.Contains(audit.Out, "remove"), "nothing of the earlier workspace")
		h.Postern("audit").Says("workspace.remove")
		h.Call("test -s /state/s || echo empty").Prints("empty")
	})
}

func TestACallsCeilingBindsItsReloads(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		const id = harness.Installation
		h.Install("policy: {network: {grants: ['web.example:7']}}")
		none := h.Write("none.yaml", "network: {}")
		h.Run("--installation "+id+" --ceiling "+none, "true").Refused("OUTSIDE_CEILING").Says("the call's ceiling")
		h.Run("--installation "+id+" --ceiling absent.yaml", "true").Refused("PATH_NOT_FOUND")
		h.Postern("explain", "--installation", id, "--ceiling", none, "web.example:7").Exits(125).Says("outside the ceiling")
		h.Postern("explain", "--installation", id, "--deny", "web.example", "web.example:7").Exits(1)
		h.Postern("explain", "--installation", id, "web.example:7").Exits(0)

		run, reaches := followed(h, "--ceiling "+h.Write("web.yaml", "network: {grants: ['web.example:*']}"))
		reaches("web.example", true)
		h.Admin("set", id, "--add", "other.example:7").Exits(0).Says(`"network":"cut"`)
		reaches("other.example", false)
		reaches("web.example", false)
		h.Admin("set", id, "--remove", "other.example:7").Exits(0)
		reaches("web.example", true)
		run.Wait().Exits(0)
	})
}

func TestACallsUserGainsNothing(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("")
	as := func(user string) harness.Result {
		return h.Run("--installation "+harness.Installation+" --user "+user, "id", "-u")
	}
	as("4243").Prints("4243")
	h.UnderSudo()
	as("4242").Prints("4242")
	as("nobody").Prints("65534")
	for _, user := range []string{"root", "4243", "4242:0", "nobody:shadow"} {
		as(user).Refused("INVALID_VALUE").Says("access that its invoker lacks")
	}
}

func TestACallUsesTheHostsProxyAndAuthorities(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("policy: {network: {grants: ['GET https://web.example/']}}")
	proxy, log := h.UpstreamProxy()
	h.Write("lab.pem", h.Read(lab.CABundle))
	h.Replace(lab.CABundle, "")
	h.Env = append(h.Env, "SSL_CERT_DIR="+h.Folder())

	flags := "--installation " + harness.Installation + " --upstream-proxy " + proxy
	h.Curl(flags, "-f", "https://web.example/").Denied("web.example", "server-not-verified")
	h.Curl(flags+" --upstream-ca lab.pem", "https://web.example/").Prints("hello from web.example")
	refused := h.Run(flags+" --upstream-ca lab.pem", "curl", "-s", "https://web.example/other")
	if body := refused.Out; !strings.Contains(body, "only the workspace's admin") || strings.Contains(body, "--allow") {
		t.Errorf("want a refusal that proposes no flag, got %q", body)
	}
	h.Curl(flags, "https://other.example/").Denied("other.example", "not-granted")
	if text := log(); !strings.Contains(text, "CONNECT web.example:443") || strings.Contains(text, "other.example") {
		t.Errorf("want the proxy to hear only of what was granted:\n%s", text)
	}
}
