package hostdns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/dns/dnsmessage"
)

var web = Question{"web.test", dnsmessage.TypeA}

func answerTo(query *dns.Msg, ttl int) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	record, _ := dns.NewRR(fmt.Sprintf("%s %d A 203.0.113.10", query.Question[0].Name, ttl))
	reply.Answer = []dns.RR{record}
	return reply
}

// serve starts a server that sends whatever replies returns, and counts queries.
func serve(t *testing.T, replies func(*dns.Msg) []*dns.Msg) (netip.AddrPort, *atomic.Int32) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	var count atomic.Int32
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			count.Add(1)
			for _, reply := range replies(query) {
				_ = w.WriteMsg(reply)
			}
		}))
	}()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort(), &count
}

func lookUp(t *testing.T, c *Client) {
	t.Helper()
	if answer, err := c.Lookup(t.Context(), web); err != nil || len(answer.Records) != 1 {
		t.Errorf("got %v, %v", answer, err)
	}
}

func TestFailoverRemembersTheLiveServer(t *testing.T) {
	silent, _ := serve(t, func(*dns.Msg) []*dns.Msg { return nil })
	refusing, _ := serve(t, func(q *dns.Msg) []*dns.Msg { return []*dns.Msg{new(dns.Msg).SetRcode(q, dns.RcodeRefused)} })
	live, asked := serve(t, func(q *dns.Msg) []*dns.Msg { return []*dns.Msg{answerTo(q, 0)} })
	c := NewClient(&Config{Servers: []netip.AddrPort{silent, refusing, live}})
	lookUp(t, c)
	lookUp(t, c) // A TTL of zero is not cached.
	if c.live.Load() != 2 || asked.Load() != 2 {
		t.Errorf("server %d is first, and the live one was asked %d times", c.live.Load(), asked.Load())
	}
}

func TestLookupsShareAQueryAndIgnoreStrayReplies(t *testing.T) {
	server, asked := serve(t, func(q *dns.Msg) []*dns.Msg {
		otherID, otherName := new(dns.Msg).SetRcode(q, dns.RcodeNameError), new(dns.Msg).SetRcode(q, dns.RcodeNameError)
		otherID.Id++
		otherName.Question[0].Name = "other.test."
		return []*dns.Msg{otherID, otherName, answerTo(q, 60)}
	})
	c := NewClient(&Config{Servers: []netip.AddrPort{server}})
	var callers sync.WaitGroup
	for range 2 * maxQueries {
		callers.Go(func() { lookUp(t, c) })
	}
	callers.Wait()
	if asked.Load() != 1 {
		t.Errorf("the server was asked %d times", asked.Load())
	}
}

func TestQueriesAreBounded(t *testing.T) {
	c := NewClient(&Config{})
	for range maxQueries {
		c.slots <- struct{}{}
	}
	if _, err := c.Lookup(t.Context(), web); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
}

func TestResolvConf(t *testing.T) {
	c := parseResolvConf("# note\nnameserver 127.0.0.53 ; stub\nnameserver bad\nnameserver fe80::1%eth0\r\ndomain old\nsearch A.test. b.test .\noptions edns0 ndots:5")
	if got := fmt.Sprint(c.Servers, c.Ndots); got != "[127.0.0.53:53 [fe80::1%eth0]:53] 5" {
		t.Errorf("got %s", got)
	}
	if got := string(c.ResolvConf(netip.MustParseAddr("192.0.0.1"))); got != "nameserver 192.0.0.1\nsearch a.test b.test\noptions ndots:1 edns0\n" {
		t.Errorf("got %q", got)
	}
}

func FuzzReply(f *testing.F) {
	asked := new(dns.Msg).SetQuestion("web.test.", dns.TypeA)
	asked.Id = 0
	reply := answerTo(asked, 60)
	for _, text := range []string{"stray.test. TXT x", "web.test. CNAME web.test."} {
		record, _ := dns.NewRR(text)
		reply.Answer = append(reply.Answer, record)
		wire, _ := reply.Pack()
		f.Add(wire)
	}
	query := &dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName("web.test."), Type: web.Type}}}
	f.Fuzz(func(t *testing.T, data []byte) {
		if reply, ok := parseReply(data, query); ok {
			for _, record := range flatten(web, reply).Records {
				if addr, _ := Address(record); !addr.Is4() {
					t.Errorf("%v answers a query for A", record)
				}
			}
		}
	})
}
