package relay

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

const anyPort = `grants: ["web.test:*"]`

// wantReset expects text and then a reset.
func wantReset(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if got, err := io.ReadAll(conn); string(got) != text || !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("received %q, %v; want %q and a reset", got, err, text)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.Read(data[1:]))
	return data
}

func TestBulkAndHalfClose(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	carry(t, server, client, "220 greeting\r\n")
	data := noise(8 << 20)
	for _, ends := range [][2]*net.TCPConn{{client, server}, {server, client}} {
		go func() {
			must(ends[0].Write(data))
			_ = ends[0].CloseWrite()
		}()
		equal(t, bytes.Equal(must(io.ReadAll(ends[1])), data), true)
	}
	r.eventually(func() bool { return len(r.liveFlows()) == 0 })
	equal(t, r.allowed(), []ledger.Flow{{
		Host: "web.test", Address: "203.0.113.10", Port: server.LocalAddr().(*net.TCPAddr).Port, Protocol: "tcp",
		Grant: "web.test", Connections: 1, BytesSent: 8 << 20, BytesReceived: 8<<20 + 14,
	}})
}

func TestConnectIsHonest(t *testing.T) {
	r := newRig(t, anyPort)
	listener := r.listener()
	port := portOf(listener)

	resent := r.tupleTo("web.test", port)
	for range 3 {
		r.arrives(synOf(resent))
		equal(t, r.nextPacket().mark, wire.MarkAccept)
	}
	equal(t, len(r.liveFlows()), 1)
	carry(t, r.complete(resent), r.keep(must(listener.AcceptTCP())), "hi")

	wantReset(t, r.complete(r.tupleTo("web.test", port)), "") // Nothing has dialled for it.
	equal(t, r.connect("203.0.113.66", port), nil)
	_ = listener.Close()
	equal(t, r.connect("web.test", port), nil)
	r.WantDenials("203.0.113.66 tcp not-granted")
}

func TestResetsFollowTheLastBytes(t *testing.T) {
	r := newRig(t, anyPort)
	for _, fromClient := range []bool{true, false} {
		to, from := r.pair("web.test")
		if fromClient {
			to, from = from, to
		}
		must(io.WriteString(from, "last words"))
		_, _ = from.SetLinger(0), from.Close()
		wantReset(t, to, "last words")
	}
	r.eventually(func() bool { return len(r.liveFlows()) == 0 })
}

func TestUploadOutlivesItsClient(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	// The client writes until the relay is stuck behind a server that is not reading.
	sent, block := 0, noise(32<<10)
	for stuck := false; !stuck; {
		sent += must(client.Write(block))
		stuck = true
		for range 200 {
			if e := r.liveFlows()[0].client; e.passed == int64(sent) && e.held.size == 0 {
				stuck = false
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
	_ = client.Close()
	r.eventually(func() bool {
		must(io.WriteString(server, "progress"))
		return r.liveFlows()[0].client.dead
	})

	received := make(chan int64)
	go func() {
		n, _ := io.Copy(io.Discard, server)
		received <- n
	}()
	r.Drain(t.Context(), t.Context())
	r.stop()
	equal(t, <-received, int64(sent))
}

func TestUpdateResetsWhatIsRevoked(t *testing.T) {
	r := newRig(t, `grants: ["web.test:*", "edge.test:*"]`)
	kept, keptServer := r.pair("web.test")
	revoked, revokedServer := r.pair("edge.test")
	equal(t, r.update(fixture.Network(t, anyPort)), nil)
	wantReset(t, revoked, "")
	wantReset(t, revokedServer, "")
	carry(t, kept, keptServer, "still here")
	r.WantDenials("edge.test 203.0.113.11 tcp not-granted")
}

func TestBinaryGrants(t *testing.T) {
	owner := make(chan string, 1)
	r := newRig(t, `grants: [{host: web.test, ports: [1-65535], binary: /bin/git}, "edge.test:*"]`, func(c *Config) {
		c.Owner = func(_, _ netip.AddrPort) (string, func(string) bool) {
			exe := <-owner
			return exe, func(binary string) bool { return binary == exe }
		}
	})
	r.pair("edge.test") // It would hang if its owner were sought.
	owner <- "/bin/git"
	client, server := r.pair("web.test")
	carry(t, client, server, "GET / HTTP/1.1\r\nHost: web.test\r\n\r\n")
	owner <- "/bin/curl"
	equal(t, r.connect("web.test", portOf(r.listener())), nil)
	r.WantDenials("web.test 203.0.113.10 tcp binary-not-granted /bin/curl")
}

func TestAVerdictDoesNotPassToThePortsNextOwner(t *testing.T) {
	owner := make(chan string, 1)
	r := newRig(t, `grants: [{host: web.test, ports: [1-65535], binary: /bin/git}]`, func(c *Config) {
		c.Owner = func(_, _ netip.AddrPort) (string, func(string) bool) {
			exe := <-owner
			return exe, func(binary string) bool { return binary == exe }
		}
	})
	syn := synOf(r.tupleTo("web.test", portOf(r.listener())))
	owner <- "/bin/git"
	for range 2 { // The second is the same SYN again.
		r.arrives(syn)
		equal(t, r.nextPacket().mark, wire.MarkAccept)
	}
	syn.Body[7]++
	owner <- "/bin/curl"
	r.arrives(syn)
	equal(t, r.nextPacket().mark, wire.MarkReject)
	r.WantDenials("web.test 203.0.113.10 tcp binary-not-granted /bin/curl")
}

func TestFlowLimit(t *testing.T) {
	r := newRig(t, anyPort)
	r.flowLimit = 1
	client, server := r.pair("web.test")
	equal(t, r.connect("web.test", portOf(r.listener())), nil)
	r.WantDenials("web.test 203.0.113.10 tcp limit")
	_, _ = client.Close(), server.Close()
	r.eventually(func() bool { return len(r.liveFlows()) == 0 })
	r.pair("web.test")
}

func TestDeniedPacketsCarryTheirName(t *testing.T) {
	r := newRig(t, "grants: [web.test]")
	r.onDenied(synOf(r.tupleTo("web.test", 8080)))
	r.onDenied(synOf(r.tupleTo("10.77.0.5", 80)))
	r.WantDenials("web.test 203.0.113.10 tcp port-not-granted", "10.77.0.5 tcp guarded-address")
}

func TestLocalhost(t *testing.T) {
	inside := must(sock.Listen(unix.SOCK_STREAM, netip.MustParseAddrPort("127.0.0.2:0"), false))
	at := addressOf(inside)
	service := netip.AddrPortFrom(wire.Loopback4(), at.Port())
	host := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(service)))
	t.Cleanup(func() { _ = host.Close() })
	r := newRig(t, `grants: ["`+service.String()+`"]`, func(c *Config) { c.Loopback = []*os.File{inside} })
	dial := func() net.Conn { return r.keep(must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(at)))) }
	client := dial()
	carry(t, client, r.keep(must(host.AcceptTCP())), "hi")
	equal(t, r.allowed()[0].Host, "localhost")

	problem, _ := errors.AsType[policy.Problem](r.update(fixture.Network(t, `grants: ["localhost:2"]`)))
	equal(t, problem.Code, code.HostUnsupported)
	equal(t, r.update(fixture.Network(t, "")), nil)
	wantReset(t, client, "")
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	count := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before := count()
	t.Run("run", func(t *testing.T) {
		client, server := newRig(t, anyPort).pair("web.test")
		go func() { _, _ = client.Write(noise(1 << 20)) }()
		must(io.CopyN(io.Discard, server, 1<<19))
	})
	(&rig{t: t}).eventually(func() bool { return count() <= before })
}
