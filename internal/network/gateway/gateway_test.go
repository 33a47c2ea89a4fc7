package gateway

import (
	"os"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/internal/fixture"
)

func TestOnlyAProxyThatResolvesNamesIsWarnedOf(t *testing.T) {
	named := fixture.Network(t, "grants: [web.test]")
	fixture.Equal(t, initialWarnings(named, true)[0].Code, code.NotEnforced)
	fixture.Equal(t, initialWarnings(named, false), nil)
	fixture.Equal(t, initialWarnings(fixture.Network(t, "grants: [203.0.113.20]"), true), nil)
}

func TestUpdateReachesTheResolverAndCloseLeavesNoDescriptor(t *testing.T) {
	f := fixture.New(t, "")
	count := func() int { return len(fixture.Must(os.ReadDir("/proc/self/fd"))) }
	before := count() - 2 // The gateway also closes the fixture's two sockets.
	g, _, err := New(Config{
		Network: fixture.Network(t, ""), Host: f.Host, Ledger: f.Ledger, AddToRuleset: f.AddToRuleset, Own: fixture.Own,
		Sockets: Sockets{
			DNSUDP: f.UDP, DNSTCP: f.TCP, RelayUDP: fixture.Socket(t, unix.SOCK_DGRAM), RelayTCP: fixture.Socket(t, unix.SOCK_STREAM),
			Waiting: fixture.Socket(t, unix.SOCK_DGRAM), Denied: fixture.Socket(t, unix.SOCK_DGRAM),
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	fixture.Equal(t, f.Lookup("web.test", dns.TypeA), "NXDOMAIN")
	g.Update(fixture.Network(t, "grants: [web.test]"))
	fixture.Equal(t, f.Lookup("web.test", dns.TypeA), "203.0.113.10")
	g.Drain(t.Context())
	g.Close()
	f.WantDenials("web.test dns not-granted")
	for start := time.Now(); count() > before; time.Sleep(time.Millisecond) {
		if time.Since(start) > fixture.Timeout {
			t.Fatalf("%d descriptors are open, want %d", count(), before)
		}
	}
}
