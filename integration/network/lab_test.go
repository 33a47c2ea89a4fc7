//go:build integration

package network

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// Without a sandbox everything is reachable, so a failure inside one is postern's doing.
func TestLabServesEverything(t *testing.T) {
	h := harness.New(t)
	for _, name := range []string{"web.example", "alias.example", "v6.example", "private.example", lab.LinkLocal, "[2001:db8:2::99]"} {
		h.Exec("curl", "-fsS", "https://"+name).Prints("hello from " + name)
	}
	h.Exec("git", "clone", "-q", "https://git.example/repo.git").Exits(0)
	h.Exec("cat", "repo/README").Prints(lab.Readme)
	h.Exec("dig", "+short", "+tcp", "@"+lab.PublicDNS, "other.example").Prints(lab.Other4).
		Expect(h.Asked("other.example"), "the query in the log")
	h.Exec(harness.PythonArgv(`
s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
s.connect((sys.argv[1], 7))
s.send(b"ping")
print(s.recv(9).decode())`, lab.Other6)...).Prints("ping")
}

func TestLabWitnessCounts(t *testing.T) {
	h := harness.New(t)
	for _, address := range []string{lab.Forbidden4, "[" + lab.Forbidden6 + "]", lab.ForbiddenLinkLocal} {
		out := h.Exec("curl", "-fsS", "http://"+address).Exits(0)
		// One more round trip, so that the first connection's last packets are in.
		h.Exec("curl", "-fsS", "http://dual.example").Exits(0)
		now := h.Witness()
		out.Expect(now > h.Witnessed, "the witness to count it")
		h.Witnessed = now
	}
}
