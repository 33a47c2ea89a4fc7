//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// hoard opens sockets of one kind until one is refused, prints how many it has,
// and frees them when told to.
const hoard = `
import resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
def dial():
    s = socket.socket(type=getattr(socket, sys.argv[2]))
    s.connect((sys.argv[1], 7))
    s.send(b"\0")
    s.recv(1)
    return s
held = []
try:
    while True:
        held.append(dial())
except ConnectionRefusedError:
    print("ready")
print(len(held))
input()
held[0].send(b"a")
print(held[0].recv(1).decode())
held.clear()
while sys.argv[2] == "SOCK_STREAM" and socket.socket().connect_ex((sys.argv[1], 7)):
    time.sleep(0.01)`

func TestOpenFlowsAreBounded(t *testing.T) {
	for kind, bound := range map[string]string{"SOCK_STREAM": "4096", "SOCK_DGRAM": "1024"} {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t)
			run := h.start("-a "+lab.Other4+":7 -a udp://"+lab.Other4+":7", pythonArgv(hoard, lab.Other4, kind)...)
			held := run.line()
			h.curl("-a other.example", "other.example").prints("hello from other.example")
			h.python("-a udp://"+lab.Other4+":7", datagram, lab.Other4, lab.EchoPort, 9).prints("echoed")
			fmt.Fprintln(run.stdin)
			run.wait().denied(lab.Other4, "limit").prints("a").expect(held == bound, "%s flows, got %s", bound, held)
		})
	}
}

func TestClosedConnectionsFreeTheirPlaces(t *testing.T) {
	eachCaller(t, func(h *host) {
		halfClosed := make(chan net.Conn, 1)
		// Neither server ever closes. One answers the half-closed client when the other hears "end".
		waits := h.serve(func(c net.Conn) {
			halfClosed <- c
			<-h.Context().Done()
		})
		holds := h.serve(func(c net.Conn) {
			if text, _ := io.ReadAll(c); string(text) == "end" {
				fmt.Fprint(<-halfClosed, "answer")
			}
			<-h.Context().Done()
		})
		// This limit leaves postern 96 places.
		h.exec(append([]string{"prlimit", "--nofile=256"}, runArgv("-a other.example:*", pythonArgv(`
def dial(port): return socket.create_connection(("other.example", port))
waiting = dial(sys.argv[1])
waiting.shutdown(socket.SHUT_WR)
for _ in range(300):
    dial(sys.argv[2]).close()
dial(sys.argv[2]).send(b"end")
print(waiting.recv(6).decode())`, waits, holds))...)...).prints("answer")
	})
}

// dials gives a script the function dial, which starts many connects at once.
const dials = `
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
def dial(address, ports):
    held = [socket.socket() for _ in ports]
    for s, port in zip(held, ports):
        s.setblocking(False)
        s.connect_ex((address, port))
    return held
`

func TestParallelConnectsToADistantServerAllSucceed(t *testing.T) {
	h := newHost(t)
	stop, err := lab.Delay(50 * time.Millisecond)
	h.must(err)
	defer stop()
	var accepted atomic.Int32
	port := h.serve(func(c net.Conn) {
		accepted.Add(1)
		lab.Echo(c)
	})
	r := h.python("-a "+lab.Distant4+":*", dials+`
held = dial(sys.argv[1], [int(sys.argv[2])] * 2000)
for s in held:
    s.setblocking(True)
    s.send(b"\0")
print(sum(len(s.recv(1)) for s in held))`, lab.Distant4, port)
	r.prints("2000").expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
	r.expect(accepted.Load() == 2000, "one dial for each, got %d", accepted.Load())
}

func TestSilentDestinationTakesNoOthersPlace(t *testing.T) {
	for name, ports := range map[string]string{"one port": "[80] * 500", "many ports": "range(1000, 1500)"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.silence()
			// This limit leaves postern 96 places. A connect that had to wait for one would have sent its SYN again.
			argv := runArgv("--json -a "+silent4+":* -a "+lab.Other4+":7", pythonArgv(dials+`
ports = list(`+ports+`)
for n in range(0, 500, 100):
    silent = dial(sys.argv[1], ports[n:n + 100])
    s, = dial(sys.argv[2], [7])
    s.setblocking(True)
    s.send(b"\0")
    assert s.recv(1)
    print(int.from_bytes(s.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 104)[100:], sys.byteorder)) # tcpi_total_retrans
    del silent`, silent4, lab.Other4))
			out := h.exec(append([]string{"prlimit", "--nofile=256"}, argv...)...)
			r := parseResult(out, out.stdout)
			r.exits(0).expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
			r.expect(r.Stdout.Text == strings.Repeat("0\n", 5), "no SYN to be sent again")
		})
	}
}

// flood sends denied packets, connections and look-ups of both kinds until its stdin ends.
const flood = `
import select
udp = socket.socket(type=socket.SOCK_DGRAM)
def ask(name):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    udp.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1", (sys.argv[3], 53))
n = 0
while n <= 5000 or not select.select([0], [], [], 0)[0]:
    n += 1
    ask(f"n{n}.flood.example")
    ask(f"n{n}.cdn.example")
    udp.sendto(b"x", (sys.argv[1], 1024 + n % 60000))
    for to in (sys.argv[1], 1024 + n % 60000), (sys.argv[2], 7):
        with socket.socket() as s:
            s.setblocking(False)
            s.connect_ex(to)
    if n == 5000:
        print("ready")`

func TestFloodHarmsNeitherTheRunnerNorAnotherRun(t *testing.T) {
	h := newHost(t)
	neighbour := h.start("-a web.example", "sh", "-c", `echo ready; while read -r site; do curl -fsS "$site" || echo failed; done`)
	run := h.start("-a *.cdn.example -a "+lab.Other4+":7", pythonArgv(flood, lab.Forbidden4, lab.Other4, lab.Resolver)...)
	for range 10 {
		if got := neighbour.ask("https://web.example"); got != "hello from web.example" {
			t.Errorf("the other run got %q", got)
		}
	}
	h.postern("inspect", run.id).exits(0).says("more are not listed")

	kib := h.footprint(run.cmd.Process.Pid).peakKiB
	r := run.wait()
	r.exits(0).expect(kib < 200<<10, "the runner under 200 MiB, got %d KiB", kib)
	r.expect(len(r.Network.Denied) == 1000 && r.Network.Omitted > 0, "1000 denials and more omitted, got %d and %d", len(r.Network.Denied), r.Network.Omitted)
	r.expect(!h.asked("flood.example"), "no server to hear a denied name")
	quiet := neighbour.wait()
	quiet.expect(len(quiet.Network.Denied) == 0, "no denial in the other run, got %+v", quiet.Network.Denied)
}
