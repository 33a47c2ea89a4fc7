package httpproxy

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/policy"
)

// serveHTTP returns when net/http has finished with conn. It reports whether the client sent anything.
func (s *Session) serveHTTP(ctx context.Context, conn net.Conn) (spoke bool) {
	_ = conn.SetDeadline(time.Time{})
	watch := &watched{Conn: conn}
	// net/http speaks HTTP/2 over TLS only on a *tls.Conn.
	if secure, ok := conn.(*tls.Conn); !ok || secure.ConnectionState().NegotiatedProtocol != "h2" {
		conn = watch
	}
	listener := newListener(conn)
	streams, release := s.proxy.reserveStreams()
	defer release()
	server := newServer(s.encrypted, streams)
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

func newServer(encrypted bool, streams int) *http.Server {
	server := &http.Server{
		ErrorLog:                     silent(),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               maxRequestHeader,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  idleTimeout,
		Protocols:                    new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          streams,
			MaxReadFrameSize:              maxFrame,
			MaxReceiveBufferPerStream:     uploadWindow,
			MaxReceiveBufferPerConnection: min(8, streams/4) * uploadWindow,
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(encrypted)
	server.Protocols.SetUnencryptedHTTP2(!encrypted)
	return server
}

// silent keeps net/http's messages from stderr, which is the command's.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }

// watched is the client's connection. It infers whether net/http found something
// on it that is not HTTP, which net/http tells only the client.
type watched struct {
	net.Conn
	spoke, understood, hijacked atomic.Bool
	// http1 says that a request has come in HTTP/1, and idle that the last one has been answered.
	http1, idle atomic.Bool
	// rejected says that net/http has written between two such requests, which it does only to report a bad one.
	rejected atomic.Bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.spoke.Store(true)
	}
	return n, err
}

func (w *watched) Write(p []byte) (int, error) {
	if w.http1.Load() && w.idle.Load() {
		w.rejected.Store(true)
	}
	return w.Conn.Write(p)
}

func (w *watched) CloseWrite() error { return closeWrite(w.Conn) }

func (w *watched) enter(state http.ConnState) {
	switch state {
	case http.StateIdle: // after an answer, or after HTTP/2's preface
		w.spoke.Store(true)
		w.understood.Store(true)
		w.idle.Store(true)
	case http.StateHijacked:
		w.hijacked.Store(true)
	case http.StateNew, http.StateActive, http.StateClosed:
	}
}

func (w *watched) sawRequest(r *http.Request) {
	w.understood.Store(true)
	w.idle.Store(false)
	w.http1.Store(r.ProtoMajor == 1)
}

func (w *watched) unreadable() bool {
	return w.rejected.Load() || w.spoke.Load() && !w.understood.Load()
}
