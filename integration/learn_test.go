//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// suggest saves the suggestion for a run as suggested.yaml.
func (h *host) suggest(flags, script string, args ...string) outcome {
	h.Helper()
	h.sh(flags+" --result run.json", script)
	out := h.postern(append([]string{"suggest", "run.json"}, args...)...).exits(0)
	h.write("suggested.yaml", out.stdout)
	return out
}

func TestLearnedPolicyPassesWithNoDenial(t *testing.T) {
	const python = `/usr/bin/python3 -c "from socket import *; `
	const cluster = "search svc.example cdn.example\noptions ndots:5\n"
	for name, c := range map[string]struct {
		script, search string
		grants         int
	}{
		"ports":          {"curl -fsS web.example https://web.example", "", 1},
		"addresses":      {"curl -fsS " + lab.Other4 + " [" + lab.Other6 + "]", "", 2},
		"UDP":            {python + `s = socket(AF_INET, SOCK_DGRAM); s.sendto(b'x', ('web.example', 7)); s.recv(1)"`, "", 1},
		"ICMP":           {python + `s = socket(AF_INET, SOCK_DGRAM, 1); s.sendto(bytes([8] + [0] * 7), ('web.example', 0)); s.recv(9)"`, "", 1},
		"look-up only":   {"getent hosts git.example", "", 1},
		"no such name":   {"! getent hosts missing.example", "", 1},
		"shared address": {"curl -fsS web.example https://neighbour.example", "", 2},
		"other Host":     {"curl -fsS -H 'Host: neighbour.example' web.example", "", 2},
		"search list":    {"curl -fsS web.example a; ! getent hosts gone.example gone.svc.example", cluster, 4},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			if c.search != "" {
				h.replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\n"+c.search)
			}
			out := h.suggest("--learn", c.script)
			out.expect(strings.Count(out.stdout, "\n    - ") == c.grants, "%d grants", c.grants)
			r := h.sh("-p suggested.yaml --fail-on-denial", c.script)
			r.expect(r.status == 0, "no denial under\n%s\ngot %+v", out.stdout, r.Network.Denied)
			h.curl("-p suggested.yaml", "forbidden.example").denied("forbidden.example", "not-granted")
		})
	}
}

func TestSuggestFromAnEnforcedRun(t *testing.T) {
	h := newHost(t)
	const job = "curl -fsS web.example other.example"
	h.suggest("-a web.example", job).says("web.example:80 ", "other.example:80,443  # ports guessed")
	h.sh("-p suggested.yaml --fail-on-denial", job).exits(0)
}

func TestSuggestExtendsABinaryGrant(t *testing.T) {
	h := newHost(t)
	const old = "# reviewed\nnetwork:\n  grants:\n    - {host: web.example, binary: /usr/bin/git}\n"
	h.write("old.yaml", old)
	h.suggest("-p old.yaml", "curl -fsS web.example", "-p", "old.yaml").says(old)
	h.curl("-p suggested.yaml", "web.example").exits(0)
	h.python("-p suggested.yaml", connect, "web.example", 80).denied("web.example", "binary-not-granted")
}

func TestSuggestLeavesOutWhatIsGuarded(t *testing.T) {
	h := newHost(t)
	out := h.suggest("--learn", "curl -s private.example "+lab.ForbiddenLinkLocal).says("left out private.example", "left out "+lab.ForbiddenLinkLocal)
	out.expect(!strings.Contains(out.stdout, "grants"), "no grant")
	h.postern("suggest", "suggested.yaml").exits(1).says("not the result of a run")
}
