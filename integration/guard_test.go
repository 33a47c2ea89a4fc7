//go:build integration

package integration

import (
	"fmt"
	"net"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestGuardedAddresses(t *testing.T) {
	for _, c := range []struct {
		site     string
		reaches  []string
		fallsOff []string
	}{
		{"private.example", []string{"-a private.example"}, []string{"--unrestricted"}},
		{"private.cdn.example", []string{"-a *.cdn.example -a 10.77.0.0/16"}, []string{"-a *.cdn.example", "-a *.cdn.example -a 0.0.0.0/0"}},
		{lab.Private4, []string{"-a 10.0.0.0/8", "-a " + lab.Private4}, []string{"-a 0.0.0.0/0", "-a 8.0.0.0/6", "--unrestricted"}},
		{lab.LinkLocal, []string{"-a " + lab.LinkLocal}, []string{"-a 0.0.0.0/0", "--unrestricted"}},
		{"metadata.example", nil, []string{"-a metadata.example", "--unrestricted"}},
		{"linklocal.cdn.example", nil, []string{"-a *.cdn.example"}},
	} {
		t.Run(c.site, func(t *testing.T) {
			h := newHost(t)
			for _, flags := range c.reaches {
				h.curl(flags, c.site).prints("hello from " + c.site)
			}
			for _, flags := range c.fallsOff {
				h.curl(flags, c.site).denied(c.site, "guarded-address").fails()
			}
		})
	}
}

func TestGuardSeesIPv4InsideIPv6(t *testing.T) {
	h := newHost(t)
	for _, address := range []string{"::ffff:" + lab.Private4, "64:ff9b::a4d:5", "2002:a4d:5::1"} {
		r := h.python("--unrestricted", connect, address, lab.EchoPort)
		r.prints("refused").expect(len(r.Network.Denied) == 1 && r.Network.Denied[0].Reason == "guarded-address", "a guarded address, got %+v", r.Network.Denied)
	}
	h.python("-a "+lab.Private4+":7", connect, "::ffff:"+lab.Private4, lab.EchoPort).prints("connected")
}

func TestSpecialRangesAreGuarded(t *testing.T) {
	h := newHost(t)
	const reserved, translated = "240.0.0.7", "64:ff9b:1::cb00:7114" // The second holds lab.Other4.
	for _, address := range []string{reserved, translated} {
		h.exec("ip", "-n", lab.Internet, "route", "add", "local", address, "dev", "lo").exits(0)
		defer h.exec("ip", "-n", lab.Internet, "route", "del", "local", address, "dev", "lo")
	}
	h.python("--unrestricted", connect, reserved, lab.EchoPort).denied(reserved, "guarded-address").prints("refused")
	h.python("-a 240.0.0.0/4:7", connect, reserved, lab.EchoPort).prints("connected")
	const translator = "-a [64:ff9b:1::/96]:7"
	h.python(translator+" --deny "+lab.Other4, connect, translated, lab.EchoPort).denied(translated, "deny-rule").prints("refused")
	h.python(translator, connect, translated, lab.EchoPort).prints("connected")
}

func TestGuardedAddressesAreRemovedFromAnswers(t *testing.T) {
	h := newHost(t)
	for _, address := range []string{lab.Other4, lab.Private4, lab.ForbiddenLinkLocal, lab.Host4, "127.0.0.1", "0.0.0.0", "224.0.0.1"} {
		h.records("mixed.cdn.example A " + address)
	}
	for _, address := range []string{lab.Other6, lab.Host6, "::1", "fd00::5", "fe80::1", "::ffff:" + lab.Private4} {
		h.records("mixed.cdn.example AAAA " + address)
	}
	for _, flags := range []string{"-a *.cdn.example", "--unrestricted"} {
		h.sh(flags, "dig +short mixed.cdn.example A mixed.cdn.example AAAA").prints(lab.Other4 + "\n" + lab.Other6)
	}
}

// serveOnHost listens on the lab's host itself, and returns the port.
func (h *host) serveOnHost(address string) int {
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	h.must(err)
	h.Cleanup(func() { listener.Close() })
	go lab.Accept(listener, func(c net.Conn) { fmt.Fprintln(c, "the host") })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestHostsOwnAddressesNeedTheirOwnGrant(t *testing.T) {
	h := newHost(t)
	port := h.serveOnHost("")
	h.records("self.example A "+lab.Host4, "self.example AAAA "+lab.Host6)
	h.python("-a self.example:*", connect, "self.example", port).denied("self.example", "guarded-address").prints("refused")
	for address, grant := range map[string]string{lab.Host4: lab.Host4, lab.Host6: "[" + lab.Host6 + "]"} {
		for _, flags := range []string{"--unrestricted", "-a 198.51.100.0/24:* -a [2001:db8:1::/64]:*"} {
			h.python(flags, connect, address, port).denied(address, "guarded-address").prints("refused")
		}
		h.python("-a "+grant+":*", connect, address, port).prints("connected")
	}
}

func TestGuardIsAppliedAgainWhenDialling(t *testing.T) {
	h := newHost(t)
	const address = "203.0.113.99"
	port := h.serveOnHost("")
	h.records("turncoat.example A " + address)
	run := h.start("-a turncoat.example:*", pythonArgv(`
address = socket.gethostbyname("turncoat.example")
print("ready")
for port in sys.stdin:
    print(socket.socket().connect_ex((address, int(port))) == 0)`)...)
	before := run.ask(fmt.Sprint(lab.EchoPort))
	h.exec("ip", "address", "add", address+"/32", "dev", "lo").exits(0)
	defer h.exec("ip", "address", "del", address+"/32", "dev", "lo")
	after := run.ask(fmt.Sprint(port))
	run.wait().denied(address, "guarded-address").expect(before == "True" && after == "False", "True then False, got %s and %s", before, after)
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
			h := newHost(t)
			h.curl(c.grant, "-g", c.denied).prints("hello from " + c.denied)
			r := h.run(c.grant+" --deny "+c.deny, "curl", "-gs", c.denied, c.spared)
			r.prints("hello from "+c.spared).expect(len(r.Network.Denied) == 1 && r.Network.Denied[0].Reason == "deny-rule", "a deny-rule, got %+v", r.Network.Denied)
		})
	}
}

func TestUnrestrictedReachesAnyPublicDestination(t *testing.T) {
	h := newHost(t)
	h.curl("--unrestricted", "https://v6.example:8443", lab.Other4).prints("hello from v6.example:8443\nhello from " + lab.Other4)
	h.python("--unrestricted", datagram, lab.Other6, lab.EchoPort, 9).prints("echoed")
	h.run("--unrestricted", "ping", "-c1", "other.example").exits(0)
}

func TestUnrestrictedLetsNothingIn(t *testing.T) {
	h := newHost(t)
	run := h.start("--unrestricted", pythonArgv(`
import select
server = socket.create_server(("", 8000))
print("ready")
print(socket.create_connection(("other.example", 7)).getsockname()[0])
sys.stdin.read()
print(len(select.select([server], [], [], 0)[0]), "waiting")`)...)
	inside := run.line()
	for _, from := range []string{lab.Internet, "postern-" + run.id} {
		h.exec("ip", "netns", "exec", from, "curl", "-sS", "--max-time", "0.3", inside+":8000", lab.Host4+":8000").fails()
	}
	run.wait().prints("0 waiting")
}
