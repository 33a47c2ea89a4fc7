package resolver

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

const (
	plainSize = 512
	ednsSize  = 4096
	frameSize = 0xffff

	// rcodeBadVersion is an extended code: its upper bits go in the OPT record.
	rcodeBadVersion dnsmessage.RCode = 16

	dnsIdleTime = 30 * time.Second
)

// query is as much of a client's message as its reply needs.
type query struct {
	header   dnsmessage.Header
	question dnsmessage.Question
	// problem is the code for a query that is not answered at all.
	problem dnsmessage.RCode
	edns    bool
	size    int
}

// parseQuery returns false for a message that gets no reply.
func parseQuery(message []byte) (q query, ok bool) {
	var parser dnsmessage.Parser
	var err error
	if q.header, err = parser.Start(message); err != nil || q.header.Response {
		return q, false
	}
	q.size = plainSize
	q.question, err = parser.Question()
	switch {
	case err != nil || !errors.Is(parser.SkipQuestion(), dnsmessage.ErrSectionDone):
		q.problem = dnsmessage.RCodeFormatError
	case q.header.OpCode != 0 || q.question.Class != dnsmessage.ClassINET:
		q.problem = dnsmessage.RCodeNotImplemented
	case parser.SkipAllAnswers() == nil && parser.SkipAllAuthorities() == nil:
		if extra, err := parser.AdditionalHeader(); err == nil && extra.Type == dnsmessage.TypeOPT {
			q.edns, q.size = true, min(max(int(extra.Class), plainSize), ednsSize)
			if version := uint8(extra.TTL >> 16); version != 0 {
				q.problem = rcodeBadVersion
			}
		}
	}
	return q, true
}

// reply packs an answer under the name as the client wrote it. One that does
// not fit is marked, and keeps some records for clients that never try TCP.
func (q *query) reply(answer hostdns.Answer) []byte {
	message := dnsmessage.Message{Header: dnsmessage.Header{
		ID: q.header.ID, OpCode: q.header.OpCode, RecursionDesired: q.header.RecursionDesired,
		Response: true, RecursionAvailable: true, RCode: answer.Code & 0xf,
	}}
	if q.problem != dnsmessage.RCodeFormatError {
		message.Questions = []dnsmessage.Question{q.question}
	}
	if q.edns {
		option := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		_ = option.Header.SetEDNS0(ednsSize, answer.Code, false) // It never fails.
		message.Additionals = []dnsmessage.Resource{option}
	}
	if len(answer.Records) > 0 {
		message.Answers = q.records(answer)
	} else if answer.Code == dnsmessage.RCodeSuccess || answer.Code == dnsmessage.RCodeNameError {
		message.Authorities = []dnsmessage.Resource{negativeSOA()}
	}
	for {
		packed, err := message.Pack()
		switch {
		case len(message.Answers) == 0, err == nil && len(packed) <= q.size:
			return packed
		case err != nil:
			message.RCode, message.Answers = dnsmessage.RCodeServerFailure, nil
		default:
			message.Truncated, message.Answers = true, message.Answers[:len(message.Answers)*q.size/len(packed)]
		}
	}
}

// records returns the answer section. A whole CNAME chain becomes one link.
func (q *query) records(answer hostdns.Answer) (records []dnsmessage.Resource) {
	header := dnsmessage.ResourceHeader{
		Name: q.question.Name, Class: dnsmessage.ClassINET,
		TTL: uint32(max(time.Until(answer.Expires).Round(time.Second), 0) / time.Second),
	}
	canonical, err := dnsmessage.NewName(answer.Canonical + ".")
	if err == nil && answer.Canonical != "" && q.question.Type != dnsmessage.TypeCNAME {
		records = append(records, dnsmessage.Resource{Header: header, Body: &dnsmessage.CNAMEResource{CNAME: canonical}})
		header.Name = canonical
	}
	for _, record := range answer.Records {
		records = append(records, dnsmessage.Resource{Header: header, Body: record})
	}
	return records
}

// negativeSOA tells a cache in the sandbox not to keep a negative answer, which
// an update of the policy can change at any time (RFC 2308).
func negativeSOA() dnsmessage.Resource {
	self := dnsmessage.MustNewName("postern.internal.")
	return dnsmessage.Resource{
		Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName("."), Class: dnsmessage.ClassINET},
		Body:   &dnsmessage.SOAResource{NS: self, MBox: self},
	}
}

// onQuery answers a UDP query: at once from the cache, or else from a goroutine.
func (r *Resolver) onQuery(t sock.Tuple, message []byte) {
	q, ok := parseQuery(message)
	if !ok {
		return
	}
	answer, err := r.resolve(&q, r.cached)
	if err == nil {
		r.sendReply(t, q.reply(answer))
		return
	}
	if !r.lookups.Acquire(maxLookups) {
		r.sendReply(t, q.reply(r.overLimit(r.readLookup(&q).Name)))
		return
	}
	message = bytes.Clone(message)
	r.workers.Go(func() {
		defer r.lookups.Release()
		q, _ := parseQuery(message)
		answer, _ := r.resolve(&q, r.upstream)
		r.sendReply(t, q.reply(answer))
	})
}

// sendReply answers from the address that was asked, whichever that is.
func (r *Resolver) sendReply(t sock.Tuple, reply []byte) {
	var source []byte
	if from := t.Dst.Addr(); from.Is4() {
		source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()})
	} else {
		source = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: from.As16()})
	}
	// A client asks again when a reply is lost.
	_ = r.dnsUDP.Control(func(fd int) error { return unix.Sendmsg(fd, reply, source, sock.Sockaddr(t.Src), 0) })
}

func (r *Resolver) onDNSConn(t sock.Tuple, fd int) {
	if !r.dnsConns.Acquire(maxDNSConns) {
		r.config.Ledger.Deny(ledger.Denial{
			Address: t.Dst.Addr().String(), Port: wire.DNSPort, Protocol: string(policy.TCP), Reason: string(policy.Limit),
		})
		sock.Reset(fd)
		return
	}
	conn := sock.Adopt(fd)
	r.workers.Go(func() {
		defer r.dnsConns.Release()
		hangUp := func() { _ = conn.Close() }
		defer hangUp()
		defer context.AfterFunc(r.ctx, hangUp)()
		for r.answerFrame(conn) {
		}
	})
}

func (r *Resolver) answerFrame(conn sock.Socket) bool {
	_ = conn.SetDeadline(time.Now().Add(dnsIdleTime))
	message, err := hostdns.ReadFrame(conn)
	q, ok := parseQuery(message)
	if err != nil || !ok {
		return false
	}
	q.size = frameSize
	answer, _ := r.resolve(&q, r.upstream)
	_, err = conn.Write(hostdns.Frame(q.reply(answer)))
	return err == nil
}
