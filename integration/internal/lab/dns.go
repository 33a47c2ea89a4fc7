package lab

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// zone is what the name servers know from the start.
const zone = `
web.example            A     ` + Web4 + `
neighbour.example      A     ` + Web4 + `
dual.example           A     ` + Web4 + `
dual.example           AAAA  ` + Web6 + `
v6.example             AAAA  ` + Web6 + `
cdn.example            A     ` + Web4 + `
a.cdn.example          A     ` + Web4 + `
b.a.cdn.example        A     ` + Web4 + `
alias.example          CNAME web.example.
git.example            A     ` + Git4 + `
other.example          A     ` + Other4 + `
private.example        A     ` + Private4 + `
private.cdn.example    A     ` + Private4 + `
metadata.example       A     ` + LinkLocal + `
linklocal.cdn.example  A     ` + ForbiddenLinkLocal + `
forbidden.example      A     ` + Forbidden4 + `
forbidden.example      AAAA  ` + Forbidden6 + `
evilcdn.example        A     ` + Forbidden4

// DNS is the name servers at Resolver and PublicDNS, on UDP and TCP.
type DNS struct {
	mu      sync.Mutex
	records []dns.RR
	queries []Query
}

// Query is one question that a name server received.
type Query struct{ Server, Name, Type string }

func newDNS() *DNS {
	d := &DNS{}
	d.Add(strings.Split(strings.TrimSpace(zone), "\n")...)
	return d
}

// Add serves more records, such as "x.example A 203.0.113.7", until remove is
// called. It panics on bad syntax.
func (d *DNS) Add(records ...string) (remove func()) {
	var added []dns.RR
	for _, text := range records {
		rr, err := dns.NewRR("$TTL 2\n" + text)
		if err != nil {
			panic(fmt.Sprintf("lab: record %q: %v", text, err))
		}
		added = append(added, rr)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records = append(d.records, added...)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.records = slices.DeleteFunc(d.records, func(rr dns.RR) bool { return slices.Contains(added, rr) })
	}
}

// Queries returns every question so far, with names in lower case and no final dot.
func (d *DNS) Queries() []Query {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

func (d *DNS) serve() error {
	for _, address := range []string{Resolver, PublicDNS} {
		udp, err := net.ListenPacket("udp", address+":53")
		if err != nil {
			return err
		}
		tcp, err := net.Listen("tcp", address+":53")
		if err != nil {
			return err
		}
		background((&dns.Server{PacketConn: udp, Handler: d}).ActivateAndServe)
		background((&dns.Server{Listener: tcp, Handler: d}).ActivateAndServe)
	}
	return nil
}

// ServeDNS answers as a recursive server would, following CNAMEs.
func (d *DNS) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	server, _, _ := net.SplitHostPort(w.LocalAddr().String())
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Answer, reply.Rcode = d.answer(server, query.Question[0])
	if w.LocalAddr().Network() == "udp" {
		size := dns.MinMsgSize
		if edns := query.IsEdns0(); edns != nil {
			size = int(edns.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply) // the client may have gone
}

func (d *DNS) answer(server string, q dns.Question) (answer []dns.RR, rcode int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queries = append(d.queries, Query{server, strings.ToLower(strings.TrimSuffix(q.Name, ".")), dns.Type(q.Qtype).String()})

	const longestChain = 16
	next := q.Name
	for links := 0; next != "" && links < longestChain; links++ {
		name := next
		next, rcode = "", dns.RcodeNameError
		for _, rr := range d.records {
			if !strings.EqualFold(rr.Header().Name, name) {
				continue
			}
			rcode = dns.RcodeSuccess
			if rr.Header().Rrtype == q.Qtype {
				answer = append(answer, dns.Copy(rr))
			} else if alias, ok := rr.(*dns.CNAME); ok {
				answer, next = append(answer, dns.Copy(rr)), alias.Target
			}
		}
	}
	return answer, rcode
}
