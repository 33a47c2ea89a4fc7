package httpproxy

import (
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/sniff"
)

// watched is the client's connection. It infers whether net/http found something
// on it that is not HTTP, which net/http tells only the client.
type watched struct {
	net.Conn
	spoke, understood, hijacked atomic.Bool
	// http1 says that a request has come in HTTP/1, and idle that the last one has been answered.
	http1, idle atomic.Bool
	// rejected says that net/http has written between two such requests, which it does only to report a bad one,
	// or that trailers has refused one.
	rejected atomic.Bool

	// net/http spends up to 1 MiB on the trailers that a stream announces, before any handler
	// is called, and keeps that until the client reads the answer. So it must not get such a request.
	trailers sniff.Trailers

	// idleTimer takes the place of net/http's. In HTTP/2, that one is set again if the connection
	// closes with a stream open, and until it fires keeps the whole run in memory.
	idleTimer *time.Timer
	idleLimit time.Duration
}

func newWatched(conn net.Conn, idleLimit time.Duration) *watched {
	return &watched{
		Conn: conn, trailers: sniff.Trailers{MaxNames: maxRequestFields, MaxFrame: maxFrame, MaxField: 2 * maxRequestHeader},
		idleTimer: time.AfterFunc(idleLimit, func() { _ = conn.Close() }), idleLimit: idleLimit,
	}
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.spoke.Store(true)
	}
	if refused := w.trailers.Scan(p[:n]); refused != nil {
		w.rejected.Store(true)
		return 0, refused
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
	w.idleTimer.Stop()
	switch state {
	case http.StateIdle: // after an answer, or after HTTP/2's preface
		w.spoke.Store(true)
		w.understood.Store(true)
		w.idle.Store(true)
		w.idleTimer.Reset(w.idleLimit)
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
