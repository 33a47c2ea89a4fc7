//go:build integration

package network

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestCNAMEChainGrantsOnlyItsFirstName(t *testing.T) {
	h := harness.New(t)
	h.Records("first.example CNAME second.example.", "second.example CNAME alias.example.")
	h.Sh("-a first.example", `curl -fsS https://first.example
		for link in second alias web; do curl -fs https://$link.example || echo denied; done`).
		Denied("second.example", "not-granted").Denied("web.example", "not-granted").
		Prints("hello from first.example\ndenied\ndenied\ndenied")
}

// A retransmitted SYN would mean that an answer came before its address was open.
func TestRotatingNameNeedsNoRetransmit(t *testing.T) {
	h := harness.New(t)
	run := h.Start("-a rotating.example:7", harness.PythonArgv(`
import struct
def resent(address):
    info = socket.create_connection((address, 7)).getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    return struct.unpack_from("I", info, 100)[0]  # tcpi_total_retrans
print("ready")
seen = []
for _ in sys.stdin:
    seen.append(socket.gethostbyname("rotating.example"))
    print(seen[-1], resent(seen[-1]), resent(seen[0]))`)...)
	for i := range 50 {
		address := fmt.Sprint("203.0.113.", 100+i)
		remove := harness.Lab.DNS.Add("rotating.example 0 A " + address)
		got := run.Ask("next")
		remove()
		if got != address+" 0 0" {
			t.Fatalf("got %q, want %s with no retransmit", got, address)
		}
	}
	run.Wait().Exits(0)
}

func TestHostResolverSetups(t *testing.T) {
	for _, stub := range []string{"127.0.0.53", "127.0.0.11"} {
		conn, err := net.ListenPacket("udp", stub+":53")
		harness.New(t).Must(err)
		t.Cleanup(func() { conn.Close() })
		go func() { _ = (&dns.Server{PacketConn: conn, Handler: harness.Lab.DNS}).ActivateAndServe() }() // ends with conn
	}
	const usual = "echo nameserver " + lab.Resolver + " >/etc/resolv.conf; "
	// Each case has an /etc of its own, as the lab's resolv.conf cannot become a link.
	fetch := func(h *harness.Host, setup string) harness.Outcome {
		return h.Exec(append([]string{"unshare", "--mount", "sh", "-ec",
			`mkdir etc; cp /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf etc; mount --bind etc /etc; ` + setup +
				`; exec "$@"`, "sh"},
			harness.RunArgv("-a web.example", []string{"curl", "-fsS", "web.example"})...)...)
	}
	t.Cleanup(func() { os.Remove("/run/stub-resolv.conf") })
	for name, setup := range map[string]string{
		"link into run":     usual + "mv /etc/resolv.conf /run/stub-resolv.conf; ln -s ../run/stub-resolv.conf /etc/resolv.conf",
		"systemd's stub":    "echo nameserver 127.0.0.53 >/etc/resolv.conf",
		"Docker's stub":     "echo nameserver 127.0.0.11 >/etc/resolv.conf",
		"first one refuses": usual + "sed -i '1i nameserver " + lab.Other4 + "' /etc/resolv.conf",
		"first one silent":  usual + "sed -i '1i nameserver " + harness.Silent4 + "' /etc/resolv.conf",
		"nss-resolve":       usual + "echo 'hosts: files resolve [!UNAVAIL=return]' >/etc/nsswitch.conf",
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			h.Silence()
			fetch(h, setup).Prints("hello from web.example")
		})
	}
	t.Run("dangling link", func(t *testing.T) {
		fetch(harness.New(t), "ln -s /run/absent /etc/resolv.conf").Fails().Says("no upstream DNS server")
	})
}

func TestNameInTheHostsFile(t *testing.T) {
	h := harness.New(t)
	h.Replace("/etc/hosts", "127.0.0.1 localhost\n"+lab.Other4+" pinned.example\n")
	h.Curl("-a pinned.example", "https://pinned.example").Prints("hello from pinned.example")
	h.Curl("-a web.example", "https://pinned.example").Denied("pinned.example", "not-granted").Fails()
}

func TestServiceAndTextRecords(t *testing.T) {
	h := harness.New(t)
	h.Records("_db._tcp.web.example SRV 0 1 7 other.example.", `web.example TXT "exact"`,
		"_db._tcp.a.cdn.example SRV 0 2 7 other.example.", `a.cdn.example TXT "wild"`)
	const queries = "dig +short _db._tcp.web.example SRV web.example TXT _db._tcp.a.cdn.example SRV a.cdn.example TXT"
	h.Sh("-a git.example", queries).Prints("").Expect(!h.Asked("web.example") && !h.Asked("cdn.example"), "no query upstream")
	h.Sh("-a web.example -a *.cdn.example", queries).Prints("0 1 7 other.example.\n\"exact\"\n0 2 7 other.example.\n\"wild\"")
}

// verdicts prints whether DNS, TLS and HTTP accept a name, sent exactly as given.
const verdicts = `
import ssl
name, address = sys.argv[1], socket.gethostbyname("a.cdn.example")
def http():
    s = socket.create_connection((address, 80))
    s.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
    return s.recv(1)
def tls():
    return ssl._create_unverified_context().wrap_socket(socket.create_connection((address, 443)), server_hostname=name)
for attempt in tls, http, lambda: socket.gethostbyname(name):
    try:
        print(bool(attempt()))
    except ssl.SSLError as e:
        print("ALERT" in str(e))  # only the server sends alerts
    except OSError:
        print(False)`

func TestOneVerdictForEverySpelling(t *testing.T) {
	h := harness.New(t)
	h.Records("a.cdn.example.evil.example A " + lab.Web4)
	for _, c := range []struct{ grant, name, want string }{
		{"*.cdn.example", "A.CDN.Example", "True"},
		{"*.cdn.example", "a.cdn.example.", "True"},
		{"*.cdn.example", "cdn.example", "False"},
		{"*.cdn.example", "b.a.cdn.example", "False"},
		{"**.cdn.example", "b.a.cdn.example", "True"},
		{"**.cdn.example", "evilcdn.example", "False"},
		{"**.cdn.example", "a.cdn.example.evil.example", "False"},
	} {
		h.Python("-a "+c.grant, verdicts, c.name).Prints(strings.Repeat(c.want+"\n", 3))
		h.Postern("explain", "-a", c.grant, c.name).Exits(map[string]int{"True": 0, "False": 1}[c.want])
	}
}
