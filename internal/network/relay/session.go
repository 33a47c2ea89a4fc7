package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/httpproxy"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

const (
	// maxServerConns bounds the connections that all sessions have to their servers. One
	// HTTP/2 client needs many if its server has only HTTP/1.
	maxServerConns = 2 * maxDecrypted
	// The command chooses these parts of a denial, so they are cut short.
	maxMethod, maxPath, maxRef = 32, 1024, 256
	// closingTime is how long a session that is not sending gets to notice that its client has gone.
	closingTime = time.Second
)

// session is a flow that the HTTP proxy serves. It implements [httpproxy.Flow]. Its
// methods do not take the loop's lock, and its attempt no longer changes.
type session struct {
	*attempt
	relay *Relay
	meter *ledger.Meter
	// target is what to ask the upstream proxy for.
	target string

	client *net.TCPConn
	served *httpproxy.Session
	cancel context.CancelFunc
	// sent counts the bytes written to the server, and writing the writes under way.
	sent, writing atomic.Int64

	mu sync.Mutex
	// dialled is the relay's own connection to the server, until Dial gives it out.
	dialled *net.TCPConn
}

// end closes the client's connection, with a reset if broken is set, and makes Serve return.
func (s *session) end(broken bool) {
	if broken {
		_ = s.client.SetLinger(0)
	}
	_ = s.client.Close()
	s.cancel()
	if unused := s.takeDialled(); unused != nil {
		_ = unused.Close()
	}
}

// upload is like [flow.upload].
func (s *session) upload() (timeout time.Duration, position int64) {
	if s.writing.Load() > 0 {
		return stallTime, s.sent.Load()
	}
	return closingTime, s.sent.Load()
}

func (s *session) Host() string { return s.site.Host }

func (s *session) Warn(problem policy.Problem) {
	if s.relay.ctx.Err() == nil {
		s.relay.config.Warnings.Add(problem)
	}
}

func (s *session) Decide(request verdict.Request) verdict.Decision {
	facts := s.relay.facts(s.attempt)
	return verdict.OnRequest(s.relay.config.Rules.Load(), &facts, request)
}

func (s *session) Allowed(request verdict.Request) {
	s.meter.Requests.Add(1)
	rules := s.relay.config.Rules.Load()
	if rules.Learning() == nil {
		return
	}
	facts := s.relay.facts(s.attempt)
	for _, d := range verdict.WouldDenyRequest(rules, &facts, request) {
		s.Denied(request, d)
	}
}

func (s *session) Denied(request verdict.Request, d verdict.Decision) ledger.Denial {
	if d.Host == "" && d.Reason != policy.NameMismatch || d.Host == s.site.Host {
		facts := s.relay.facts(s.attempt)
		d.Host = s.site.RecordedAs(&facts)
	}
	denial := s.relay.denial(s.attempt, d)
	denial.Method, denial.Path, denial.Ref = cut(request.Method, maxMethod), cut(request.Path, maxPath), cut(d.Ref, maxRef)
	s.relay.config.Ledger.Deny(denial)
	return denial
}

// cut returns a copy of at most limit bytes of text, so that the ledger does not keep a whole request in memory.
func cut(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.Clone(text)
}

func (s *session) takeDialled() *net.TCPConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn := s.dialled
	s.dialled = nil
	return conn
}

func (s *session) Dial(ctx context.Context) (_ net.Conn, err error) {
	if !s.relay.serverConns.Acquire(int32(shared(maxServerConns))) {
		s.Denied(verdict.Request{}, verdict.Deny(policy.Limit, ""))
		return nil, errors.New("the run has too many connections to decrypted hosts")
	}
	conn := s.takeDialled()
	if conn == nil {
		conn, err = s.dial(ctx)
	}
	if err != nil {
		s.relay.serverConns.Release()
		return nil, err
	}
	return &serverConn{Conn: conn, tcp: conn, session: s}, nil
}

// dial connects to the address that the client dialled, by the same way as [flow.dial].
func (s *session) dial(ctx context.Context) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, longDialTime)
	defer cancel()
	r := s.relay
	direct := func(addr netip.Addr) (*net.TCPConn, error) {
		dialer := net.Dialer{KeepAlive: keepAliveSeconds * time.Second}
		return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, r.locate(netip.AddrPortFrom(addr, s.Dst.Port())))
	}
	switch {
	case s.Dst.Addr().IsLoopback():
		conn, err := direct(wire.Loopback4())
		if err != nil {
			return direct(netip.IPv6Loopback())
		}
		return conn, nil
	case r.proxy != nil:
		return r.throughProxy(ctx, s.target)
	}
	return direct(s.Dst.Addr())
}

// serverConn counts a session's bytes as they are on the wire to the server.
type serverConn struct {
	net.Conn
	tcp     *net.TCPConn
	session *session
	closed  sync.Once
}

func (c *serverConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.session.meter.Received.Add(int64(n))
	return n, err
}

func (c *serverConn) Write(p []byte) (int, error) {
	s := c.session
	s.writing.Add(1)
	defer s.writing.Add(-1)
	n, err := c.Conn.Write(p)
	s.sent.Add(int64(n))
	s.meter.Sent.Add(int64(n))
	return n, err
}

func (c *serverConn) CloseWrite() error { return c.tcp.CloseWrite() }

func (c *serverConn) Close() error {
	c.closed.Do(c.session.relay.serverConns.Release)
	return c.Conn.Close()
}
