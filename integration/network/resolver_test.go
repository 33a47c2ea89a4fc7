//go:build integration

package network

import (
	"fmt"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestResolverKeepsUngrantedNamesInside(t *testing.T) {
	for _, server := range []string{"", "@" + lab.Resolver, "@" + lab.PublicDNS, "@" + lab.Forbidden4, "@" + lab.Forbidden6} {
		for _, transport := range []string{"+notcp", "+tcp"} {
			t.Run(server+transport, func(t *testing.T) {
				h := harness.New(t)
				dig := "dig +tries=1 " + server + " " + transport
				r := h.Sh("--allow web.example", dig+" other.example").Denied("other.example", "not-granted")
				r.Says("NXDOMAIN").Expect(!h.Asked("other.example"), "no server to hear the name")
				h.Sh("--allow other.example", dig+" +short other.example").Prints(lab.Other4).
					Expect(h.Asked("other.example"), "a query upstream")
			})
		}
	}
}

func TestResolverAnswersEvenWhenPort53IsGranted(t *testing.T) {
	h := harness.New(t)
	h.Sh("--allow "+lab.PublicDNS+":* --allow udp://"+lab.PublicDNS+":*",
		"dig @"+lab.PublicDNS+" other.example; dig +tcp @"+lab.PublicDNS+" other.example").
		Says("NXDOMAIN").Expect(!h.Asked("other.example"), "no server to hear the name")
}

func TestResolverKeepsSubdomainsOfAGrantInside(t *testing.T) {
	h := harness.New(t)
	h.Run("--allow web.example", "dig", "TXT", "payload.web.example").Says("NXDOMAIN").
		Expect(!h.Asked("payload"), "no server to hear the name")
	h.Run("--allow *.web.example", "dig", "TXT", "payload.web.example").Expect(h.Asked("payload"), "a query upstream")
}

func TestNothingIsResolvedAtStart(t *testing.T) {
	h := harness.New(t)
	h.Run("--allow web.example", "true").Exits(0).Expect(!h.Asked("web.example"), "no query")
}

func TestAddressOpensOnlyAfterItsLookUp(t *testing.T) {
	harness.New(t).Python("--allow other.example:7", `
print(socket.socket().connect_ex((sys.argv[1], 7)) == 0)
socket.gethostbyname("other.example")
print(socket.socket().connect_ex((sys.argv[1], 7)) == 0)`, lab.Other4).Prints("False\nTrue")
}

func TestEveryAddressOfALargeAnswerWorks(t *testing.T) {
	h := harness.New(t)
	for i := range 100 {
		h.Records(fmt.Sprintf("many.example A 203.0.113.%d", 100+i))
	}
	h.Python("--allow many.example:7", `
addresses = set(socket.gethostbyname_ex("many.example")[2])
for address in addresses:
    socket.create_connection((address, 7)).close()
print(len(addresses))`).Prints("100")
}

func TestEarlierAddressesStayOpenWhenANameMoves(t *testing.T) {
	h := harness.New(t)
	remove := harness.Lab.DNS.Add("moving.example 0 A 203.0.113.31")
	run := h.Start("--allow moving.example:7", harness.PythonArgv(`
first = socket.gethostbyname("moving.example")
print("ready")
input()
for address in socket.gethostbyname("moving.example"), first:
    print(socket.create_connection((address, 7)).getpeername()[0])`)...)
	remove()
	h.Records("moving.example 0 A 203.0.113.32")
	fmt.Fprintln(run.Stdin)
	run.Wait().Prints("203.0.113.32\n203.0.113.31")
}
