//go:build integration

package network

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestNamesResolveAsOnTheHost(t *testing.T) {
	const script = `
for name in sys.argv[1:]:
    found = socket.getaddrinfo(name, 7, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME)
    print(name, found[0][3], sorted(entry[4][0] for entry in found))
    socket.create_connection((name, 7)).close()`
	names := []any{"api.dev", "api.dev.", "db", "db.team", "six.dev", "pinned.dev", "web.example", "alias.example", "odd-.example"}
	const grants = "-a api.dev:7 -a db:7 -a db.team:7 -a six.dev:7 -a pinned.dev:7 -a web.example:7 -a alias.example:7 -a odd-.example:7"
	for _, ndots := range []string{"0", "1", "5"} {
		t.Run("ndots "+ndots, func(t *testing.T) {
			h := harness.New(t)
			h.SearchIn("search none.example svc.example\noptions ndots:" + ndots)
			h.Replace("/etc/hosts", lab.Git4+" pinned.dev\n")
			for _, name := range []string{"api.dev", "db", "six.dev", "odd-.example"} {
				h.Records(name + " A " + lab.Git4)
			}
			for _, name := range []string{"api.dev", "db", "db.team", "pinned.dev"} {
				h.Records(name + ".svc.example A " + lab.Other4)
			}
			h.Records("six.dev.svc.example AAAA " + lab.Other6)
			want := h.Exec(harness.PythonArgv(script, names...)...).Exits(0).Out
			for _, flags := range []string{grants, "--unrestricted"} {
				h.Python("--fail-on-denial "+flags, script, names...).Exits(0).Prints(want)
			}
		})
	}
}

func TestADenyEntryCoversTheNameThatASearchCompletes(t *testing.T) {
	h := harness.New(t)
	h.SearchIn("search svc.example\noptions ndots:5")
	h.Records("api.dev.svc.example A " + lab.Other4)
	for _, grant := range []string{"-a api.dev", "--unrestricted"} {
		h.Curl(grant+" --deny api.dev.svc.example:80", "http://api.dev").Denied("api.dev.svc.example", "deny-rule").Fails()
		h.Curl(grant+" --deny api.dev.svc.example:80", "https://api.dev").Prints("hello from api.dev")
	}
}

func TestSearchThroughAnUpstreamProxy(t *testing.T) {
	log := behindProxy(t)
	h := harness.New(t)
	stub, err := net.ListenPacket("udp", "127.0.0.53:53")
	h.Must(err)
	t.Cleanup(func() { stub.Close() })
	go func() { _ = (&dns.Server{PacketConn: stub, Handler: harness.Lab.DNS}).ActivateAndServe() }() // ends with stub
	h.Records("_db._tcp.web.example SRV 0 1 7 other.example.", `web.example TXT "note"`)
	const records = "dig +short _db._tcp.web.example SRV web.example TXT"
	h.Sh(viaProxy+" -a web.example", records).Prints("")

	for _, ndots := range []string{"1", "5"} {
		h.Replace("/etc/resolv.conf", "nameserver 127.0.0.53\nsearch none.example example\noptions ndots:"+ndots+"\n")
		for _, flags := range []string{"--unrestricted", "-a web", "-a web.example", "-a web.none.example -a web.example"} {
			h.Curl(viaProxy+" --fail-on-denial "+flags, "web").Exits(0).Prints("hello from web")
		}
		h.Sh(viaProxy+" -a web.example", records).Prints("0 1 7 other.example.\n\"note\"")
	}
	h.Curl(viaProxy+" -a a.cdn", "a.cdn").Prints("hello from a.cdn")
	for line := range strings.Lines(log()) {
		_, target, found := strings.Cut(line, ": CONNECT ")
		if target, _, _ = strings.Cut(target, ":"); found && !slices.Contains([]string{"web.example", "a.cdn.example"}, target) {
			t.Errorf("want the proxy to get full names, got %s", line)
		}
	}
}

func TestResolverOptionsOfTheHost(t *testing.T) {
	h := harness.New(t)
	// This server is on the host itself, and has only TCP.
	listener, err := net.Listen("tcp", "127.0.0.1:53")
	h.Must(err)
	t.Cleanup(func() { listener.Close() })
	go func() { _ = (&dns.Server{Listener: listener, Handler: harness.Lab.DNS}).ActivateAndServe() }() // ends with listener
	h.Replace("/etc/resolv.conf", "options use-vc\n")
	h.Env = []string{"LOCALDOMAIN=example"}
	r := h.Curl("-a web", "web")
	r.Prints("hello from web").Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
}

func TestRecordsWithADotInALabel(t *testing.T) {
	h := harness.New(t)
	h.Records(`web.example SOA ns.web.example. host\.master.web.example. 1 2 3 4 5`,
		`_ipp._tcp.web.example PTR floor\.2._ipp._tcp.web.example.`)
	// With this many, the server compresses the names in its reply.
	h.Records(slices.Repeat([]string{`_ipp._tcp.web.example PTR room\.1._ipp._tcp.web.example.`}, 12)...)
	const query = "dig +short web.example SOA _ipp._tcp.web.example PTR"
	h.Sh("-a web.example", query).Says(`host\.master`, `floor\.2`).Prints(h.Exec("sh", "-c", query).Out)
}
