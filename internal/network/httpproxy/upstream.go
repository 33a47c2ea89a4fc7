package httpproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// upstream holds one session's connections to its server. Sessions share none,
// because the relay has decided on each session's address and process.
type upstream struct {
	ctx     context.Context
	session *Session
	// http2 says that the client can use HTTP/2. Only then is the server offered it, since a WebSocket needs HTTP/1.1.
	http2 bool
	// first gets the result of the first dial, which runs beside the client's handshake.
	first   chan dialled
	expires time.Time

	once      sync.Once
	transport *http.Transport

	mu    sync.Mutex
	conns map[*serverConn]struct{}
}

type dialled struct {
	conn net.Conn
	err  error
}

// notVerified is the error of a server whose certificate was not accepted.
type notVerified struct{ error }

func newUpstream(ctx context.Context, s *Session) *upstream {
	return &upstream{
		ctx: ctx, session: s, conns: map[*serverConn]struct{}{},
		first: make(chan dialled, 1), expires: time.Now().Add(firstConnLife),
	}
}

func alpn(http2 bool) []string {
	if http2 {
		return []string{"h2", "http/1.1"}
	}
	return []string{"http/1.1"}
}

func offersHTTP2(hello *tls.ClientHelloInfo) bool {
	return slices.Contains(hello.SupportedProtos, "h2")
}

// prepare starts the first dial.
func (u *upstream) prepare(http2 bool) {
	u.http2 = http2
	u.session.tasks.start(func() {
		began := time.Now()
		conn, err := u.dial()
		u.expires = u.expires.Add(time.Since(began))
		u.first <- dialled{conn, err}
	})
}

// RoundTrip sends a request to the server, after verifying it if the client uses TLS.
func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.once.Do(func() { u.transport = u.newTransport(r.ProtoMajor == 2) })
	return u.transport.RoundTrip(r)
}

// newTransport waits for the first dial, which shows the server's protocol.
func (u *upstream) newTransport(clientHTTP2 bool) *http.Transport {
	first := <-u.first
	u.first <- first
	t := &http.Transport{
		DialContext:            u.next,
		DialTLSContext:         u.next,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        serverIdleTimeout,
		MaxConnsPerHost:        maxStreams,
		MaxIdleConnsPerHost:    maxIdleServers,
		MaxResponseHeaderBytes: maxResponseHeader,
		Protocols:              new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize:              maxFrame,
			MaxReceiveBufferPerStream:     downloadWindow,
			MaxReceiveBufferPerConnection: maxStreams * downloadWindow,
		},
	}
	h2c := clientHTTP2 && !u.session.encrypted
	t.Protocols.SetHTTP1(!h2c)
	t.Protocols.SetHTTP2(u.http2)
	t.Protocols.SetUnencryptedHTTP2(h2c)
	// Without this, each request of a first burst would dial a connection of its own.
	if conn, ok := first.conn.(*tls.Conn); h2c || ok && conn.ConnectionState().NegotiatedProtocol == "h2" {
		t.MaxConnsPerHost = 1
	}
	return t
}

// next is the transport's dialler.
func (u *upstream) next(context.Context, string, string) (net.Conn, error) {
	if !u.session.tasks.add() {
		return nil, net.ErrClosed
	}
	defer u.session.tasks.done()
	select {
	case first := <-u.first:
		if time.Now().Before(u.expires) {
			return first.conn, first.err
		}
		if first.err == nil {
			_ = first.conn.Close()
		}
	default:
	}
	return u.dial()
}

// dial returns a new connection to the server, which has been verified if the client uses TLS.
func (u *upstream) dial() (net.Conn, error) {
	conn, err := u.connect()
	if err != nil || !u.session.encrypted {
		return conn, err
	}
	secure, err := u.handshake(conn)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

func (u *upstream) connect() (net.Conn, error) {
	raw, err := u.session.flow.Dial(u.ctx)
	if err != nil {
		return nil, err
	}
	conn := &serverConn{Conn: raw, upstream: u}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.conns[conn] = struct{}{}
	return conn, nil
}

func (u *upstream) handshake(conn net.Conn) (*tls.Conn, error) {
	roots, err := u.session.proxy.config.Roots()
	if err != nil {
		return nil, notVerified{err}
	}
	secure := tls.Client(conn, &tls.Config{ServerName: u.session.flow.Host(), RootCAs: roots, NextProtos: alpn(u.http2)})
	ctx, cancel := context.WithTimeout(u.ctx, handshakeTimeout)
	defer cancel()
	err = secure.HandshakeContext(ctx)
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, notVerified{failure.Err}
	}
	return secure, err
}

// close ends every connection, and with them the transport's goroutines. No dial may be under way.
func (u *upstream) close() {
	u.mu.Lock()
	conns := maps.Clone(u.conns)
	u.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
	if u.transport != nil {
		u.transport.CloseIdleConnections() // stops its timers
	}
}

// serverConn is a connection that its upstream keeps track of until it is closed.
type serverConn struct {
	net.Conn
	upstream *upstream
	once     sync.Once
}

func (c *serverConn) Close() (err error) {
	c.once.Do(func() {
		err = c.Conn.Close()
		c.upstream.mu.Lock()
		defer c.upstream.mu.Unlock()
		delete(c.upstream.conns, c)
	})
	return err
}

func (c *serverConn) CloseWrite() error { return closeWrite(c.Conn) }
