//go:build integration

package network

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

	"github.com/postern/postern/integration/internal/harness"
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
	return map[string]string{"web.example": "web.example", "v6.example": "v6.example", lab.Other4: lab.Other4,
		lab.Other6: "[" + lab.Other6 + "]"}
}

func TestUDPGrants(t *testing.T) {
	for to, grant := range bothFamilies() {
		t.Run(to, func(t *testing.T) {
			h := harness.New(t)
			largest := 65507
			if to == "v6.example" || to == lab.Other6 {
				largest = 65527
			}
			for _, size := range []int{0, 1200, 30000, largest} {
				r := h.Python("-a udp://"+grant+":7", datagram, to, lab.EchoPort, size)
				a := r.Network.Allowed
				r.Prints("echoed").Expect(len(a) == 1 && a[0].Protocol == "udp" && a[0].BytesSent == size &&
					a[0].BytesReceived == size, "%d bytes each way, got %+v", size, a)
			}
			for _, flags := range []string{"-a " + grant + ":7", "-a udp://" + grant + ":8"} {
				h.Python(flags, datagram, to, lab.EchoPort, 9).Denied(to, "port-not-granted").Prints("refused")
			}
			h.Python("-a udp://"+grant+":7", harness.ConnectScript, to, lab.EchoPort).Denied(to, "port-not-granted").Prints("refused")
			h.Python("-a udp://"+grant+":* --deny "+grant, datagram, to, lab.EchoPort, 9).Denied(to, "deny-rule")
			h.Python("-a udp://"+grant+":*", datagram, to, lab.ClosedPort, 9).Prints("refused")
		})
	}
}

// The test is the client, from the sandbox's namespace, as only root may give that
// socket room for a burst on every host. postern is stopped while each burst is sent.
func TestBurstsOfDatagramsArrive(t *testing.T) {
	const count, size = 1000, 1200
	for address, grant := range map[string]string{lab.Other4: lab.Other4, lab.Other6: "[" + lab.Other6 + "]"} {
		h := harness.New(t)
		// Until the lab's host knows its neighbour, its kernel queues only 92 of these packets.
		h.Python("-a udp://"+grant+":7", datagram, address, lab.EchoPort, 9).Prints("echoed")
		run := h.Start("-a udp://"+grant+":7003", "sh", "-c", "echo ready; readlink /proc/self/ns/net; cat")
		sandbox, err := os.Open(findNamespace(h, run.Line()))
		h.Must(err)
		at := net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 7003))
		var client, server *net.UDPConn
		h.Must(lab.InInternet(func() (err error) {
			server, err = net.ListenUDP("udp", at)
			return err
		}))
		h.Must(netns.Do(sandbox, func() (err error) {
			client, err = net.ListenUDP("udp", nil)
			return errors.Join(err, sandbox.Close())
		}))
		burst := func(from, to *net.UDPConn, address net.Addr) (sender net.Addr) {
			enlargeBuffer(h, to)
			h.Must(run.Cmd.Process.Signal(syscall.SIGSTOP))
			for range count {
				_, err := from.WriteTo(make([]byte, size), address)
				h.Must(err)
			}
			h.Must(run.Cmd.Process.Signal(syscall.SIGCONT))
			for n := range count {
				if _, sender, err = to.ReadFrom(make([]byte, size)); err != nil {
					t.Fatalf("%d of %d datagrams to %s arrived: %v", n, count, address, err)
				}
			}
			return sender
		}
		burst(server, client, burst(client, server, at))
		run.Wait().Exits(0)
	}
}

// enlargeBuffer lets conn queue a burst, bounds its waits, and closes it after the test.
func enlargeBuffer(h *harness.Host, conn *net.UDPConn) {
	h.Cleanup(func() { conn.Close() })
	h.Must(conn.SetDeadline(time.Now().Add(harness.Timeout)))
	raw, err := conn.SyscallConn()
	h.Must(err)
	h.Must(raw.Control(func(fd uintptr) {
		h.Must(syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, 8<<20))
	}))
}

// A slow machine only lowers the rate. There are more requests than slots for flows.
func TestAFreshSocketForEachRequest(t *testing.T) {
	r := harness.New(t).Python("-a udp://"+lab.Other4+":7", `
import time
for _ in range(1200):
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        s.connect((sys.argv[1], 7))
        s.send(b"x")
        s.recv(1)
    time.sleep(0.008)`, lab.Other4)
	r.Exits(0).Expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
}

func TestLargestPings(t *testing.T) {
	h := harness.New(t)
	for to, largest := range map[string]int{"web.example": 65503, "v6.example": 65483} {
		h.Run("-a icmp://"+to, "ping", "-n", "-c1", fmt.Sprint("-s", largest), to).Exits(0).
			Says(fmt.Sprint(largest+8, " bytes from"))
		h.Run("-a icmp://"+to, "ping", "-n", "-c1", fmt.Sprint("-s", largest+4), to).Denied(to, "limit").Fails().
			Says("nreachable")
	}
}

func TestQUICFailsAtOnceUnderAWebGrant(t *testing.T) {
	h := harness.New(t)
	for _, site := range []string{"web.example", "v6.example"} {
		r := h.Python("-a "+site, datagram, site, 443, 1200).Denied(site, "port-not-granted")
		r.Prints("refused").Expect(slices.ContainsFunc(r.Network.Denied,
			func(d harness.Denial) bool { return d.Protocol == "udp" && d.Port == 443 }), "UDP 443")
	}
}

func TestPingGrants(t *testing.T) {
	for to, grant := range bothFamilies() {
		t.Run(to, func(t *testing.T) {
			h := harness.New(t)
			ping := []string{"ping", "-n", "-c1", to}
			r := h.Run("-a icmp://"+grant, ping...)
			r.Exits(0).Expect(slices.ContainsFunc(r.Network.Allowed, func(f harness.Flow) bool { return f.Protocol == "icmp" }),
				"a ping in %+v", r.Network.Allowed)
			h.Run("-a "+grant+":*", ping...).Denied(to, "port-not-granted").Fails().Says("nreachable")
			h.Python("-a icmp://"+grant, harness.ConnectScript, to, lab.EchoPort).Denied(to, "port-not-granted").Prints("refused")
		})
	}
}

// The command cannot open a raw socket, so the test sends from its namespace.
func TestOtherProtocolsAreDropped(t *testing.T) {
	const send = `
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
socket.socket(family, socket.SOCK_RAW, 253).sendto(sys.argv[2].encode(), (sys.argv[1], 0))`
	for network, address := range map[string]string{"ip4:253": lab.Other4, "ip6:253": lab.Other6} {
		h := harness.New(t)
		var server net.PacketConn
		h.Must(lab.InInternet(func() (err error) {
			server, err = net.ListenPacket(network, address)
			return err
		}))
		t.Cleanup(func() { server.Close() })
		run := h.Start("--unrestricted", "sh", "-c", "echo ready; readlink /proc/self/ns/net; cat")
		h.Exec(append([]string{"nsenter", "--net=" + findNamespace(h, run.Line())},
			harness.PythonArgv(send, address, "inside")...)...).Exits(0)
		r := run.Wait().Denied(address, "not-granted")

		h.Exec(harness.PythonArgv(send, address, "outside")...).Exits(0)
		h.Must(server.SetDeadline(time.Now().Add(harness.Timeout)))
		first := make([]byte, 100)
		n, _, err := server.ReadFrom(first)
		h.Must(err)
		r.Expect(string(first[:n]) == "outside", "only the host's packet to arrive, got %q", first[:n])
	}
}

// findNamespace returns a path to the network namespace that shows as link.
func findNamespace(h *harness.Host, link string) string {
	paths, err := filepath.Glob("/proc/[0-9]*/ns/net")
	h.Must(err)
	for _, path := range paths {
		if target, _ := os.Readlink(path); target == link {
			return path
		}
	}
	h.Fatalf("no process is in %s", link)
	return ""
}
