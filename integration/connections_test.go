//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// The addresses that silence makes deaf.
const (
	silent4 = "203.0.113.77"
	silent6 = "2001:db8:2::77"
)

// silence makes the internet drop all packets to silent4 and silent6 during this test.
func (h *host) silence() {
	h.Helper()
	nft := func(script string) { h.exec("ip", "netns", "exec", lab.Internet, "nft", script).exits(0) }
	nft("table inet silence { chain arriving { type filter hook prerouting priority raw; ip daddr " + silent4 + " drop; ip6 daddr " + silent6 + " drop; }; }")
	h.Cleanup(func() { nft("delete table inet silence") })
}

func TestDeadAAAAFallsBack(t *testing.T) {
	h := newHost(t)
	h.silence()
	h.records("half.example A "+lab.Other4, "half.example AAAA "+silent6)
	h.curl("-a half.example", "-6", "--connect-timeout", "0.3", "half.example").says("curl: (28)")
	h.curl("-a half.example", "https://half.example").prints("hello from half.example")
}

func TestHostWithoutIPv6FallsBack(t *testing.T) {
	h := newHost(t)
	h.exec("ip", "-6", "route", "del", "default").exits(0)
	defer h.exec("ip", "-6", "route", "add", "default", "via", "2001:db8:1::1")
	r := h.python("-a dual.example:7", `
socket.getaddrinfo("dual.example", 7)
print(socket.socket(socket.AF_INET6).connect_ex((sys.argv[1], 7)) != 0)
print(socket.create_connection(("dual.example", 7)).getpeername()[0])`, lab.Web6)
	r.prints("True\n"+lab.Web4).expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
}

func TestReplyJustBeforeClose(t *testing.T) {
	h := newHost(t)
	port := h.serve(func(c net.Conn) { fmt.Fprint(c, strings.Repeat("x", 100_000)) })
	h.python("-a other.example:*", `
print({len(socket.create_connection(("other.example", sys.argv[1])).makefile("rb").read()) for _ in range(200)})`, port).prints("{100000}")
}

func TestSlowReadersGetEveryByte(t *testing.T) {
	h := newHost(t)
	port := h.serve(func(c net.Conn) {
		time.Sleep(200 * time.Millisecond) // lets every buffer on the way fill
		_, _ = io.Copy(c, c)               // a failure shows in the client
	})
	h.python("-a other.example:*", `
import threading, time
s, data, echo = socket.create_connection(("other.example", sys.argv[1])), os.urandom(24 << 20), bytearray()
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
while block := s.recv(1 << 16):
    echo += block
    time.sleep(0.001)
print(echo == data)`, port).prints("True")
}

// idleStreams leaves a WebSocket, a TLS connection and one that has not spoken
// yet alone for that many seconds.
const idleStreams = `
import ssl, time
def dial(port): return socket.create_connection(("other.example", port))
upgraded, unspoken = dial(7), dial(7)
secure = ssl.create_default_context().wrap_socket(dial(443), server_hostname="other.example")
head = b"GET /chat HTTP/1.1\r\nHost: other.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
upgraded.sendall(head)
assert upgraded.recv(len(head), socket.MSG_WAITALL) == head
time.sleep(float(sys.argv[1]))
for s in upgraded, unspoken:
    s.sendall(b"\x81\2hi")
    assert s.recv(4, socket.MSG_WAITALL) == b"\x81\2hi"
secure.sendall(b"GET / HTTP/1.0\r\nHost: other.example\r\n\r\n")
assert b"hello from" in secure.makefile("rb").read()
print("alive")`

// Eleven seconds is past the longest of the relay's timers for a connection.
func TestIdleStreamsOutliveTheRelaysTimers(t *testing.T) {
	newHost(t).python("-a other.example:7,443", idleStreams, 11).prints("alive")
}

func TestOwnLoopbackIsFreeOnEveryPort(t *testing.T) {
	r := newHost(t).python("-a web.example", `
for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    for port in range(1024, 65536):
        with socket.socket(family) as tcp, socket.socket(family, socket.SOCK_DGRAM) as udp:
            tcp.bind((address, port))
            udp.bind((address, port))
    server = socket.create_server((address, 8080), family=family)
    socket.create_connection((address, 8080)).sendall(b"mine")
    print(server.accept()[0].recv(4).decode())`)
	r.prints("mine\nmine").expect(len(r.Network.Allowed)+len(r.Network.Denied) == 0, "nothing recorded, got %+v", r.Network)
}
