//go:build integration

package boundary

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/netns"
	"github.com/postern/postern/policy"
)

const (
	roleVariable = "POSTERN_BOUNDARY_TEST"
	timeout      = 5 * time.Second
)

// The tests' own namespace plays the host. Its only link leads to another that
// plays the internet, where ports 7 and 8 echo on every address.
const labScript = `
mount -t tmpfs lab /run
echo nameserver 198.51.100.1 >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
ip netns add internet
ip link set lo up
ip link add eth0 index 7 up type veth peer name eth0 netns internet
ip -n internet link set lo up
ip -n internet link set eth0 up
ip addr add 198.51.100.2/24 dev eth0
ip addr add 2001:db8:1::2/64 dev eth0 nodad
ip route add default via 198.51.100.1
ip route add ::/0 via 2001:db8:1::1
ip -n internet addr add 198.51.100.1/24 dev eth0
ip -n internet addr add 2001:db8:1::1/64 dev eth0 nodad
for address; do ip -n internet addr add $address dev lo; done
`

const (
	web4, web6     = "203.0.113.10", "2001:db8:2::10" // every name's addresses
	other4, other6 = "203.0.113.11", "2001:db8:2::11"
	private4       = "10.77.0.5"
)

func TestMain(m *testing.M) {
	if helper.IsSelf() {
		_, finish := Help(helper.Self().Network)
		finish()
		return
	}
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		cmd := again("lab", os.Args[1:]...)
		cmd.Stdout = os.Stdout
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
		err = cmd.Run()
	case "lab":
		if err = buildLab(); err == nil {
			os.Exit(m.Run())
		}
	case "rootless":
		err = serveRootless()
	case "refused":
		err = printRefusal()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func again(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	return cmd
}

func buildLab() error {
	hosts := []string{web4, web6, other4, other6, private4}
	if out, err := exec.Command("sh", append([]string{"-ec", labScript, "lab"}, hosts...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("build the lab: %w: %s", err, out)
	}
	internet, err := os.Open("/run/netns/internet")
	if err != nil {
		return err
	}
	return netns.Do(internet, func() error {
		for _, host := range hosts {
			if err := errors.Join(echo(net.JoinHostPort(host, "7")), echo(net.JoinHostPort(host, "8"))); err != nil {
				return err
			}
		}
		queries, err := net.ListenPacket("udp", "198.51.100.1:53")
		if err == nil {
			go func() { _ = dns.ActivateAndServe(nil, queries, dns.HandlerFunc(answer)) }()
		}
		return err
	})
}

func answer(w dns.ResponseWriter, query *dns.Msg) {
	reply, q := new(dns.Msg).SetReply(query), query.Question[0]
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: 60}
	reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(web4)}}
	if q.Qtype == dns.TypeAAAA {
		reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: net.ParseIP(web6)}}
	}
	_ = w.WriteMsg(reply)
}

// echo serves TCP and UDP. A new IPv6 address cannot be bound for a moment.
func echo(address string) error {
	streams, err := net.Listen("tcp", address)
	for tries := 0; errors.Is(err, syscall.EADDRNOTAVAIL) && tries < 100; tries++ {
		time.Sleep(10 * time.Millisecond)
		streams, err = net.Listen("tcp", address)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil // An earlier round of -count serves it.
	}
	if err != nil {
		return err
	}
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			go func() {
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
				_ = conn.Close()
			}()
		}
	}()
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go func() {
		buffer := make([]byte, 100)
		for n, from, err := datagrams.ReadFrom(buffer); err == nil; n, from, err = datagrams.ReadFrom(buffer) {
			_, _ = datagrams.WriteTo(buffer[:n], from)
		}
	}()
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// network admits the inside of a policy's network field.
func network(yaml string) *policy.Network {
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Name: "test", Data: []byte("network: {" + yaml + "}")}})
	if admitted == nil {
		panic(fmt.Sprint(report.Errors))
	}
	return admitted.Network
}

func config(n *policy.Network) Config {
	return Config{Network: n, Ledger: ledger.New(func(ledger.Flow) {}, func(ledger.Denial) {})}
}

func start(t testing.TB, n *policy.Network) (*Boundary, inside) {
	t.Helper()
	b, err := Open(config(n))
	check(t, err)
	t.Cleanup(b.Close)
	_, err = b.Ready()
	check(t, err)
	return b, inside{t, b.spaces.Sandbox}
}

// inside acts in a namespace.
type inside struct {
	t  testing.TB
	ns *os.File
}

func (in inside) dial(protocol, host, port string) (conn net.Conn, err error) {
	err = netns.Do(in.ns, func() (err error) {
		conn, err = net.DialTimeout(protocol, net.JoinHostPort(host, port), timeout)
		return err
	})
	return conn, err
}

// roundTrip sends a byte that starts neither TLS nor HTTP.
func roundTrip(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_, err := conn.Write([]byte{0})
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

// expect wants an echo, or else a refusal. Silence is neither.
func (in inside) expect(allowed bool, protocol, port string, hosts ...string) {
	in.t.Helper()
	for _, host := range hosts {
		conn, err := in.dial(protocol, host, port)
		if err == nil {
			err = roundTrip(conn)
			_ = conn.Close()
		}
		if allowed && err != nil || !allowed && !errors.Is(err, syscall.ECONNREFUSED) {
			in.t.Errorf("%s to %s port %s: want allowed=%t, got error %v", protocol, host, port, allowed, err)
		}
	}
}

func (in inside) lookUp(name string) {
	in.t.Helper()
	resolver, _ := netns.GatewayAddrs()
	conn := &dns.Conn{Conn: must(in.dial("udp", resolver.String(), "53"))}
	defer func() { _ = conn.Close() }()
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", kind), conn)
		if err != nil || len(reply.Answer) != 1 {
			in.t.Fatalf("look up %s: %v, %v", name, reply, err)
		}
	}
}

// run returns a script's output. A warning counts as failure.
func (in inside) run(script, stdin string) string {
	in.t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := netns.Do(in.ns, cmd.Run); err != nil || stderr.Len() > 0 {
		in.t.Fatalf("%s: %v\n%s%s", script, err, &stdout, &stderr)
	}
	return stdout.String()
}

// manyRanges returns n grants of IPv6 prefixes, no two of which merge.
func manyRanges(n int) string {
	var grants strings.Builder
	for i := range n {
		fmt.Fprintf(&grants, `"[2001:db8:f:%x::/64]:%d-9000",`, 2*i, 1000+i%7)
	}
	return grants.String()
}
