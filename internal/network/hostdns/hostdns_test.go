package hostdns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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

func replyWith(code int) func(*dns.Msg) []*dns.Msg {
	return func(q *dns.Msg) []*dns.Msg { return []*dns.Msg{new(dns.Msg).SetRcode(q, code)} }
}

func TestNextServerIsAskedAfterAFailure(t *testing.T) {
	silent, _ := serve(t, func(*dns.Msg) []*dns.Msg { return nil })
	refusing, _ := serve(t, replyWith(dns.RcodeRefused))
	live, _ := serve(t, func(q *dns.Msg) []*dns.Msg { return []*dns.Msg{answerTo(q, 0)} })
	c := NewClient(&Config{Servers: []netip.AddrPort{silent, refusing, live}, Timeout: time.Second})
	lookUp(t, c)
	if wait := c.waitFor(&c.servers[0], 0); wait != minWait {
		t.Errorf("the silent server would get %v again", wait)
	}
}

func TestSlowServerKeepsItsPlace(t *testing.T) {
	slow, asked := serve(t, func(q *dns.Msg) []*dns.Msg {
		time.Sleep(2 * minWait)
		return []*dns.Msg{answerTo(q, 0)}
	})
	second, askedSecond := serve(t, replyWith(dns.RcodeNameError))
	c := NewClient(&Config{Servers: []netip.AddrPort{slow, second}})
	lookUp(t, c)
	lookUp(t, c) // A TTL of zero is not cached.
	if asked.Load() < 2 || askedSecond.Load() != 0 {
		t.Errorf("the servers were asked %d and %d times", asked.Load(), askedSecond.Load())
	}
}

func TestServerRecoversFromATimeout(t *testing.T) {
	first, _ := serve(t, func(q *dns.Msg) []*dns.Msg { return []*dns.Msg{answerTo(q, 0)} })
	silent, _ := serve(t, func(*dns.Msg) []*dns.Msg { return nil })
	c := NewClient(&Config{Servers: []netip.AddrPort{first, silent}})
	c.servers[0].timedOut.Store(new(time.Now()))
	lookUp(t, c)
	if wait := c.waitFor(&c.servers[0], 0); wait != maxWait {
		t.Errorf("the first server would get %v", wait)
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
	const pod = "# note\nnameserver 127.0.0.53 ; stub\nnameserver bad\nnameserver fe80::1%eth0\r\n" +
		"domain old\nsearch A.test. b.test .\noptions edns0 ndots:5"
	for _, c := range []struct {
		text         string
		env          map[string]string
		host, inside string
	}{
		{pod, nil, "[127.0.0.53:53 [fe80::1%eth0]:53] false 0s", "search " + SearchMarker + " a.test b.test\noptions ndots:5"},
		{"", nil, "[127.0.0.1:53] false 0s", "search corp.test\noptions ndots:1"},
		{"search .\noptions use-vc timeout:2 ndots:0", nil, "[127.0.0.1:53] true 2s", "options ndots:0"},
		{
			"search a.test\noptions ndots:5", map[string]string{"LOCALDOMAIN": "c.test\nd.test", "RES_OPTIONS": "ndots:1 use-vc"},
			"[127.0.0.1:53] true 0s", "search c.test d.test\noptions ndots:1",
		},
	} {
		config := parseResolvConf(c.text, "box.corp.test", func(name string) (string, bool) {
			value, ok := c.env[name]
			return value, ok
		})
		if got := fmt.Sprint(config.Servers, config.OnlyTCP, config.Timeout); got != c.host {
			t.Errorf("%q: got %s", c.text, got)
		}
		if got := string(config.ResolvConf(netip.MustParseAddr("192.0.0.1"))); got != "nameserver 192.0.0.1\n"+c.inside+" edns0\n" {
			t.Errorf("%q: got %q", c.text, got)
		}
	}
}

func FuzzReply(f *testing.F) {
	asked := new(dns.Msg).SetQuestion("web.test.", dns.TypeA)
	asked.Id = 0
	reply := answerTo(asked, 60)
	reply.Compress = true
	for _, text := range []string{"stray.test. TXT x", "web.test. CNAME web.test.", `web.test. SOA a\.b.test. a\.b.test. 1 2 3 4 5`} {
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
