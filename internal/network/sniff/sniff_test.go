package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// script is a connection that reads prepared bytes and keeps what is written.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(b []byte) (int, error)  { return s.in.Read(b) }
func (s *script) Write(b []byte) (int, error) { return s.out.Write(b) }

func hello(name string) []byte {
	conn := &script{in: bytes.NewReader(nil)}
	_ = tls.Client(conn, &tls.Config{ServerName: name}).Handshake()
	return conn.out.Bytes()
}

// inRecords spreads one record over several.
func inRecords(record []byte, size int) (records []byte) {
	for part := range slices.Chunk(record[5:], size) {
		records = append(append(records, recordHandshake, 3, 1, 0, byte(len(part))), part...)
	}
	return records
}

func TestHelloIsHeldUntilWhole(t *testing.T) {
	whole := hello("web.test")
	afterAlert := append([]byte{recordAlert, 3, 1, 0, 2, 1, 90}, whole...)
	for _, data := range [][]byte{whole, inRecords(whole, 3), inRecords(whole, 200), afterAlert} {
		for n := 2; n < len(data); n++ {
			if _, state := Scan(data[:n], false); state != Incomplete {
				t.Fatalf("%d of %d bytes: state %d", n, len(data), state)
			}
		}
		if hosts, state := Scan(data, false); state != Complete || !slices.Equal(hosts, []string{"web.test"}) {
			t.Errorf("got %q, state %d", hosts, state)
		}
	}
}

func TestScan(t *testing.T) {
	for _, c := range []struct {
		data, hosts string
		ended       bool
		state       State
	}{
		{data: string(hello("203.0.113.10")), state: Complete},
		{data: "\x16\x03\x01\x00\x04\x01\x00\x00\x00", state: Malformed},
		{data: "\x16\x03\x01", ended: true, state: Malformed},
		{data: "\x16\x00\x00\x00\x03select", state: Complete},
		{data: "\x16\x03\x00\x00\x06\x01\x00\x00\x02\x03\x03", state: Malformed},
		{data: "\x16\x03\x00" + string(hello("web.test")[3:]), hosts: "web.test", state: Complete},
		{data: "GET / HTTP/1.1\r\nhOsT:\ta.test:80 \r\n\r\n", hosts: "a.test", state: Complete},
		{data: "\r\nBREW  /  HTTP/1.1\nHost : [::1]:80\n\n", hosts: "::1", state: Complete},
		{data: "GET http://a.test:80/x HTTP/1.1\r\nHost: b.test\r\n\r\n", hosts: "a.test b.test", state: Complete},
		{data: "GET /?to=http://a.test HTTP/1.0\r\n\r\n", state: Complete},
		{data: "GET http://a.test/\r\n", hosts: "a.test", state: Complete},
		{data: "CONNECT a.test:443 HTTP/1.1\r\n\r\n", hosts: "a.test", state: Complete},
		{data: "GET / HTTP/1.1\r\nHost: a.test\r\n", state: Incomplete},
		{data: "GET / HTTP/1.1\r\nHost: a.test", ended: true, hosts: "a.test", state: Complete},
		{data: "GET / HTTP/1.1\r\nHost: a.test\r\n .b.test\r\n\r\n", state: Malformed},
		{data: "GET / HTTP/1.1\r\nX: y\rHost: a.test\r\n\r\n", state: Malformed},
		{data: "GET /", state: Incomplete},
		{data: "ping me", state: Unclear},
		{data: "GET key\r\n", state: Complete},
		{data: "EHLO a.test\r\n", state: Complete},
		{data: "\x00\x00\x00\x08", state: Complete},
	} {
		if hosts, state := Scan([]byte(c.data), c.ended); state != c.state || strings.Join(hosts, " ") != c.hosts {
			t.Errorf("%q: got %q, state %d; want %q, state %d", c.data, hosts, state, c.hosts, c.state)
		}
	}
}

// The messages are MongoDB's: a little-endian length, a request id, a zero and an opcode.
func TestALengthPrefixIsNotTakenForTLS(t *testing.T) {
	for _, size := range []uint32{788, 789, 790, 791} {
		for n := range uint32(1 << 16) {
			for _, id := range []uint32{n, n * 0x9e3779b1} {
				message, _ := binary.Append(nil, binary.LittleEndian, []uint32{size, id, 0, 2013})
				message = append(message, make([]byte, int(size)-len(message))...)
				if _, state := Scan(message, false); state != Complete && state != Unclear {
					t.Fatalf("length %d, id %#x: state %d", size, id, state)
				}
			}
		}
	}
	for _, data := range []string{"\x16\x03{\"id\": 1}", "\x15\x03\x01\x00\x07\x00\x00\x00", "\x16\x03\x01\x00\x07\x00\x00\x00"} {
		if _, state := Scan([]byte(data), false); state != Complete && state != Unclear {
			t.Errorf("%q: state %d", data, state)
		}
	}
}

func TestTunnelPort(t *testing.T) {
	for line, want := range map[string]uint16{
		"CONNECT a.test:443 HTTP/1.1": 443, "CONNECT [::1]:22 HTTP/1.0": 22, "CONNECT a.test HTTP/1.1": 0,
		"CONNECT 443 HTTP/1.1": 0, "CONNECT a.test:65979 HTTP/1.1": 0, "GET http://a.test:81 HTTP/1.1": 0,
	} {
		if got := TunnelPort([]byte(line + "\r\n\r\n")); got != want {
			t.Errorf("%s: got %d", line, got)
		}
	}
}

// FuzzHello holds that a name which a real server sees is never missed.
func FuzzHello(f *testing.F) {
	f.Add(hello("web.test"))
	f.Add(inRecords(hello("web.test"), 100))
	f.Add(append([]byte{recordHandshake, 0, 0}, hello("web.test")[3:]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		hosts, state := Scan(data, false)
		conn := &script{in: bytes.NewReader(data)}
		_ = tls.Server(conn, &tls.Config{GetConfigForClient: func(seen *tls.ClientHelloInfo) (*tls.Config, error) {
			if seen.ServerName != "" && state != Malformed && !slices.Contains(hosts, seen.ServerName) {
				t.Errorf("the server saw %q; got %q, state %d", seen.ServerName, hosts, state)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}

// FuzzHead holds the same for HTTP.
func FuzzHead(f *testing.F) {
	f.Add("GET / HTTP/1.1\r\nHost: web.test\r\n\r\n")
	f.Add("PUT http://web.test/ HTTP/1.0\nHost: edge.test:80\n\n")
	f.Fuzz(func(t *testing.T, data string) {
		hosts, state := Scan([]byte(data), false)
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(data)))
		if err != nil || len(request.Method) > maxMethod || state == Malformed {
			return
		}
		if strings.HasSuffix(request.Host, ".test") && !slices.ContainsFunc(hosts, func(host string) bool {
			return host == request.Host || strings.ContainsAny(host, "@%/?") // No grant matches those.
		}) {
			t.Errorf("the server saw %q; got %q, state %d", request.Host, hosts, state)
		}
	})
}
