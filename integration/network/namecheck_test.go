//go:build integration

package network

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestSecondSiteOnAGrantedAddressIsRefused(t *testing.T) {
	h := harness.New(t)
	for _, scheme := range []string{"http", "https"} {
		for _, family := range []string{"-4", "-6"} {
			path := fmt.Sprint("/bytes/3?", scheme, family)
			fetch := []string{family, "--connect-to", "::dual.example:", "-o", "/dev/null", scheme + "://hidden.example" + path}
			before := len(harness.Lab.Web.Requests())
			h.Curl("-a dual.example", fetch...).Denied("hidden.example", "name-mismatch").Fails().
				Expect(len(harness.Lab.Web.Requests()) == before, "no request at the server")
			h.Curl("-a dual.example -a hidden.example:8080", fetch...).Denied("hidden.example", "name-mismatch").Fails()
			h.Curl("-a dual.example -a hidden.example", fetch...).Exits(0)
		}
	}
}

func TestAddressGrantCoversEverySiteThatIsNotDenied(t *testing.T) {
	h := harness.New(t)
	for _, url := range []string{"http://neighbour.example", "https://neighbour.example"} {
		fetch := []string{"--connect-to", "::" + lab.Web4 + ":", url}
		h.Curl("-a "+lab.Web4, fetch...).Prints("hello from neighbour.example")
		h.Curl("-a "+lab.Web4+" --deny neighbour.example", fetch...).Denied("neighbour.example", "deny-rule").Fails()
		h.Curl("--unrestricted --deny neighbour.example", fetch...).Denied("neighbour.example", "deny-rule").Fails()
	}
}

func TestCleartextHTTP2NamesAreChecked(t *testing.T) {
	h := harness.New(t)
	var requests atomic.Int32
	server := &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		fmt.Fprintln(w, r.Proto, r.Host)
	})
	h.Must(lab.InInternet(func() error {
		listener, err := net.Listen("tcp", ":8082")
		if err == nil {
			go func() { _ = server.Serve(listener) }()
		}
		return err
	}))
	t.Cleanup(func() { server.Close() })

	// The second request's headers are too long for one frame.
	for _, cookie := range []string{"a", strings.Repeat("~", 20_000)} {
		fetch := []string{"--http2-prior-knowledge", "-H", "Cookie: " + cookie, "-H", "Host: neighbour.example", "web.example:8082"}
		before := requests.Load()
		h.Curl("-a web.example:8082", fetch...).Denied("neighbour.example", "name-mismatch").Fails()
		h.Curl("--unrestricted --deny neighbour.example", fetch...).Denied("neighbour.example", "deny-rule").Fails().
			Expect(requests.Load() == before, "no request at the server")
		h.Curl("-a web.example:8082 -a neighbour.example:8082", fetch...).Prints("HTTP/2.0 neighbour.example")
	}
}

func TestLengthPrefixThatStartsLikeTLSPasses(t *testing.T) {
	harness.New(t).Python("-a web.example:7", `
import struct
for size in 789, 790:
    for request in 0, 1, 0x104, 0x6b8b4567:
        s, message = socket.create_connection(("web.example", 7)), struct.pack("<4I", size, request, 0, 2013).ljust(size)
        s.sendall(message)
        assert s.recv(size, socket.MSG_WAITALL) == message`).Exits(0)
}

// largeHello sends a hello of 2 KB with ECH GREASE and the name last to the echo
// server, in records and segments of the given sizes.
const largeHello = `
import time
name, record, segment = sys.argv[1].encode(), int(sys.argv[2]), int(sys.argv[3])
def sized(width, data): return len(data).to_bytes(width, "big") + data
extensions = (b"\x00\x33" + sized(2, sized(2, b"\x11\xec" + sized(2, os.urandom(1700))))
    + b"\xfe\x0d" + sized(2, b"\0\0\1\0\1\7" + sized(2, os.urandom(32)) + sized(2, os.urandom(208)))
    + b"\x00\x00" + sized(2, sized(2, b"\0" + sized(2, name))))
hello = b"\1" + sized(3, b"\3\3" + os.urandom(32) + b"\0" + sized(2, b"\x13\1") + b"\1\0" + sized(2, extensions))
wire = b"".join(b"\x16\3\1" + sized(2, hello[i:i + record]) for i in range(0, len(hello), record))
s = socket.create_connection(("web.example", 7))
s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
try:
    for i in range(0, len(wire), segment):
        s.sendall(wire[i:i + segment])
        time.sleep(0.001)
    echo = s.makefile("rb").read(len(wire))
except OSError:
    echo = b""
print("passed" if echo == wire else f"{len(echo)} bytes")`

func TestLargeHelloGetsTheSameVerdict(t *testing.T) {
	h := harness.New(t)
	for _, split := range [][2]int{{4096, 4096}, {4096, 536}, {100, 4096}, {3, 97}} {
		h.Python("-a web.example:7", largeHello, "web.example", split[0], split[1]).Prints("passed")
		h.Python("-a web.example:7", largeHello, "neighbour.example", split[0], split[1]).
			Denied("neighbour.example", "name-mismatch").Prints("0 bytes")
	}
}

// endlessHead sends the echo server more of a request head than is ever held.
const endlessHead = `
s = socket.create_connection((socket.gethostbyname("web.example"), 7))
s.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"a" * 70000)
assert s.recv(3) == b"GET"`

func TestRequestThatNeverGivesItsNameIsRefused(t *testing.T) {
	h := harness.New(t)
	h.Python("-a web.example:7", endlessHead).Denied(lab.Web4, "name-mismatch").Fails()
	h.Python("-a web.example:7 -a "+lab.Web4+":7", endlessHead).Exits(0)
}

func TestSearchListOpensNoOtherSite(t *testing.T) {
	h := harness.New(t)
	h.Replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch cdn.example\n")
	h.Records("neighbour.example.cdn.example A " + lab.Web4)
	h.Curl("-a **.cdn.example", "-H", "Host: neighbour.example", "neighbour.example.cdn.example").
		Denied("neighbour.example", "name-mismatch").Fails()
	h.Curl("-a a.cdn.example", "-H", "Host: a", "a.cdn.example").Prints("hello from a")
	h.Curl("-a a.cdn.example --deny a", "-H", "Host: a", "a.cdn.example").Denied("a", "deny-rule").Fails()
}

func TestSharedAddressIsListedUnderEachSite(t *testing.T) {
	sites := []string{"web.example", "neighbour.example"}
	r := harness.New(t).Sh("-a "+strings.Join(sites, " -a "), `getent hosts web.example neighbour.example
		curl -fsS https://web.example https://neighbour.example`)
	r.Exits(0).Expect(slices.EqualFunc(r.Network.Allowed, sites,
		func(f harness.Flow, site string) bool { return f.Host == site && f.Grant == site }),
		"one entry a site, got %+v", r.Network.Allowed)
}
