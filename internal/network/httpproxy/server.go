package httpproxy

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/postern/postern/policy"
)

// serveHTTP returns when net/http has finished with conn. It reports whether the client sent anything.
func (s *Session) serveHTTP(ctx context.Context, conn net.Conn) (spoke bool) {
	_ = conn.SetDeadline(time.Time{})
	watch := newWatched(conn, idleTimeout)
	defer watch.idleTimer.Stop()
	listener := newListener(watch)
	streams, release := s.proxy.reserveStreams()
	defer release()
	server := newServer(protocolsOf(conn), streams)
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		watch.enter(state)
		if state == http.StateClosed {
			_ = listener.Close()
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.tasks.add() {
			panic(http.ErrAbortHandler)
		}
		defer s.tasks.done()
		watch.sawRequest(r)
		if r.ProtoMajor == 1 {
			release()
		}
		defer func() {
			if watch.hijacked.Load() { // net/http reports no further state after a WebSocket
				_ = listener.Close()
			}
		}()
		s.handle(w, r)
	})
	_ = server.Serve(listener) // it fails once the listener is closed
	if watch.unreadable() {
		s.deny(policy.RequestNotGranted)
	}
	return watch.spoke.Load()
}

// reserveStreams returns how many HTTP/2 streams a new connection may have. release can be called more than once.
func (p *Proxy) reserveStreams() (streams int, release func()) {
	if !p.busyConns.TryAcquire(1) {
		return fewStreams, func() {}
	}
	return maxStreams, sync.OnceFunc(func() { p.busyConns.Release(1) })
}

// protocolsOf returns those that the client may speak. net/http does not see the TLS, so it takes all HTTP/2 for unencrypted.
func protocolsOf(conn net.Conn) *http.Protocols {
	secure, encrypted := conn.(*tls.Conn)
	choseHTTP2 := encrypted && secure.ConnectionState().NegotiatedProtocol == "h2"
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!choseHTTP2)
	protocols.SetUnencryptedHTTP2(choseHTTP2 || !encrypted)
	return protocols
}

func newServer(protocols *http.Protocols, streams int) *http.Server {
	return &http.Server{
		ErrorLog:                     silent(),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               maxRequestHeader,
		ReadHeaderTimeout:            headerTimeout,
		Protocols:                    protocols,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          streams,
			MaxReadFrameSize:              maxFrame,
			MaxReceiveBufferPerStream:     uploadWindow,
			MaxReceiveBufferPerConnection: min(8, streams/4) * uploadWindow,
		},
	}
}

// silent keeps net/http's messages from stderr, which is the command's.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }
