//go:build integration

package integration

import (
	"fmt"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestResolverKeepsUngrantedNamesInside(t *testing.T) {
	for _, server := range []string{"", "@" + lab.Resolver, "@" + lab.PublicDNS, "@" + lab.Forbidden4, "@" + lab.Forbidden6} {
		for _, transport := range []string{"+notcp", "+tcp"} {
			t.Run(server+transport, func(t *testing.T) {
				h := newHost(t)
				dig := "dig +tries=1 " + server + " " + transport
				r := h.sh("--allow web.example", dig+" other.example").denied("other.example", "not-granted")
				r.says("NXDOMAIN").expect(!h.asked("other.example"), "no server to hear the name")
				h.sh("--allow other.example", dig+" +short other.example").prints(lab.Other4).expect(h.asked("other.example"), "a query upstream")
			})
		}
	}
}

func TestResolverAnswersEvenWhenPort53IsGranted(t *testing.T) {
	h := newHost(t)
	h.sh("--allow "+lab.PublicDNS+":* --allow udp://"+lab.PublicDNS+":*",
		"dig @"+lab.PublicDNS+" other.example; dig +tcp @"+lab.PublicDNS+" other.example").
		says("NXDOMAIN").expect(!h.asked("other.example"), "no server to hear the name")
}

func TestResolverKeepsSubdomainsOfAGrantInside(t *testing.T) {
	h := newHost(t)
	h.run("--allow web.example", "dig", "TXT", "payload.web.example").says("NXDOMAIN").expect(!h.asked("payload"), "no server to hear the name")
	h.run("--allow *.web.example", "dig", "TXT", "payload.web.example").expect(h.asked("payload"), "a query upstream")
}

func TestNothingIsResolvedAtStart(t *testing.T) {
	h := newHost(t)
	h.run("--allow web.example", "true").exits(0).expect(!h.asked("web.example"), "no query")
}

func TestAddressOpensOnlyAfterItsLookUp(t *testing.T) {
	newHost(t).python("--allow other.example:7", `
print(socket.socket().connect_ex((sys.argv[1], 7)) == 0)
socket.gethostbyname("other.example")
print(socket.socket().connect_ex((sys.argv[1], 7)) == 0)`, lab.Other4).prints("False\nTrue")
}

func TestEveryAddressOfALargeAnswerWorks(t *testing.T) {
	h := newHost(t)
	for i := range 100 {
		h.records(fmt.Sprintf("many.example A 203.0.113.%d", 100+i))
	}
	h.python("--allow many.example:7", `
addresses = set(socket.gethostbyname_ex("many.example")[2])
for address in addresses:
    socket.create_connection((address, 7)).close()
print(len(addresses))`).prints("100")
}

func TestEarlierAddressesStayOpenWhenANameMoves(t *testing.T) {
	h := newHost(t)
	remove := world.DNS.Add("moving.example 0 A 203.0.113.31")
	run := h.start("--allow moving.example:7", pythonArgv(`
first = socket.gethostbyname("moving.example")
print("ready")
input()
for address in socket.gethostbyname("moving.example"), first:
    print(socket.create_connection((address, 7)).getpeername()[0])`)...)
	remove()
	h.records("moving.example 0 A 203.0.113.32")
	fmt.Fprintln(run.stdin)
	run.wait().prints("203.0.113.32\n203.0.113.31")
}
