package gateway

import (
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/policy"
)

// patience only keeps a broken test from hanging.
const patience = 20 * time.Second

const zone = `
web.test. A 203.0.113.10
web.test. TXT "note"
_sip._tcp.web.test. SRV 1 1 5060 edge.test.
neighbour.test. A 203.0.113.10
alias.test. CNAME link.test.
link.test. CNAME edge.test.
edge.test. A 203.0.113.11
private.cdn.test. A 10.77.0.5
private.cdn.test. AAAA fd00:77::5
mixed.cdn.test. A 203.0.113.12
mixed.cdn.test. A 10.77.0.5
mixed.cdn.test. AAAA fd00:77::5
own.cdn.test. A 198.51.100.2
db.two.test. A 203.0.113.20
$GENERATE 1-100 many.test. A 192.0.2.$
`

type injected struct {
	packet.Packet
	mark uint32
}

// rig is a gateway on loopback sockets. It plays the kernel's part, and every
// destination is the same port on 127.0.0.1.
type rig struct {
	*Gateway
	t        testing.TB
	packets  chan injected
	lastPort atomic.Uint32

	log struct {
		sync.Mutex
		asked   []*dns.Msg
		learned []string
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// networkOf admits the network section of a policy file.
func networkOf(t testing.TB, section string, flags ...policy.Flag) *policy.Network {
	t.Helper()
	file := &policy.Source{Name: "test.yaml", Data: []byte("network: {" + section + "}")}
	admitted, report := policy.Admit(policy.Input{File: file, Flags: flags})
	if admitted == nil {
		t.Fatal(report.Errors)
	}
	return admitted.Network
}

func newRig(t testing.TB, section string, changes ...func(*Config)) *rig {
	t.Helper()
	r := &rig{t: t, packets: make(chan injected, 1024)}
	local := func(kind int) *os.File { return must(listen(kind, netip.AddrPortFrom(loopback4(), 0), false)) }
	config := Config{
		Network: networkOf(t, section),
		Sockets: Sockets{
			DNSUDP: local(unix.SOCK_DGRAM), DNSTCP: local(unix.SOCK_STREAM), RelayUDP: local(unix.SOCK_DGRAM),
			RelayTCP: local(unix.SOCK_STREAM), Waiting: local(unix.SOCK_DGRAM), Denied: local(unix.SOCK_DGRAM),
		},
		Host: &Host{Servers: []netip.AddrPort{r.serveZone()}},
		Own:  func(addr netip.Addr) bool { return addr.String() == "198.51.100.2" },
		Learn: func(name string, addrs []netip.Addr) error {
			r.log.Lock()
			defer r.log.Unlock()
			for _, addr := range addrs {
				r.log.learned = append(r.log.learned, name+" "+addr.String())
			}
			return nil
		},
	}
	for _, change := range changes {
		change(&config)
	}
	r.Gateway = must(build(config))
	r.inject = func(p packet.Packet, mark uint32) {
		p.Body = slices.Clone(p.Body)
		r.packets <- injected{p, mark}
	}
	r.locate = func(to netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(loopback4(), to.Port()) }
	equal(t, r.serve(), nil)
	t.Cleanup(r.Close)
	return r
}

// serveZone starts the upstream server, on one port for UDP and TCP.
func (r *rig) serveZone() netip.AddrPort {
	records := map[string][]dns.RR{}
	parser := dns.NewZoneParser(strings.NewReader("$TTL 60"+zone), "", "")
	for record, ok := parser.Next(); ok; record, ok = parser.Next() {
		records[record.Header().Name] = append(records[record.Header().Name], record)
	}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		r.log.Lock()
		defer r.log.Unlock()
		r.log.asked = append(r.log.asked, query)
		reply := new(dns.Msg).SetReply(query)
		for name := query.Question[0].Name; name != ""; {
			found := records[name]
			if name = ""; found == nil {
				reply.Rcode = dns.RcodeNameError
			}
			for _, record := range found {
				if link, ok := record.(*dns.CNAME); ok {
					name = link.Target
				}
				if name != "" || record.Header().Rrtype == query.Question[0].Qtype {
					reply.Answer = append(reply.Answer, record)
				}
			}
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	})
	for {
		tcp := r.listener()
		if udp, err := net.ListenPacket("udp", tcp.Addr().String()); err == nil {
			r.t.Cleanup(func() { _ = udp.Close() })
			go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
			go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
			return tcp.Addr().(*net.TCPAddr).AddrPort()
		}
	}
}

func (r *rig) listener() *net.TCPListener {
	listener := must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	r.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func addressOf(file *os.File) (at netip.AddrPort) {
	_ = wrap(file).control(func(fd int) error {
		at = addrPort(must(unix.Getsockname(fd)))
		return nil
	})
	return at
}

func portOf(listener net.Listener) uint16 { return listener.Addr().(*net.TCPAddr).AddrPort().Port() }

func (r *rig) exchangeDNS(network string, query *dns.Msg) *dns.Msg {
	server := r.config.Sockets.DNSUDP
	if network == "tcp" {
		server = r.config.Sockets.DNSTCP
	}
	reply, _, err := (&dns.Client{Net: network, Timeout: patience}).Exchange(query, addressOf(server).String())
	return must(reply, err)
}

// lookup returns the records' data, or else the reply's code.
func (r *rig) lookup(name string, kind uint16) string {
	reply := r.exchangeDNS("udp", new(dns.Msg).SetQuestion(dns.Fqdn(name), kind))
	var data []string
	for _, record := range reply.Answer {
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	if data == nil {
		return dns.RcodeToString[reply.Rcode]
	}
	return strings.Join(data, ", ")
}

func (r *rig) asked() (names []string) {
	r.log.Lock()
	defer r.log.Unlock()
	for _, query := range r.log.asked {
		names = append(names, query.Question[0].Name)
	}
	return names
}

func (r *rig) learned() []string {
	r.log.Lock()
	defer r.log.Unlock()
	return slices.Clone(r.log.learned)
}

// tupleTo starts from a fresh port. A name is looked up first.
func (r *rig) tupleTo(host string, port uint16) tuple {
	addr, err := netip.ParseAddr(host)
	if err != nil {
		addr = netip.MustParseAddr(r.lookup(host, dns.TypeA))
	}
	return tuple{netip.AddrPortFrom(netip.MustParseAddr("192.0.0.2"), uint16(r.lastPort.Add(1))), netip.AddrPortFrom(addr, port)}
}

func synOf(t tuple) packet.Packet {
	return packet.Packet{Src: t.src, Dst: t.dst, Protocol: packet.TCP, Body: []byte{13: 0x02, 19: 0}}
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
	case <-time.After(patience):
		panic("the gateway sent no packet")
	}
}

// connect returns the sandbox's end of a connection, or nil if it is refused.
func (r *rig) connect(host string, port uint16) *net.TCPConn {
	t := r.tupleTo(host, port)
	r.arrives(synOf(t))
	if r.nextPacket().mark != markAccept {
		return nil
	}
	return r.complete(t)
}

// complete does what tproxy does with a replayed SYN.
func (r *rig) complete(t tuple) *net.TCPConn {
	listener := must(listen(unix.SOCK_STREAM, netip.AddrPortFrom(loopback4(), 0), false))
	defer closeAll([]*os.File{listener})
	client := r.keep(must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addressOf(listener)))))
	accept := connections(func(_ tuple, fd int) { r.loop.do(func() { r.onAccept(t, fd) }) })
	r.eventually(func() bool { return wrap(listener).control(accept) == nil })
	return client
}

// pair returns both far ends of a relayed connection.
func (r *rig) pair(host string) (client, server *net.TCPConn) {
	r.t.Helper()
	listener := r.listener()
	if client = r.connect(host, portOf(listener)); client == nil {
		r.t.Fatalf("the connection to %s was refused", host)
	}
	return client, r.keep(must(listener.AcceptTCP()))
}

func (r *rig) keep(conn *net.TCPConn) *net.TCPConn {
	_ = conn.SetDeadline(time.Now().Add(patience))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) eventually(done func() bool) {
	r.t.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			r.t.Fatal("the condition never came true")
		}
	}
}

// wantDenials compares each denial as "host address protocol reason".
func (r *rig) wantDenials(want ...string) {
	r.t.Helper()
	_, denied, _ := r.config.Ledger.Report()
	var got []string
	for _, d := range denied {
		got = append(got, strings.Join(strings.Fields(d.Host+" "+d.Address+" "+d.Protocol+" "+d.Reason+" "+d.Binary), " "))
	}
	equal(r.t, got, want)
}

func (r *rig) allowed() []ledger.Flow {
	allowed, _, _ := r.config.Ledger.Report()
	return allowed
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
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
