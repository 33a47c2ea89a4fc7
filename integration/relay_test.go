//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestConnectIsHonest(t *testing.T) {
	h := newHost(t)
	for _, address := range []string{lab.Other4, lab.Other6} {
		const flags = "--allow " + lab.Other4 + ":* --allow [" + lab.Other6 + "]:*"
		h.python(flags, connect, address, lab.EchoPort).prints("connected")
		r := h.python(flags, connect, address, lab.ClosedPort)
		r.prints("refused").expect(len(r.Network.Denied) == 0, "a closed port not to count as a denial")
	}
}

func TestDeniedConnectionIsRefusedAndRecorded(t *testing.T) {
	h := newHost(t)
	for _, address := range []string{lab.Other4, lab.Other6} {
		r := h.python("--allow web.example", connect, address, lab.EchoPort)
		r.prints("refused")
		d := r.Network.Denied
		r.expect(len(d) == 1 && d[0].Address == address && d[0].Port == lab.EchoPort && d[0].Protocol == "tcp" && d[0].Count == 1,
			"one denial of that port, got %+v", d)
	}
}

func TestHalfCloseByClient(t *testing.T) {
	newHost(t).python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
s.sendall(bytes(5_000_000))
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`, lab.CountPort).prints("5000000")
}

func TestHalfCloseByServer(t *testing.T) {
	h := newHost(t)
	received := make(chan string, 1)
	port := h.serve(func(c net.Conn) {
		fmt.Fprint(c, "my last word")
		_ = c.(*net.TCPConn).CloseWrite() // a failure shows in the client
		data, err := io.ReadAll(c)
		received <- fmt.Sprint(string(data), err)
	})
	h.python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
print(s.makefile().read())
s.sendall(b"still open ")`, port).prints("my last word")
	if !t.Failed() {
		if got := <-received; got != "still open <nil>" {
			t.Errorf("the server received %q", got)
		}
	}
}

func TestUploadOutlivesTheCommand(t *testing.T) {
	h := newHost(t)
	received := make(chan int64, 1)
	port := h.serve(func(c net.Conn) {
		n, _ := io.Copy(io.Discard, c)
		received <- n
	})
	r := h.python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
s.sendall(bytes(20_000_000))
os._exit(0)`, port)
	r.exits(0).expect(len(r.Warnings) == 0 && r.Network.Allowed[0].BytesSent == 20_000_000, "all sent, got %+v", r.Network)
	if !t.Failed() {
		if n := <-received; n != 20_000_000 {
			t.Errorf("the server received %d bytes", n)
		}
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	newHost(t).python("--allow other.example:*", `
print(socket.create_connection(("other.example", int(sys.argv[1]))).makefile().readline())`, lab.GreeterPort).prints(lab.Greeting)
}

func TestLargeDownload(t *testing.T) {
	newHost(t).sh("--allow web.example", "curl -fsS https://web.example/bytes/50000000 | wc -c").prints("50000000")
}

func TestNothingConnectsIn(t *testing.T) {
	h := newHost(t)
	run := h.start("--allow other.example:*", pythonArgv(`
server = socket.create_server(("", 8000))
out = socket.create_connection(("other.example", 7))
print("ready")
print(out.getsockname()[0])
input()
socket.create_connection(("127.0.0.1", 8000)).sendall(b"from inside")
print(server.accept()[0].recv(99).decode())`)...)
	inside := run.line()
	for _, from := range []string{"", "ip netns exec " + lab.Internet, "ip netns exec postern-" + run.id} {
		for _, address := range []string{inside, "127.0.0.1", lab.Host4} {
			h.exec(append(strings.Fields(from), "curl", "-sS", "--max-time", "0.3", address+":8000")...).fails()
		}
	}
	// Had any of those connected, it would be first in the queue.
	fmt.Fprintln(run.stdin)
	run.wait().prints("from inside")
}

func TestHostServicesAreOutOfReach(t *testing.T) {
	h := newHost(t)
	listener, err := net.Listen("tcp", ":0")
	h.must(err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	for _, address := range []string{"127.0.0.1", "::1", lab.Host4, lab.Host6} {
		h.python("--allow web.example:*", connect, address, port).prints("refused")
	}
	h.python("--allow "+lab.Host4+":*", connect, lab.Host4, port).prints("connected")
}
