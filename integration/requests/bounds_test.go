//go:build integration

package requests

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// floodScript opens HTTP/2 connections that accept no byte of any answer's body, and starts on each as many requests as
// postern allows. Its arguments are the host, the number of connections, the path, and the sizes of a header and of a body.
// It prints how many connections and requests postern took, and closes them when it is told to.
const floodScript = `import resource, ssl, struct
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
host, count, path, header, body = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5])
DATA, HEADERS, SETTINGS, PING, UPDATE, CONTINUATION, ACK, END_HEADERS = 0, 1, 4, 6, 8, 9, 1, 4
def frame(kind, flags, stream, data): return struct.pack(">I", len(data))[1:] + struct.pack(">BBI", kind, flags, stream) + data
def pieces(data): return [data[i:i + 16384] for i in range(0, len(data), 16384)]
def field(name, value): return b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in (name, value))
def until(source, want):
    while True:
        head = source.read(9); data = source.read(int.from_bytes(head[:3], "big"))
        if head[3] == want: return data
block = field(":method", "POST") + field(":scheme", "https") + field(":authority", host) + field(":path", path)
block = pieces(block + field("x" * 120, "y" * 126) * (header // 278))
context = ssl.create_default_context(); context.set_alpn_protocols(["h2"])
address, held, requests = socket.gethostbyname(host), [], 0
print("ready"); input()
for _ in range(count):
    try: s = context.wrap_socket(socket.create_connection((address, 443)), server_hostname=host)
    except OSError: continue
    s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    source = s.makefile("rb"); held.append((s, source))
    s.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 0)))
    streams = dict(struct.iter_unpack(">HI", until(source, SETTINGS)))[3]
    window, out = 65535 + int.from_bytes(until(source, UPDATE), "big"), []
    for stream in range(1, 2 * streams, 2):
        out += [frame(CONTINUATION if i else HEADERS, END_HEADERS * (i == len(block) - 1), stream, b) for i, b in enumerate(block)]
        size = min(body, window); window -= size
        out += [frame(DATA, 0, stream, b) for b in pieces(bytes(size))]
    s.sendall(b"".join(out) + frame(PING, 0, 0, bytes(8))); until(source, PING)
    requests += streams
print(len(held), requests); input()
for s, source in held: source.close(); s.close()
print("closed")
for _ in sys.stdin:
    print(os.popen(f"curl -so /dev/null -w %{{http_code}} https://{host}/small").read())`

func TestAFloodTakesBoundedMemory(t *testing.T) {
	// The first 8 connections get 100 streams each, and the others 4.
	const connections, streams, mostMiB = 512, 8*100 + 504*4, 1024
	for name, c := range map[string]struct{ header, body int }{
		"answers and uploads that nobody reads": {30 << 10, 128 << 10},
		"headers that net/http itself refuses":  {33 << 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
				for block := make([]byte, 32<<10); r.URL.Path == "/endless"; {
					if _, err := w.Write(block); err != nil {
						return
					}
				}
			})
			live := o.Start(o.rules("POST /endless", "GET /small"),
				harness.PythonArgv(floodScript, o.name, connections+8, "/endless", c.header, c.body)...)
			if got, want := live.Ask(""), fmt.Sprint(connections, streams); got != want {
				t.Errorf("postern took %q connections and requests, want %s", got, want)
			}
			peak := o.Footprint(live.Cmd.Process.Pid).PeakKiB >> 10
			if t.Logf("postern's peak was %d MiB", peak); peak > mostMiB {
				t.Errorf("want at most %d MiB", mostMiB)
			}
			live.Ask("")
			o.Eventually(func() error {
				if status := live.Ask(""); status != "200" {
					return fmt.Errorf("a request after the flood got %q", status)
				}
				return nil
			})
			live.Wait().Denied(o.name, "limit").Exits(0)
		})
	}
}
