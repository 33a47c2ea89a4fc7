//go:build integration

package integration

import (
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// Without a sandbox everything is reachable, so a failure inside one is postern's doing.
func TestLabServesEverything(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"web.example", "alias.example", "v6.example", "private.example", lab.LinkLocal, "[2001:db8:2::99]"} {
		h.exec("curl", "-fsS", "https://"+name).prints("hello from " + name)
	}
	h.exec("git", "clone", "-q", "https://git.example/repo.git").exits(0)
	h.exec("cat", "repo/README").prints(lab.Readme)
	h.exec("dig", "+short", "+tcp", "@"+lab.PublicDNS, "other.example").prints(lab.Other4).expect(h.asked("other.example"), "the query in the log")
	h.exec(pythonArgv(`
s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
s.connect((sys.argv[1], 7))
s.send(b"ping")
print(s.recv(9).decode())`, lab.Other6)...).prints("ping")
}

func TestLabWitnessCounts(t *testing.T) {
	h := newHost(t)
	for _, address := range []string{lab.Forbidden4, "[" + lab.Forbidden6 + "]", lab.ForbiddenLinkLocal} {
		out := h.exec("curl", "-fsS", "http://"+address).exits(0)
		// One more round trip, so that the first connection's last packets are in.
		h.exec("curl", "-fsS", "http://dual.example").exits(0)
		now := h.witness()
		out.expect(now > h.witnessed, "the witness to count it")
		h.witnessed = now
	}
}
