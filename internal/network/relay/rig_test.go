package relay

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/resolver"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

type injected struct {
	packet.Packet
	mark uint32
}

// rig is a relay on loopback sockets, with a real resolver. It plays the kernel's
// part, and every destination is the same port on 127.0.0.1.
type rig struct {
	*Relay
	*fixture.Fixture
	t        testing.TB
	packets  chan injected
	lastPort atomic.Uint32
	// stop closes the relay and the resolver.
	stop func()
}

func must[T any](value T, err error) T { return fixture.Must(value, err) }

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	fixture.Equal(t, got, want)
}

func newRig(t testing.TB, section string, changes ...func(*Config)) *rig {
	t.Helper()
	f := fixture.New(t, section)
	r := &rig{t: t, Fixture: f, packets: make(chan injected, 1024)}
	config := Config{
		Rules: &f.Rules, Ledger: f.Ledger, Warnings: &f.Warnings, Own: fixture.Own,
		TCP: fixture.Socket(t, unix.SOCK_STREAM), UDP: fixture.Socket(t, unix.SOCK_DGRAM),
		Waiting: fixture.Socket(t, unix.SOCK_DGRAM), Denied: fixture.Socket(t, unix.SOCK_DGRAM),
	}
	for _, change := range changes {
		change(&config)
	}
	ctx, cancel := context.WithCancel(context.Background())
	names := resolver.New(ctx, resolver.Config{
		Rules: &f.Rules, Ledger: f.Ledger, Warnings: &f.Warnings, Own: fixture.Own,
		UDP: f.UDP, TCP: f.TCP, Host: f.Host, AddToRuleset: f.AddToRuleset, Proxied: config.Proxy != nil,
	})
	config.Resolver = names
	r.Relay = must(New(ctx, config))
	r.inject = func(p packet.Packet, mark uint32) {
		p.Body = slices.Clone(p.Body)
		r.packets <- injected{p, mark}
	}
	r.locate = func(to netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(wire.Loopback4(), to.Port()) }
	names.Start()
	equal(t, r.Start(), nil)
	r.stop = func() {
		cancel()
		names.Close()
		r.Close()
	}
	t.Cleanup(r.stop)
	return r
}

// learning puts a policy in force with --learn.
func learning(t testing.TB, section string) func(*Config) {
	return func(c *Config) {
		c.Rules.Store(verdict.NewRules(fixture.Network(t, section, policy.Flag{Name: "learn", Value: "true"})))
	}
}

// update changes the policy as a boundary does.
func (r *rig) update(network *policy.Network) error {
	if err := r.Check(network); err != nil {
		return err
	}
	r.Rules.Store(verdict.NewRules(network))
	r.Review()
	return nil
}

func (r *rig) listener() *net.TCPListener {
	listener := must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	r.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func addressOf(file *os.File) netip.AddrPort { return must(sock.Wrap(file).LocalAddr()) }

func portOf(listener net.Listener) uint16 { return listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// tupleTo starts from a fresh port. A name is looked up first.
func (r *rig) tupleTo(host string, port uint16) sock.Tuple {
	addr, err := netip.ParseAddr(host)
	if err != nil {
		addr = netip.MustParseAddr(r.Lookup(host, dns.TypeA))
	}
	from := netip.AddrPortFrom(netip.MustParseAddr("192.0.0.2"), uint16(r.lastPort.Add(1)))
	return sock.Tuple{Src: from, Dst: netip.AddrPortFrom(addr, port)}
}

func synOf(t sock.Tuple) packet.Packet {
	return packet.Packet{Src: t.Src, Dst: t.Dst, Protocol: packet.TCP, Body: []byte{13: 0x02, 19: 0}}
}

// arrives does what the ruleset does with a granted SYN.
func (r *rig) arrives(syn packet.Packet) { r.loop.do(func() { r.onWaiting(syn) }) }

// liveFlows returns copies.
func (r *rig) liveFlows() (all []flow) {
	r.loop.do(func() {
		for f := range r.flows {
			all = append(all, *f)
		}
	})
	return all
}

func (r *rig) nextPacket() injected {
	select {
	case p := <-r.packets:
		return p
	case <-time.After(fixture.Timeout):
		panic("the relay sent no packet")
	}
}

// connect returns the sandbox's end of a connection, or nil if it is refused.
func (r *rig) connect(host string, port uint16) *net.TCPConn {
	t := r.tupleTo(host, port)
	r.arrives(synOf(t))
	if r.nextPacket().mark != wire.MarkAccept {
		return nil
	}
	return r.complete(t)
}

// complete does what tproxy does with a replayed SYN.
func (r *rig) complete(t sock.Tuple) *net.TCPConn {
	listener := must(sock.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(wire.Loopback4(), 0), false))
	defer listener.Close()
	client := r.keep(must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addressOf(listener)))))
	accept := sock.Connections(func(_ sock.Tuple, fd int) { r.loop.do(func() { r.onAccept(t, fd) }) })
	r.eventually(func() bool { return sock.Wrap(listener).Control(accept) == nil })
	return client
}

// pair returns both far ends of a relayed connection.
func (r *rig) pair(host string) (client, server *net.TCPConn) {
	r.t.Helper()
	listener := r.listener()
	client = r.connect(host, portOf(listener))
	if client == nil {
		r.t.Fatalf("the connection to %s was refused", host)
	}
	return client, r.keep(must(listener.AcceptTCP()))
}

func (r *rig) keep(conn *net.TCPConn) *net.TCPConn {
	_ = conn.SetDeadline(time.Now().Add(fixture.Timeout))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) eventually(done func() bool) {
	r.t.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > fixture.Timeout {
			r.t.Fatal("the condition never came true")
		}
	}
}

func (r *rig) allowed() []ledger.Flow {
	allowed, _, _ := r.config.Ledger.Report()
	return allowed
}

// carry sends text from one end, and expects it at the other.
func carry(t testing.TB, from, to net.Conn, text string) {
	t.Helper()
	must(io.WriteString(from, text))
	got := make([]byte, len(text))
	if _, err := io.ReadFull(to, got); err != nil || string(got) != text {
		t.Fatalf("received %q, %v; want %q", got, err, text)
	}
}
