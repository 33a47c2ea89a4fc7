package httpproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// Session is one connection of the sandbox.
type Session struct {
	proxy  *Proxy
	client *peeked
	flow   Flow

	// These are set before the first request.
	encrypted  bool
	serverName string
	upstream   *upstream

	tasks     tasks
	mu        sync.Mutex
	exchanges map[*exchange]verdict.Request // under way, with what the rules were last asked
}

// Session takes over client. first is what has been read from it already.
func (p *Proxy) Session(client net.Conn, first []byte, flow Flow) *Session {
	return &Session{proxy: p, client: &peeked{client, first}, flow: flow, exchanges: map[*exchange]verdict.Request{}}
}

// Serve returns when the client has closed the connection or ctx has ended. By
// then it has closed client and all that it dialled, and has no goroutine left.
func (s *Session) Serve(ctx context.Context) {
	defer s.client.Close()
	ctx, cancel := context.WithCancel(ctx)
	s.upstream = newUpstream(ctx, s)
	defer s.upstream.close()
	defer s.tasks.wait()
	defer cancel()
	s.tasks.start(func() {
		<-ctx.Done()
		_ = s.client.Close()
	})

	_ = s.client.SetDeadline(time.Now().Add(headerTimeout))
	first, err := s.client.peek()
	if err != nil {
		return
	}
	const tlsHandshakeRecord = 22
	s.encrypted = first == tlsHandshakeRecord
	if s.encrypted {
		s.serveTLS(ctx, s.client)
		return
	}
	s.upstream.prepare(false)
	s.serveHTTP(ctx, s.client)
}

// serveTLS ends the client's TLS, and serves the requests inside.
func (s *Session) serveTLS(ctx context.Context, client net.Conn) {
	var presented bool
	conn := tls.Server(&batching{Conn: client}, &tls.Config{
		NextProtos:             alpn(true),
		SessionTicketsDisabled: true, // their key would not outlive this connection
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			s.serverName = hello.ServerName
			if !presented {
				s.upstream.prepare(offersHTTP2(hello))
			}
			presented = true
			return s.proxy.config.Certificate(s.flow.Host())
		},
	})
	_ = client.SetDeadline(time.Now().Add(handshakeTimeout))
	err := conn.Handshake()
	switch {
	case err == nil:
		began := time.Now()
		spoke := s.serveHTTP(ctx, conn)
		if !spoke && time.Since(began) < pinTime && ctx.Err() == nil {
			s.denyCertificate()
		}
	case ctx.Err() != nil:
	case !presented:
		s.deny(policy.RequestNotGranted)
	case !errors.Is(err, os.ErrDeadlineExceeded):
		s.denyCertificate()
	}
}

// denyCertificate records that the client did not accept the certificate.
func (s *Session) denyCertificate() {
	if s.serverName != "" && !strings.EqualFold(s.serverName, s.flow.Host()) {
		s.deny(policy.NameMismatch)
		return
	}
	s.deny(policy.CertificateRejected)
}

// deny records a refusal of the whole connection.
func (s *Session) deny(reason policy.Reason) {
	s.flow.Denied(verdict.Request{}, verdict.Deny(reason, s.flow.Host()))
}

// Review ends the requests under way that the rules now in force do not allow. It may block on [Flow.Decide].
func (s *Session) Review() {
	s.mu.Lock()
	exchanges := maps.Clone(s.exchanges)
	s.mu.Unlock()
	for e, request := range exchanges {
		decision := s.flow.Decide(request)
		// A push that was let through unread cannot be held to rules on its refs.
		if decision.Allowed && decision.ByRef && e.unreadPush.Load() {
			decision = verdict.Deny(policy.RefNotGranted, decision.Host)
		}
		if decision.Allowed {
			continue
		}
		s.flow.Denied(request, decision)
		e.cancel()
		if request.Method == webSocket { // which net/http might only close in one direction
			_ = s.client.Close()
		}
	}
}
