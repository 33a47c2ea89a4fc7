//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

// cut checks for the warning about an upload to port, and returns the bytes that count as sent.
func (r result) cut(port int, cause string) int {
	r.t.Helper()
	r.expect(slices.ContainsFunc(r.Warnings, func(p problem) bool {
		return p.Code == "UPLOAD_CUT" && p.Hint != "" && strings.Contains(p.Message, cause) &&
			strings.Contains(p.Message, fmt.Sprint("other.example:", port))
	}), "UPLOAD_CUT as %q, got %+v", cause, r.Warnings)
	if len(r.Network.Allowed) != 1 {
		r.t.Fatalf("want one destination, got %+v", r.Network.Allowed)
	}
	return r.Network.Allowed[0].BytesSent
}

// fill sends until the way to the server is full, and exits when its stdin ends.
const fill = `
import select
s = socket.create_connection(("other.example", sys.argv[1]))
s.setblocking(False)
while select.select([], [s], [], 0.5)[1]:
    s.send(bytes(1 << 16))
print("ready")
sys.stdin.read()`

// deaf serves one connection, and reads nothing. The test gets the connection.
func (h *host) deaf() (port int, accepted <-chan *net.TCPConn) {
	conns := make(chan *net.TCPConn, 1)
	return h.serve(func(c net.Conn) {
		conns <- c.(*net.TCPConn)
		<-h.Context().Done()
	}), conns
}

func TestCutUploadIsReported(t *testing.T) {
	for cause, end := range map[string]func(*live) result{
		"took nothing for 5 s": (*live).wait,
		"stopped": func(run *live) result {
			run.h.postern("stop", run.id).exits(0)
			return run.result()
		},
	} {
		t.Run(cause, func(t *testing.T) {
			h := newHost(t)
			port, accepted := h.deaf()
			r := end(h.start("-a other.example:*", pythonArgv(fill, port)...))
			sent := r.cut(port, cause)
			received, _ := io.Copy(io.Discard, <-accepted) // It ends in a reset.
			r.expect(int64(sent) == received, "bytesSent to be %d, got %d", received, sent)
		})
	}
}

func TestUploadThatTheServerResetsIsReported(t *testing.T) {
	h := newHost(t)
	port, accepted := h.deaf()
	run := h.start("-a other.example:*", pythonArgv(`
s = socket.create_connection(("other.example", sys.argv[1]))
s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
s.sendall(bytes(200_000))
s.shutdown(socket.SHUT_WR)
while s.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 1) != b"\5": pass # FIN_WAIT2: postern has it all.
print("ready")
try: s.recv(1)
except ConnectionResetError: pass`, port)...)
	h.must((<-accepted).Close())
	r := run.wait()
	sent := r.cut(port, "broke")
	r.expect(sent < 200_000, "fewer bytes than were written, got %d", sent)
}

func TestLastBytesToADeadServerAreNotCounted(t *testing.T) {
	h := newHost(t)
	run := h.start("-a other.example:7", pythonArgv(`
s = socket.create_connection(("other.example", 7))
s.send(b"\0")
s.recv(1)
print("ready")
sys.stdin.read()
s.send(b"lost")`)...)
	h.dropInInternet("tcp dport 7")
	r := run.wait()
	sent := r.cut(7, "took nothing")
	r.expect(sent == 1, "one byte sent, got %d", sent)
}
