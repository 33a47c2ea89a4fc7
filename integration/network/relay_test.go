//go:build integration

package network

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestConnectIsHonest(t *testing.T) {
	h := harness.New(t)
	for _, address := range []string{lab.Other4, lab.Other6} {
		const flags = "--allow " + lab.Other4 + ":* --allow [" + lab.Other6 + "]:*"
		h.Python(flags, harness.ConnectScript, address, lab.EchoPort).Prints("connected")
		r := h.Python(flags, harness.ConnectScript, address, lab.ClosedPort)
		r.Prints("refused").Expect(len(r.Network.Denied) == 0, "a closed port not to count as a denial")
	}
}

func TestDeniedConnectionIsRefusedAndRecorded(t *testing.T) {
	h := harness.New(t)
	for _, address := range []string{lab.Other4, lab.Other6} {
		r := h.Python("--allow web.example", harness.ConnectScript, address, lab.EchoPort)
		r.Prints("refused")
		d := r.Network.Denied
		r.Expect(len(d) == 1 && d[0].Address == address && d[0].Port == lab.EchoPort && d[0].Protocol == "tcp" && d[0].Count == 1,
			"one denial of that port, got %+v", d)
	}
}

func TestHalfCloseByClient(t *testing.T) {
	harness.New(t).Python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
s.sendall(bytes(5_000_000))
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`, lab.CountPort).Prints("5000000")
}

func TestHalfCloseByServer(t *testing.T) {
	h := harness.New(t)
	received := make(chan string, 1)
	port := h.Serve(func(c net.Conn) {
		fmt.Fprint(c, "my last word")
		_ = c.(*net.TCPConn).CloseWrite() // a failure shows in the client
		data, err := io.ReadAll(c)
		received <- fmt.Sprint(string(data), err)
	})
	h.Python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
print(s.makefile().read())
s.sendall(b"still open ")`, port).Prints("my last word")
	if !t.Failed() {
		if got := <-received; got != "still open <nil>" {
			t.Errorf("the server received %q", got)
		}
	}
}

func TestUploadOutlivesTheCommand(t *testing.T) {
	h := harness.New(t)
	received := make(chan int64, 1)
	port := h.Serve(func(c net.Conn) {
		n, _ := io.Copy(io.Discard, c)
		received <- n
	})
	r := h.Python("--allow other.example:*", `
s = socket.create_connection(("other.example", int(sys.argv[1])))
s.sendall(bytes(20_000_000))
os._exit(0)`, port)
	r.Exits(0).Expect(len(r.Warnings) == 0 && r.Network.Allowed[0].BytesSent == 20_000_000, "all sent, got %+v", r.Network)
	if !t.Failed() {
		if n := <-received; n != 20_000_000 {
			t.Errorf("the server received %d bytes", n)
		}
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	harness.New(t).Python("--allow other.example:*", `
print(socket.create_connection(("other.example", int(sys.argv[1]))).makefile().readline())`, lab.BannerPort).Prints(lab.Banner)
}

func TestLargeDownload(t *testing.T) {
	harness.New(t).Sh("--allow web.example", "curl -fsS https://web.example/bytes/50000000 | wc -c").Prints("50000000")
}

func TestNothingConnectsIn(t *testing.T) {
	h := harness.New(t)
	run := h.Start("--allow other.example:*", harness.PythonArgv(`
server = socket.create_server(("", 8000))
out = socket.create_connection(("other.example", 7))
print("ready")
print(out.getsockname()[0])
input()
socket.create_connection(("127.0.0.1", 8000)).sendall(b"from inside")
print(server.accept()[0].recv(99).decode())`)...)
	inside := run.Line()
	for _, from := range []string{"", "ip netns exec " + lab.Internet, "ip netns exec postern-" + run.ID} {
		for _, address := range []string{inside, "127.0.0.1", lab.Host4} {
			h.Exec(append(strings.Fields(from), "curl", "-sS", "--max-time", "0.3", address+":8000")...).Fails()
		}
	}
	// Had any of those connected, it would be first in the queue.
	fmt.Fprintln(run.Stdin)
	run.Wait().Prints("from inside")
}

func TestHostServicesAreOutOfReach(t *testing.T) {
	h := harness.New(t)
	listener, err := net.Listen("tcp", ":0")
	h.Must(err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	for _, address := range []string{"127.0.0.1", "::1", lab.Host4, lab.Host6} {
		h.Python("--allow web.example:*", harness.ConnectScript, address, port).Prints("refused")
	}
	h.Python("--allow "+lab.Host4+":*", harness.ConnectScript, lab.Host4, port).Prints("connected")
}
