package hostdns

import (
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	maxChain = 16
	// maxNameSteps is more than the labels and compression pointers of any valid name.
	maxNameSteps = 256
	maxLabel     = 63
	pointerMark  = 0xc0
)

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
	reply := &dnsmessage.Message{Header: header}
	for {
		if record, ok := peekAnswer(parser, data); ok {
			reply.Answers = append(reply.Answers, record)
		}
		if err := parser.SkipAnswer(); err != nil {
			return reply, errors.Is(err, dnsmessage.ErrSectionDone) || header.Truncated
		}
	}
}

// peekAnswer reads the next answer from a copy of the parser. dnsmessage refuses
// a label that has a dot in it, as an SOA's mailbox and a DNS-SD instance may.
// Such a record is kept as raw data, with its names decompressed.
func peekAnswer(parser dnsmessage.Parser, message []byte) (dnsmessage.Resource, bool) {
	if record, err := new(parser).Answer(); err == nil {
		return record, true
	}
	header, err := parser.AnswerHeader()
	if err != nil {
		return dnsmessage.Resource{}, false
	}
	var before, names int
	switch header.Type {
	case dnsmessage.TypeSOA:
		names = 2
	case dnsmessage.TypePTR:
		names = 1
	case dnsmessage.TypeSRV:
		before, names = 6, 1
	default:
		return dnsmessage.Resource{}, false
	}
	raw, err := parser.UnknownResource()
	if err != nil || len(raw.Data) < before {
		return dnsmessage.Resource{}, false
	}
	data, rest, ok := slices.Clone(raw.Data[:before]), raw.Data[before:], true
	for ; ok && names > 0; names-- {
		data, rest, ok = appendName(data, rest, message)
	}
	raw.Data = slices.Concat(data, rest)
	return dnsmessage.Resource{Header: header, Body: &raw}, ok
}

// appendName appends the name at the start of from to data, following its
// pointers into message. rest is what comes after the name in from.
func appendName(data, from, message []byte) (_, rest []byte, ok bool) {
	jumped := false
	for range maxNameSteps {
		switch {
		case len(from) >= 2 && from[0] >= pointerMark:
			if !jumped {
				rest, jumped = from[2:], true
			}
			from = message[min(len(message), int(from[0]-pointerMark)<<8|int(from[1])):]
		case len(from) == 0, from[0] > maxLabel, len(from) <= int(from[0]):
			return nil, nil, false
		case from[0] > 0:
			data, from = append(data, from[:1+from[0]]...), from[1+from[0]:]
		case jumped:
			return append(data, 0), rest, true
		default:
			return append(data, 0), from[1:], true
		}
	}
	return nil, nil, false
}

// flatten keeps the records at the end of the name's CNAME chain, and drops
// any other record in the reply.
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
		if answer.Records != nil && links > 0 {
			answer.Canonical = canonical(owner)
		}
		owner = alias
	}
	if answer.Records == nil {
		ttl = min(ttl, negativeTTL)
	}
	answer.Expires = time.Now().Add(ttl)
	return answer
}
