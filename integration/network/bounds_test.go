//go:build integration

package network

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// openUntilRefused opens sockets of one kind until one is refused, prints how many it has,
// and frees them when told to.
const openUntilRefused = `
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
			h := harness.New(t)
			run := h.Start("-a "+lab.Other4+":7 -a udp://"+lab.Other4+":7", harness.PythonArgv(openUntilRefused, lab.Other4, kind)...)
			held := run.Line()
			h.Curl("-a other.example", "other.example").Prints("hello from other.example")
			h.Python("-a udp://"+lab.Other4+":7", datagram, lab.Other4, lab.EchoPort, 9).Prints("echoed")
			fmt.Fprintln(run.Stdin)
			run.Wait().Denied(lab.Other4, "limit").Prints("a").Expect(held == bound, "%s flows, got %s", bound, held)
		})
	}
}

func TestClosedConnectionsFreeTheirPlaces(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		halfClosed := make(chan net.Conn, 1)
		// Neither server ever closes. One answers the half-closed client when the other hears "end".
		waits := h.Serve(func(c net.Conn) {
			halfClosed <- c
			<-h.Context().Done()
		})
		holds := h.Serve(func(c net.Conn) {
			if text, _ := io.ReadAll(c); string(text) == "end" {
				fmt.Fprint(<-halfClosed, "answer")
			}
			<-h.Context().Done()
		})
		// This limit leaves postern 96 slots for flows.
		h.Exec(append([]string{"prlimit", "--nofile=256"}, harness.RunArgv("-a other.example:*", harness.PythonArgv(`
def dial(port): return socket.create_connection(("other.example", port))
waiting = dial(sys.argv[1])
waiting.shutdown(socket.SHUT_WR)
for _ in range(300):
    dial(sys.argv[2]).close()
dial(sys.argv[2]).send(b"end")
print(waiting.recv(6).decode())`, waits, holds))...)...).Prints("answer")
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
	h := harness.New(t)
	stop, err := lab.Delay(50 * time.Millisecond)
	h.Must(err)
	defer stop()
	var accepted atomic.Int32
	port := h.Serve(func(c net.Conn) {
		accepted.Add(1)
		lab.Echo(c)
	})
	r := h.Python("-a "+lab.Distant4+":*", dials+`
held = dial(sys.argv[1], [int(sys.argv[2])] * 2000)
for s in held:
    s.setblocking(True)
    s.send(b"\0")
print(sum(len(s.recv(1)) for s in held))`, lab.Distant4, port)
	r.Prints("2000").Expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
	r.Expect(accepted.Load() == 2000, "one dial for each, got %d", accepted.Load())
}

func TestSilentDestinationTakesNoOthersPlace(t *testing.T) {
	for name, ports := range map[string]string{"one port": "[80] * 500", "many ports": "range(1000, 1500)"} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			h.Silence()
			// This limit leaves postern 96 slots for flows. A connect that had to wait for one would have sent its SYN again.
			argv := harness.RunArgv("--json -a "+harness.Silent4+":* -a "+lab.Other4+":7", harness.PythonArgv(dials+`
ports = list(`+ports+`)
for n in range(0, 500, 100):
    silent = dial(sys.argv[1], ports[n:n + 100])
    s, = dial(sys.argv[2], [7])
    s.setblocking(True)
    s.send(b"\0")
    assert s.recv(1)
    print(int.from_bytes(s.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 104)[100:], sys.byteorder)) # tcpi_total_retrans
    del silent`, harness.Silent4, lab.Other4))
			out := h.Exec(append([]string{"prlimit", "--nofile=256"}, argv...)...)
			r := harness.ParseResult(out, out.Out)
			r.Exits(0).Expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
			r.Expect(r.Stdout.Text == strings.Repeat("0\n", 5), "no SYN to be sent again")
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
	h := harness.New(t)
	neighbour := h.Start("-a web.example", "sh", "-c", `echo ready; while read -r site; do curl -fsS "$site" || echo failed; done`)
	run := h.Start("-a *.cdn.example -a "+lab.Other4+":7", harness.PythonArgv(flood, lab.Forbidden4, lab.Other4, lab.Resolver)...)
	for range 10 {
		if got := neighbour.Ask("https://web.example"); got != "hello from web.example" {
			t.Errorf("the other run got %q", got)
		}
	}
	h.Postern("inspect", run.ID).Exits(0).Says("more are not listed")

	kib := h.Footprint(run.Cmd.Process.Pid).PeakKiB
	r := run.Wait()
	r.Exits(0).Expect(kib < 200<<10, "the runner under 200 MiB, got %d KiB", kib)
	r.Expect(len(r.Network.Denied) == 1000 && r.Network.Omitted > 0, "1000 denials and more omitted, got %d and %d",
		len(r.Network.Denied), r.Network.Omitted)
	r.Expect(!h.Asked("flood.example"), "no server to hear a denied name")
	quiet := neighbour.Wait()
	quiet.Expect(len(quiet.Network.Denied) == 0, "no denial in the other run, got %+v", quiet.Network.Denied)
}
