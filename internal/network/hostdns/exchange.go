package hostdns

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// resendTime is the wait before a server is asked a second time.
const resendTime = 1500 * time.Millisecond

// ask sends the question to one server, with a random id and a new source port.
func ask(ctx context.Context, server netip.AddrPort, q Question, onlyTCP bool) (Answer, error) {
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
	network := "udp"
	if onlyTCP {
		network = "tcp"
	}
	reply, err := exchange(ctx, network, server, query)
	if err != nil {
		return Answer{}, err
	}
	if reply.Truncated && !onlyTCP {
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
