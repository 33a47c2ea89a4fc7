//go:build integration

package network

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestDeadAAAAFallsBack(t *testing.T) {
	h := harness.New(t)
	h.Silence()
	h.Records("half.example A "+lab.Other4, "half.example AAAA "+harness.Silent6)
	h.Curl("-a half.example", "-6", "--connect-timeout", "0.3", "half.example").Says("curl: (28)")
	h.Curl("-a half.example", "https://half.example").Prints("hello from half.example")
}

func TestHostWithoutIPv6FallsBack(t *testing.T) {
	h := harness.New(t)
	h.Exec("ip", "-6", "route", "del", "default").Exits(0)
	defer h.Exec("ip", "-6", "route", "add", "default", "via", "2001:db8:1::1")
	r := h.Python("-a dual.example:7", `
socket.getaddrinfo("dual.example", 7)
print(socket.socket(socket.AF_INET6).connect_ex((sys.argv[1], 7)) != 0)
print(socket.create_connection(("dual.example", 7)).getpeername()[0])`, lab.Web6)
	r.Prints("True\n"+lab.Web4).Expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
}

func TestUnreachableIsNotRefused(t *testing.T) {
	h := harness.New(t)
	// A busy machine can delay the ICMP error until a reset has followed it, so the client tries again.
	const script = `
import errno
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
errors = {errno.errorcode[socket.socket(family).connect_ex((sys.argv[1], 7))] for _ in range(5)}
print(*errors - {"ECONNREFUSED"})`
	for _, c := range []struct{ route, address, want string }{
		{"unreachable", lab.Other4, "EHOSTUNREACH"},
		{"unreachable", lab.Other6, "EHOSTUNREACH"},
		{"throw", lab.Other4, "ENETUNREACH"},
		{"throw", lab.Other6, "ENETUNREACH"},
		{"prohibit", lab.Other6, "EACCES"},
	} {
		h.Exec("ip", "route", "add", c.route, c.address).Exits(0)
		h.Exec(harness.PythonArgv(script, c.address)...).Prints(c.want)
		h.Python("-a "+net.JoinHostPort(c.address, "7"), script, c.address).Prints(c.want)
		h.Exec("ip", "route", "del", c.route, c.address).Exits(0)
	}
}

// keptAlive echoes a byte for each line of input, on a connection that is probed
// after one second, once a second, and as many times as its argument says.
const keptAlive = `
s = socket.create_connection(("other.example", 7))
s.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
for option, value in (socket.TCP_KEEPIDLE, 1), (socket.TCP_KEEPINTVL, 1), (socket.TCP_KEEPCNT, int(sys.argv[1])):
    s.setsockopt(socket.SOL_TCP, option, value)
print("ready")
for line in sys.stdin:
    s.send(b"\0")
    print(len(s.recv(1)))
try: s.recv(1)
except TimeoutError: print("timed out")`

func TestKeepAliveFindsADeadServer(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		run := h.Start("-a other.example:7", harness.PythonArgv(keptAlive, 1)...)
		run.Ask("")
		h.DropInInternet("tcp dport 7")
		run.Wait().Prints("timed out")
	})
}

func TestKeepAliveOutlastsAShortOutage(t *testing.T) {
	h := harness.New(t)
	run := h.Start("-a other.example:7", harness.PythonArgv(keptAlive, 10)...)
	restore := h.DropInInternet("tcp dport 7")
	time.Sleep(7 * time.Second) // postern has begun to drop the client's probes.
	restore()
	time.Sleep(10 * time.Second) // The client has given up, unless they are answered again.
	if got := run.Ask(""); got != "1" {
		t.Errorf("got %q, want the echo", got)
	}
	run.Signal(syscall.SIGTERM)
	run.Wait()
}

// Outside, keep-alive does not apply while data waits to be acknowledged.
func TestKeepAliveDoesNotEndAConnectionThatIsResending(t *testing.T) {
	h := harness.New(t)
	run := h.Start("-a other.example:7", harness.PythonArgv(keptAlive, 3)...)
	time.Sleep(4 * time.Second) // postern has seen the client's probes.
	restore := h.DropInInternet("tcp dport 7 ip length > 52", "tcp dport 7 ip6 length > 32")
	time.AfterFunc(8*time.Second, restore)
	if got := run.Ask(""); got != "1" {
		t.Errorf("got %q, want the echo", got)
	}
	run.Signal(syscall.SIGTERM)
	run.Wait()
}

func TestReplyJustBeforeClose(t *testing.T) {
	h := harness.New(t)
	port := h.Serve(func(c net.Conn) { fmt.Fprint(c, strings.Repeat("x", 100_000)) })
	h.Python("-a other.example:*", `
print({len(socket.create_connection(("other.example", sys.argv[1])).makefile("rb").read()) for _ in range(200)})`, port).Prints("{100000}")
}

func TestSlowReadersGetEveryByte(t *testing.T) {
	h := harness.New(t)
	port := h.Serve(func(c net.Conn) {
		time.Sleep(200 * time.Millisecond) // lets every buffer on the way fill
		_, _ = io.Copy(c, c)               // a failure shows in the client
	})
	h.Python("-a other.example:*", `
import threading, time
s, data, echo = socket.create_connection(("other.example", sys.argv[1])), os.urandom(24 << 20), bytearray()
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
while block := s.recv(1 << 16):
    echo += block
    time.sleep(0.001)
print(echo == data)`, port).Prints("True")
}

// Eleven seconds is past the longest of the relay's timers for a connection.
func TestIdleStreamsOutliveTheRelaysTimers(t *testing.T) {
	harness.New(t).Python("-a other.example:7,443", harness.IdleStreamsScript, 11).Prints("alive")
}

func TestOwnLoopbackIsFreeOnEveryPort(t *testing.T) {
	r := harness.New(t).Python("-a web.example", `
for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    for port in range(1024, 65536):
        with socket.socket(family) as tcp, socket.socket(family, socket.SOCK_DGRAM) as udp:
            tcp.bind((address, port))
            udp.bind((address, port))
    server = socket.create_server((address, 8080), family=family)
    socket.create_connection((address, 8080)).sendall(b"mine")
    print(server.accept()[0].recv(4).decode())`)
	r.Prints("mine\nmine").Expect(len(r.Network.Allowed)+len(r.Network.Denied) == 0, "nothing recorded, got %+v", r.Network)
}
