//go:build integration

package platform

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

type callRow struct {
	ID                                                         int
	Time, Run, Status, Installation, Ref, Actor, NetworkAccess string
	ExitCode                                                   *int
	Labels                                                     map[string]string
	Network                                                    struct{ Allowed []harness.Flow }
}

func listCalls(h *harness.Host, flags ...string) []callRow {
	h.Helper()
	return harness.Decode[[]callRow](h.Postern(append([]string{"calls", "--json"}, flags...)...).Exits(0))
}

type denialRow struct {
	ID, Host, Reason, Method, Path, Status string
	Count                                  int
}

// denialWith waits for the installation's denial with this reason and host.
func denialWith(h *harness.Host, reason, host string) (found denialRow) {
	h.Helper()
	h.Eventually(func() error {
		all := harness.Decode[[]denialRow](h.Postern("denials", "--installation", harness.Installation, "--json").Exits(0))
		n := slices.IndexFunc(all, func(d denialRow) bool { return d.Reason == reason && d.Host == host })
		if n < 0 {
			return fmt.Errorf("%s %s is not among %+v", reason, host, all)
		}
		found = all[n]
		return nil
	})
	return found
}

func approveDenial(h *harness.Host, d denialRow) harness.Outcome {
	h.Helper()
	return h.Postern("denials", "approve", d.ID, "--actor", "admin", "--json")
}

func TestEveryCallThatRanIsRecorded(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("policy: {network: {grants: [web.example]}}")
		first := h.Sh("--installation acme/tool --actor agent-7 --label job=7", "curl -s web.example; echo private; exit 3")
		h.Sh("--installation acme/tool --allow other.example", "true").Refused("INVALID_VALUE")
		h.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(0)
		h.Call("true").Exits(0)

		calls := listCalls(h, "--installation", harness.Installation)
		if len(calls) != 2 {
			h.Fatalf("%+v", calls)
		}
		if c := calls[0]; c.Run != first.ID || c.Actor != "agent-7" || c.Labels["job"] != "7" || *c.ExitCode != 3 ||
			!strings.HasPrefix(c.Ref, "tool@") || c.Network.Allowed[0].Host != "web.example" ||
			c.NetworkAccess != "restricted" || calls[1].NetworkAccess != "unrestricted" {
			h.Errorf("%+v", calls)
		}
		all := h.Postern("calls", "--json")
		all.Expect(!strings.Contains(all.Out, "private"), "no output")
		h.Postern("calls", "--workspace", "acme").Exits(0).Says(first.ID, "agent-7")
		for flags, want := range map[string]callRow{"--after 1": calls[1], "--limit 1": calls[0], "--since " + calls[1].Time: calls[1]} {
			if got := listCalls(h, strings.Fields(flags)...); len(got) != 1 || got[0].ID != want.ID {
				h.Errorf("%s: %+v", flags, got)
			}
		}
		h.Postern("calls", "--installation", "acme/toll").Exits(1).Says("no installation")
		h.Postern("audit", "--since", "soon").Exits(2).Says("--since takes")
		h.Postern("audit", "--limit", "0").Exits(2)

		h.Postern("store", "prune", "--before", calls[1].Time).Exits(1).Says("operator")
		h.Postern("store", "prune", "--before", calls[1].Time, "--as-operator").Exits(0).Says("calls 1,")
		h.Postern("audit", "--after", "1").Exits(0).Says("installation.add", "store.prune", "(operator)")
	})
}

func TestAKilledCallIsRecordedAsLost(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		if h.OnPostgreSQL() {
			h.SetStore(h.Store + "&postern.lease=2s")
		}
		h.Install("")
		live := h.Idle("--installation acme/tool --actor agent-7")
		h.Postern("calls", "--json").Prints("[]")
		live.Signal(syscall.SIGKILL)
		live.End()
		h.Postern("installation", "show", harness.Installation).Exits(0)
		h.Eventually(func() error {
			calls := listCalls(h)
			if len(calls) != 1 || calls[0].Run != live.ID || calls[0].Status != "lost" || calls[0].Actor != "agent-7" || calls[0].ExitCode != nil {
				return fmt.Errorf("%+v", calls)
			}
			return nil
		})
	})
}

func TestACallThatCannotBeRecordedFails(t *testing.T) {
	h := harness.New(t)
	store := h.UseStore()
	h.Install("")
	live := h.Idle("--installation acme/tool")
	h.Exec("mv", store, store+".away").Exits(0)
	live.Wait().Ends("failed", 125).Says("does not have its result", "was exited, with the exit code 0")
	h.Exec("mv", store+".away", store).Exits(0)
	if calls := listCalls(h); len(calls) != 1 || calls[0].Status != "lost" {
		t.Errorf("%+v", calls)
	}
}

func TestALiveRunGetsWhatIsApproved(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("")
		live := h.Start("--installation acme/tool", "sh", "-c",
			`echo ready; while read host; do curl -sfo /dev/null $host && echo reached || echo denied; done`)
		for _, host := range []string{"other.example", "web.example"} {
			if got := live.Ask(host); got != "denied" {
				h.Fatal(host, got)
			}
		}
		approveDenial(h, denialWith(h, "not-granted", "web.example")).Exits(1).Says("OUTSIDE_CEILING")
		approveDenial(h, denialWith(h, "not-granted", "other.example")).Exits(0).Says(live.ID, `"applied"`)
		if got := live.Ask("other.example") + " " + live.Ask("web.example"); got != "reached denied" {
			h.Error(got)
		}
		for _, d := range live.Wait().Network.Denied {
			kept := denialWith(h, d.Reason, d.Host)
			if kept.Count != d.Count || (kept.Status == "approved") != (d.Host == "other.example") {
				h.Errorf("the run had %+v, and the store has %+v", d, kept)
			}
		}
	})
}

func TestApprovingARequestAllowsOnlyThatRequest(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install(`policy: {network: {grants: ["GET http://other.example/a"], deny: [git.example]}}`)
		h.Call("curl -s git.example || curl -sf other.example/").Denied("other.example", "request-not-granted").Fails()
		approveDenial(h, denialWith(h, "deny-rule", "git.example")).Exits(1).Says("a deny entry covers it")
		approveDenial(h, denialWith(h, "request-not-granted", "other.example")).Exits(0)
		h.Call("curl -sf other.example/").Exits(0)
		h.Call("curl -sf other.example/b").Denied("other.example", "request-not-granted").Fails()
	})
}

func TestNamesInDenialsStayText(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("")
		h.Python("--installation acme/tool", `import socket
server = [line.split()[1] for line in open("/etc/resolv.conf") if line.startswith("nameserver")][0]
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for label in b"*", b"a,b", b"\x1b[2J", b"a\0b", b"\xff":
    s.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0" + bytes([len(label)]) + label + b"\5other\7example\0\0\1\0\1", (server, 53))
    s.recv(512)`).Exits(0)
		all := harness.Decode[[]denialRow](h.Postern("denials", "--installation", harness.Installation, "--json").Exits(0))
		if len(all) != 5 {
			h.Errorf("%+v", all)
		}
		for _, d := range all {
			approveDenial(h, d).Exits(1).Says("INVALID_VALUE")
		}
		table := h.Postern("denials", "--installation", harness.Installation).Exits(0)
		table.Expect(!strings.ContainsAny(table.Out, "\x1b\x00") && strings.Count(table.Out, "\n") == 6, "a plain line for each")
	})
}
