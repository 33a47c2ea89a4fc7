//go:build integration

package network

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// expectCut checks for the warning about an upload to port, and returns the bytes that count as sent.
func expectCut(r harness.Result, port int, cause string) int {
	r.T.Helper()
	r.Expect(slices.ContainsFunc(r.Warnings, func(p harness.Problem) bool {
		return p.Code == "UPLOAD_CUT" && p.Hint != "" && strings.Contains(p.Message, cause) &&
			strings.Contains(p.Message, fmt.Sprint("other.example:", port))
	}), "UPLOAD_CUT as %q, got %+v", cause, r.Warnings)
	if len(r.Network.Allowed) != 1 {
		r.T.Fatalf("want one destination, got %+v", r.Network.Allowed)
	}
	return r.Network.Allowed[0].BytesSent
}

// fill sends until every buffer on the way to the server is full, and exits when its stdin ends.
const fill = `
import select
s = socket.create_connection(("other.example", sys.argv[1]))
s.setblocking(False)
while select.select([], [s], [], 0.5)[1]:
    s.send(bytes(1 << 16))
print("ready")
sys.stdin.read()`

// serveWithoutReading accepts one connection, and hands it to the test.
func serveWithoutReading(h *harness.Host) (port int, accepted <-chan *net.TCPConn) {
	conns := make(chan *net.TCPConn, 1)
	return h.Serve(func(c net.Conn) {
		conns <- c.(*net.TCPConn)
		<-h.Context().Done()
	}), conns
}

func TestCutUploadIsReported(t *testing.T) {
	for cause, end := range map[string]func(*harness.Live) harness.Result{
		"took nothing for 5 s": (*harness.Live).Wait,
		"stopped": func(run *harness.Live) harness.Result {
			run.H.Postern("stop", run.ID).Exits(0)
			return run.Result()
		},
	} {
		t.Run(cause, func(t *testing.T) {
			h := harness.New(t)
			port, accepted := serveWithoutReading(h)
			r := end(h.Start("-a other.example:*", harness.PythonArgv(fill, port)...))
			sent := expectCut(r, port, cause)
			received, _ := io.Copy(io.Discard, <-accepted) // It ends in a reset.
			r.Expect(int64(sent) == received, "bytesSent to be %d, got %d", received, sent)
		})
	}
}

func TestUploadThatTheServerResetsIsReported(t *testing.T) {
	h := harness.New(t)
	port, accepted := serveWithoutReading(h)
	run := h.Start("-a other.example:*", harness.PythonArgv(`
s = socket.create_connection(("other.example", sys.argv[1]))
s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
s.sendall(bytes(200_000))
s.shutdown(socket.SHUT_WR)
while s.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 1) != b"\5": pass # FIN_WAIT2: postern has it all.
print("ready")
try: s.recv(1)
except ConnectionResetError: pass`, port)...)
	h.Must((<-accepted).Close())
	r := run.Wait()
	sent := expectCut(r, port, "broke")
	r.Expect(sent < 200_000, "fewer bytes than were written, got %d", sent)
}

func TestLastBytesToADeadServerAreNotCounted(t *testing.T) {
	h := harness.New(t)
	run := h.Start("-a other.example:7", harness.PythonArgv(`
s = socket.create_connection(("other.example", 7))
s.send(b"\0")
s.recv(1)
print("ready")
sys.stdin.read()
s.send(b"lost")`)...)
	h.DropInInternet("tcp dport 7")
	r := run.Wait()
	sent := expectCut(r, 7, "took nothing")
	r.Expect(sent == 1, "one byte sent, got %d", sent)
}
