//go:build integration

package cli

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// suggest saves the suggestion for a run as suggested.yaml.
func suggest(h *harness.Host, flags, script string, args ...string) harness.Outcome {
	h.Helper()
	h.Sh(flags+" --result run.json", script)
	out := h.Postern(append([]string{"suggest", "run.json"}, args...)...).Exits(0)
	h.Write("suggested.yaml", out.Out)
	return out
}

func TestLearnedPolicyPassesWithNoDenial(t *testing.T) {
	const python = `/usr/bin/python3 -c "from socket import *; `
	const cluster = "search svc.example cdn.example\noptions ndots:5\n"
	for name, c := range map[string]struct {
		script, search string
		grants         int
	}{
		"ports":     {"curl -fsS web.example https://web.example", "", 1},
		"addresses": {"curl -fsS " + lab.Other4 + " [" + lab.Other6 + "]", "", 2},
		"UDP":       {python + `s = socket(AF_INET, SOCK_DGRAM); s.sendto(b'x', ('web.example', 7)); s.recv(1)"`, "", 1},
		"ICMP": {python +
			`s = socket(AF_INET, SOCK_DGRAM, 1); s.sendto(bytes([8] + [0] * 7), ('web.example', 0)); s.recv(9)"`, "", 1},
		"look-up only":   {"getent hosts git.example", "", 1},
		"no such name":   {"! getent hosts missing.example", "", 1},
		"shared address": {"curl -fsS web.example https://neighbour.example", "", 2},
		"other Host":     {"curl -fsS -H 'Host: neighbour.example' web.example", "", 2},
		"search list":    {"curl -fsS web.example a; ! getent hosts gone.example gone.svc.example", cluster, 4},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			if c.search != "" {
				h.Replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\n"+c.search)
			}
			out := suggest(h, "--learn", c.script)
			out.Expect(strings.Count(out.Out, "\n    - ") == c.grants, "%d grants", c.grants)
			r := h.Sh("-p suggested.yaml --fail-on-denial", c.script)
			r.Expect(r.Exit == 0, "no denial under\n%s\ngot %+v", out.Out, r.Network.Denied)
			h.Curl("-p suggested.yaml", "forbidden.example").Denied("forbidden.example", "not-granted")
		})
	}
}

func TestSuggestFromAnEnforcedRun(t *testing.T) {
	h := harness.New(t)
	const job = "curl -fsS web.example other.example"
	suggest(h, "-a web.example", job).Says("web.example:80 ", "other.example:80,443 # ports guessed")
	h.Sh("-p suggested.yaml --fail-on-denial", job).Exits(0)
}

func TestSuggestExtendsABinaryGrant(t *testing.T) {
	h := harness.New(t)
	const old = "# reviewed\nnetwork:\n  grants:\n    - {host: web.example, binary: /usr/bin/git}\n"
	h.Write("old.yaml", old)
	suggest(h, "-p old.yaml", "curl -fsS web.example", "-p", "old.yaml").Says(old)
	h.Curl("-p suggested.yaml", "web.example").Exits(0)
	h.Python("-p suggested.yaml", harness.ConnectScript, "web.example", 80).Denied("web.example", "binary-not-granted")
}

func TestSuggestLeavesOutWhatIsGuarded(t *testing.T) {
	h := harness.New(t)
	out := suggest(h, "--learn", "curl -s private.example "+lab.ForbiddenLinkLocal).
		Says("left out private.example", "left out "+lab.ForbiddenLinkLocal)
	out.Expect(!strings.Contains(out.Out, "grants"), "no grant")
	h.Postern("suggest", "suggested.yaml").Exits(1).Says("not the result of a run")
}
