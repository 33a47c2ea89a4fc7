//go:build integration

package network

import (
	"fmt"
	"net"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestGuardedAddresses(t *testing.T) {
	for _, c := range []struct {
		site     string
		reaches  []string
		fallsOff []string
	}{
		{"private.example", []string{"-a private.example"}, []string{"--unrestricted"}},
		{"private.cdn.example", []string{"-a *.cdn.example -a 10.77.0.0/16"},
			[]string{"-a *.cdn.example", "-a *.cdn.example -a 0.0.0.0/0"}},
		{lab.Private4, []string{"-a 10.0.0.0/8", "-a " + lab.Private4}, []string{"-a 0.0.0.0/0", "-a 8.0.0.0/6", "--unrestricted"}},
		{lab.LinkLocal, []string{"-a " + lab.LinkLocal}, []string{"-a 0.0.0.0/0", "--unrestricted"}},
		{"metadata.example", nil, []string{"-a metadata.example", "--unrestricted"}},
		{"linklocal.cdn.example", nil, []string{"-a *.cdn.example"}},
	} {
		t.Run(c.site, func(t *testing.T) {
			h := harness.New(t)
			for _, flags := range c.reaches {
				h.Curl(flags, c.site).Prints("hello from " + c.site)
			}
			for _, flags := range c.fallsOff {
				h.Curl(flags, c.site).Denied(c.site, "guarded-address").Fails()
			}
		})
	}
}

func TestGuardSeesIPv4InsideIPv6(t *testing.T) {
	h := harness.New(t)
	for _, address := range []string{"::ffff:" + lab.Private4, "64:ff9b::a4d:5", "2002:a4d:5::1"} {
		r := h.Python("--unrestricted", harness.ConnectScript, address, lab.EchoPort)
		r.Prints("refused").Expect(len(r.Network.Denied) == 1 && r.Network.Denied[0].Reason == "guarded-address",
			"a guarded address, got %+v", r.Network.Denied)
	}
	h.Python("-a "+lab.Private4+":7", harness.ConnectScript, "::ffff:"+lab.Private4, lab.EchoPort).Prints("connected")
}

func TestSpecialRangesAreGuarded(t *testing.T) {
	h := harness.New(t)
	const reserved, translated = "240.0.0.7", "64:ff9b:1::cb00:7114" // The second holds lab.Other4.
	for _, address := range []string{reserved, translated} {
		h.Exec("ip", "-n", lab.Internet, "route", "add", "local", address, "dev", "lo").Exits(0)
		defer h.Exec("ip", "-n", lab.Internet, "route", "del", "local", address, "dev", "lo")
	}
	h.Python("--unrestricted", harness.ConnectScript, reserved, lab.EchoPort).Denied(reserved, "guarded-address").Prints("refused")
	h.Python("-a 240.0.0.0/4:7", harness.ConnectScript, reserved, lab.EchoPort).Prints("connected")
	const translator = "-a [64:ff9b:1::/96]:7"
	h.Python(translator+" --deny "+lab.Other4, harness.ConnectScript, translated, lab.EchoPort).Denied(translated, "deny-rule").
		Prints("refused")
	h.Python(translator, harness.ConnectScript, translated, lab.EchoPort).Prints("connected")
}

func TestGuardedAddressesAreRemovedFromAnswers(t *testing.T) {
	h := harness.New(t)
	for _, address := range []string{lab.Other4, lab.Private4, lab.ForbiddenLinkLocal, lab.Host4, "127.0.0.1", "0.0.0.0", "224.0.0.1"} {
		h.Records("mixed.cdn.example A " + address)
	}
	for _, address := range []string{lab.Other6, lab.Host6, "::1", "fd00::5", "fe80::1", "::ffff:" + lab.Private4} {
		h.Records("mixed.cdn.example AAAA " + address)
	}
	for _, flags := range []string{"-a *.cdn.example", "--unrestricted"} {
		h.Sh(flags, "dig +short mixed.cdn.example A mixed.cdn.example AAAA").Prints(lab.Other4 + "\n" + lab.Other6)
	}
}

// serveOnHost listens on the lab's host itself, and returns the port.
func serveOnHost(h *harness.Host, address string) int {
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	h.Must(err)
	h.Cleanup(func() { listener.Close() })
	go lab.Accept(listener, func(c net.Conn) { fmt.Fprintln(c, "the host") })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestHostsOwnAddressesNeedTheirOwnGrant(t *testing.T) {
	h := harness.New(t)
	port := serveOnHost(h, "")
	h.Records("self.example A "+lab.Host4, "self.example AAAA "+lab.Host6)
	h.Python("-a self.example:*", harness.ConnectScript, "self.example", port).Denied("self.example", "guarded-address").Prints("refused")
	for address, grant := range map[string]string{lab.Host4: lab.Host4, lab.Host6: "[" + lab.Host6 + "]"} {
		for _, flags := range []string{"--unrestricted", "-a 198.51.100.0/24:* -a [2001:db8:1::/64]:*"} {
			h.Python(flags, harness.ConnectScript, address, port).Denied(address, "guarded-address").Prints("refused")
		}
		h.Python("-a "+grant+":*", harness.ConnectScript, address, port).Prints("connected")
	}
}

func TestGuardIsAppliedAgainWhenDialling(t *testing.T) {
	h := harness.New(t)
	const address = "203.0.113.99"
	port := serveOnHost(h, "")
	h.Records("turncoat.example A " + address)
	run := h.Start("-a turncoat.example:*", harness.PythonArgv(`
address = socket.gethostbyname("turncoat.example")
print("ready")
for port in sys.stdin:
    print(socket.socket().connect_ex((address, int(port))) == 0)`)...)
	before := run.Ask(fmt.Sprint(lab.EchoPort))
	h.Exec("ip", "address", "add", address+"/32", "dev", "lo").Exits(0)
	defer h.Exec("ip", "address", "del", address+"/32", "dev", "lo")
	after := run.Ask(fmt.Sprint(port))
	run.Wait().Denied(address, "guarded-address").
		Expect(before == "True" && after == "False", "True then False, got %s and %s", before, after)
}

func TestDenyWins(t *testing.T) {
	for _, c := range []struct{ grant, deny, denied, spared string }{
		{"-a 203.0.113.0/27", lab.Other4, lab.Other4, lab.Web4},
		{"-a 2001:db8:2::/122", lab.Other6, "[" + lab.Other6 + "]", "[" + lab.Web6 + "]"},
		{"-a " + lab.Other4 + " -a " + lab.Web4, "203.0.113.16/28", lab.Other4, lab.Web4},
		{"-a other.example -a web.example", lab.Other4, "other.example", "web.example"},
		{"-a **.cdn.example", "a.cdn.example", "a.cdn.example", "b.a.cdn.example"},
		{"-a a.cdn.example -a cdn.example", "*.cdn.example", "a.cdn.example", "cdn.example"},
		{"-a web.example:*", "web.example:8080", "web.example:8080", "web.example"},
		{"--unrestricted", "neighbour.example", "neighbour.example", "web.example"},
		{"--unrestricted", lab.Other4, lab.Other4, lab.Web4},
	} {
		t.Run(c.deny+" under "+c.grant, func(t *testing.T) {
			h := harness.New(t)
			h.Curl(c.grant, "-g", c.denied).Prints("hello from " + c.denied)
			r := h.Run(c.grant+" --deny "+c.deny, "curl", "-gs", c.denied, c.spared)
			r.Prints("hello from "+c.spared).Expect(len(r.Network.Denied) == 1 && r.Network.Denied[0].Reason == "deny-rule",
				"a deny-rule, got %+v", r.Network.Denied)
		})
	}
}

func TestUnrestrictedReachesAnyPublicDestination(t *testing.T) {
	h := harness.New(t)
	h.Curl("--unrestricted", "https://v6.example:8443", lab.Other4).Prints("hello from v6.example:8443\nhello from " + lab.Other4)
	h.Python("--unrestricted", datagram, lab.Other6, lab.EchoPort, 9).Prints("echoed")
	h.Run("--unrestricted", "ping", "-c1", "other.example").Exits(0)
}

func TestUnrestrictedLetsNothingIn(t *testing.T) {
	h := harness.New(t)
	run := h.Start("--unrestricted", harness.PythonArgv(`
import select
server = socket.create_server(("", 8000))
print("ready")
print(socket.create_connection(("other.example", 7)).getsockname()[0])
sys.stdin.read()
print(len(select.select([server], [], [], 0)[0]), "waiting")`)...)
	inside := run.Line()
	for _, from := range []string{lab.Internet, "postern-" + run.ID} {
		h.Exec("ip", "netns", "exec", from, "curl", "-sS", "--max-time", "0.3", inside+":8000", lab.Host4+":8000").Fails()
	}
	run.Wait().Prints("0 waiting")
}
