package hostdns

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// queryTime ends a query before the usual client gives up on it, at 5 s.
	queryTime = 4 * time.Second
	// headStart is how long a server has before the next is asked as well.
	headStart = 250 * time.Millisecond
	// resendTime is the wait before a server is asked a second time.
	resendTime = 1500 * time.Millisecond
	maxChain   = 16
)

// ErrNoAnswer means that no server could be reached, or that none is set.
var ErrNoAnswer = errors.New("no DNS server of the host answered")

// race asks the servers one after another, without giving up on the earlier
// ones, and takes the first answer that settles the question.
func (c *Client) race(ctx context.Context, q Question) (Answer, error) {
	type outcome struct {
		server int
		answer Answer
		err    error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()

	outcomes := make(chan outcome, len(c.servers))
	first := int(c.live.Load())
	answer, err := Answer{}, ErrNoAnswer
	for asked, heard := 0, 0; heard < len(c.servers); {
		var next <-chan time.Time
		if asked < len(c.servers) {
			server := (first + asked) % len(c.servers)
			asking.Go(func() {
				answer, err := ask(ctx, c.servers[server], q)
				outcomes <- outcome{server, answer, err}
			})
			asked++
			next = time.After(headStart)
		}
		select {
		case <-next:
		case got := <-outcomes:
			heard++
			if got.err != nil {
				continue
			}
			answer, err = got.answer, nil
			if answer.Code == dnsmessage.RCodeSuccess || answer.Code == dnsmessage.RCodeNameError {
				c.live.Store(int32(got.server))
				return answer, nil
			}
		}
	}
	return answer, err
}

// ask puts the question to one server, with an id and a port of its own.
func ask(ctx context.Context, server netip.AddrPort, q Question) (Answer, error) {
	name, err := dnsmessage.NewName(q.Name + ".")
	if err != nil {
		return Answer{}, err
	}
	var id [2]byte
	_, _ = rand.Read(id[:]) // It never fails.
	query := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: binary.BigEndian.Uint16(id[:]), RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: name, Type: q.Type, Class: dnsmessage.ClassINET}},
	}
	reply, err := exchange(ctx, "udp", server, query)
	if err != nil {
		return Answer{}, err
	}
	if reply.Truncated {
		whole, err := exchange(ctx, "tcp", server, query)
		if err == nil {
			reply = whole
		} else if len(reply.Answers) == 0 {
			return Answer{}, err
		}
	}
	return flatten(q, reply), nil
}

func exchange(ctx context.Context, network string, server netip.AddrPort, query *dnsmessage.Message) (*dnsmessage.Message, error) {
	wire, err := query.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	receive := readDatagram
	if network == "tcp" {
		wire, receive = Frame(wire), ReadFrame
	} else {
		defer time.AfterFunc(resendTime, func() { _, _ = conn.Write(wire) }).Stop()
	}
	if _, err := conn.Write(wire); err != nil {
		return nil, err
	}
	for {
		data, err := receive(conn)
		if err != nil {
			return nil, err
		}
		if reply, ok := parseReply(data, query); ok {
			return reply, nil
		}
	}
}

func readDatagram(conn io.Reader) ([]byte, error) {
	data := make([]byte, 4096) // Some servers exceed the 512 bytes that they may send.
	n, err := conn.Read(data)
	return data[:n], err
}

// Frame returns a message as it is sent over TCP.
func Frame(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

// ReadFrame reads one message from a TCP stream.
func ReadFrame(stream io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(stream, size[:]); err != nil {
		return nil, err
	}
	message := make([]byte, binary.BigEndian.Uint16(size[:]))
	_, err := io.ReadFull(stream, message)
	return message, err
}

// parseReply accepts only a reply to this very query.
func parseReply(data []byte, query *dnsmessage.Message) (*dnsmessage.Message, bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(data)
	if err != nil || !header.Response || header.ID != query.ID {
		return nil, false
	}
	questions, err := parser.AllQuestions()
	asked := query.Questions[0]
	if err != nil || len(questions) != 1 || questions[0].Type != asked.Type ||
		!strings.EqualFold(questions[0].Name.String(), asked.Name.String()) {
		return nil, false
	}
	answers, err := parser.AllAnswers()
	return &dnsmessage.Message{Header: header, Answers: answers}, err == nil || header.Truncated
}

// flatten keeps the records at the end of the name's CNAME chain, and drops
// whatever else the server volunteered.
func flatten(q Question, reply *dnsmessage.Message) Answer {
	answer := Answer{Code: reply.RCode}
	if answer.Code != dnsmessage.RCodeSuccess && answer.Code != dnsmessage.RCodeNameError {
		return answer // Already expired, so the next look-up asks again.
	}
	ttl, owner := maxTTL, q.Name+"."
	for links := 0; owner != "" && answer.Records == nil && links < maxChain; links++ {
		alias := ""
		for _, record := range reply.Answers {
			if record.Header.Class != dnsmessage.ClassINET || !strings.EqualFold(record.Header.Name.String(), owner) {
				continue
			}
			ttl = min(ttl, time.Duration(record.Header.TTL)*time.Second)
			if record.Header.Type == q.Type {
				answer.Records = append(answer.Records, record.Body)
			} else if link, ok := record.Body.(*dnsmessage.CNAMEResource); ok {
				alias = link.CNAME.String()
			}
		}
		owner = alias
	}
	if answer.Records == nil {
		ttl = min(ttl, negativeTTL)
	}
	answer.Expires = time.Now().Add(ttl)
	return answer
}
