//go:build integration

package integration

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/netns"
)

// datagram sends that many bytes to an address and port, and prints what came of it.
const datagram = `
family, kind, _, _, to = socket.getaddrinfo(sys.argv[1], sys.argv[2], type=socket.SOCK_DGRAM)[0]
s = socket.socket(family, kind)
s.settimeout(10)
s.connect(to)
data = os.urandom(int(sys.argv[3]))
s.send(data)
try:
    print("echoed" if s.recv(65536) == data else "garbled")
except TimeoutError:
    print("hung")
except OSError:
    print("refused")`

// bothFamilies maps a destination to its form in a grant.
func bothFamilies() map[string]string {
	return map[string]string{"web.example": "web.example", "v6.example": "v6.example", lab.Other4: lab.Other4, lab.Other6: "[" + lab.Other6 + "]"}
}

func TestUDPGrants(t *testing.T) {
	for to, grant := range bothFamilies() {
		t.Run(to, func(t *testing.T) {
			h := newHost(t)
			largest := 65507
			if to == "v6.example" || to == lab.Other6 {
				largest = 65527
			}
			for _, size := range []int{0, 1200, 30000, largest} {
				r := h.python("-a udp://"+grant+":7", datagram, to, lab.EchoPort, size)
				a := r.Network.Allowed
				r.prints("echoed").expect(len(a) == 1 && a[0].Protocol == "udp" && a[0].BytesSent == size && a[0].BytesReceived == size, "%d bytes each way, got %+v", size, a)
			}
			for _, flags := range []string{"-a " + grant + ":7", "-a udp://" + grant + ":8"} {
				h.python(flags, datagram, to, lab.EchoPort, 9).denied(to, "port-not-granted").prints("refused")
			}
			h.python("-a udp://"+grant+":7", connect, to, lab.EchoPort).denied(to, "port-not-granted").prints("refused")
			h.python("-a udp://"+grant+":* --deny "+grant, datagram, to, lab.EchoPort, 9).denied(to, "deny-rule")
			h.python("-a udp://"+grant+":*", datagram, to, lab.ClosedPort, 9).prints("refused")
		})
	}
}

// The test is the client, from the sandbox's namespace, as only root may give that
// socket room for a burst on every host. postern is stopped while each burst is sent.
func TestBurstsOfDatagramsArrive(t *testing.T) {
	const count, size = 1000, 1200
	for address, grant := range map[string]string{lab.Other4: lab.Other4, lab.Other6: "[" + lab.Other6 + "]"} {
		h := newHost(t)
		run := h.start("-a udp://"+grant+":7003", "sh", "-c", "echo ready; readlink /proc/self/ns/net; cat")
		sandbox, err := os.Open(h.findNamespace(run.line()))
		h.must(err)
		at := net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 7003))
		var client, server *net.UDPConn
		h.must(lab.InInternet(func() (err error) {
			server, err = net.ListenUDP("udp", at)
			return err
		}))
		h.must(netns.Do(sandbox, func() (err error) {
			client, err = net.ListenUDP("udp", nil)
			return errors.Join(err, sandbox.Close())
		}))
		burst := func(from, to *net.UDPConn, address net.Addr) (sender net.Addr) {
			h.makeRoom(to)
			h.must(run.cmd.Process.Signal(syscall.SIGSTOP))
			for range count {
				_, err := from.WriteTo(make([]byte, size), address)
				h.must(err)
			}
			h.must(run.cmd.Process.Signal(syscall.SIGCONT))
			for n := range count {
				if _, sender, err = to.ReadFrom(make([]byte, size)); err != nil {
					t.Fatalf("%d of %d datagrams to %s arrived: %v", n, count, address, err)
				}
			}
			return sender
		}
		burst(server, client, burst(client, server, at))
		run.wait().exits(0)
	}
}

// makeRoom lets conn queue a burst, bounds its waits, and closes it after the test.
func (h *host) makeRoom(conn *net.UDPConn) {
	h.Cleanup(func() { conn.Close() })
	h.must(conn.SetDeadline(time.Now().Add(patience)))
	raw, err := conn.SyscallConn()
	h.must(err)
	h.must(raw.Control(func(fd uintptr) {
		h.must(syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, 8<<20))
	}))
}

// A slow machine only lowers the rate. There are more requests than places for flows.
func TestAFreshSocketForEachRequest(t *testing.T) {
	r := newHost(t).python("-a udp://"+lab.Other4+":7", `
import time
for _ in range(1200):
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        s.connect((sys.argv[1], 7))
        s.send(b"x")
        s.recv(1)
    time.sleep(0.008)`, lab.Other4)
	r.exits(0).expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
}

func TestLargestPings(t *testing.T) {
	h := newHost(t)
	for to, largest := range map[string]int{"web.example": 65503, "v6.example": 65483} {
		h.run("-a icmp://"+to, "ping", "-n", "-c1", fmt.Sprint("-s", largest), to).exits(0).
			says(fmt.Sprint(largest+8, " bytes from"))
		h.run("-a icmp://"+to, "ping", "-n", "-c1", fmt.Sprint("-s", largest+4), to).denied(to, "limit").fails().
			says("nreachable")
	}
}

func TestQUICFailsAtOnceUnderAWebGrant(t *testing.T) {
	h := newHost(t)
	for _, site := range []string{"web.example", "v6.example"} {
		r := h.python("-a "+site, datagram, site, 443, 1200).denied(site, "port-not-granted")
		r.prints("refused").expect(slices.ContainsFunc(r.Network.Denied, func(d denial) bool { return d.Protocol == "udp" && d.Port == 443 }), "UDP 443")
	}
}

func TestPingGrants(t *testing.T) {
	for to, grant := range bothFamilies() {
		t.Run(to, func(t *testing.T) {
			h := newHost(t)
			ping := []string{"ping", "-n", "-c1", to}
			r := h.run("-a icmp://"+grant, ping...)
			r.exits(0).expect(slices.ContainsFunc(r.Network.Allowed, func(f flow) bool { return f.Protocol == "icmp" }), "a ping in %+v", r.Network.Allowed)
			h.run("-a "+grant+":*", ping...).denied(to, "port-not-granted").fails().says("nreachable")
			h.python("-a icmp://"+grant, connect, to, lab.EchoPort).denied(to, "port-not-granted").prints("refused")
		})
	}
}

// The command cannot open a raw socket, so the test sends from its namespace.
func TestOtherProtocolsAreDropped(t *testing.T) {
	const send = `
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
socket.socket(family, socket.SOCK_RAW, 253).sendto(sys.argv[2].encode(), (sys.argv[1], 0))`
	for network, address := range map[string]string{"ip4:253": lab.Other4, "ip6:253": lab.Other6} {
		h := newHost(t)
		var server net.PacketConn
		h.must(lab.InInternet(func() (err error) {
			server, err = net.ListenPacket(network, address)
			return err
		}))
		t.Cleanup(func() { server.Close() })
		run := h.start("--unrestricted", "sh", "-c", "echo ready; readlink /proc/self/ns/net; cat")
		h.exec(append([]string{"nsenter", "--net=" + h.findNamespace(run.line())}, pythonArgv(send, address, "inside")...)...).exits(0)
		r := run.wait().denied(address, "not-granted")

		h.exec(pythonArgv(send, address, "outside")...).exits(0)
		h.must(server.SetDeadline(time.Now().Add(patience)))
		first := make([]byte, 100)
		n, _, err := server.ReadFrom(first)
		h.must(err)
		r.expect(string(first[:n]) == "outside", "only the host's packet to arrive, got %q", first[:n])
	}
}

// findNamespace returns a path to the network namespace that shows as link.
func (h *host) findNamespace(link string) string {
	paths, err := filepath.Glob("/proc/[0-9]*/ns/net")
	h.must(err)
	for _, path := range paths {
		if target, _ := os.Readlink(path); target == link {
			return path
		}
	}
	h.Fatalf("no process is in %s", link)
	return ""
}
