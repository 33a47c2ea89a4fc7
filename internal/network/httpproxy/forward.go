package httpproxy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// forward sends an allowed request to the server, and streams the answer back.
// net/http puts the request's trailers in original, and not in its copies.
func (e *exchange) forward(original *http.Request) {
	if e.request.Method != webSocket {
		e.r.Header.Del("Upgrade") // the server then answers as one that lacks the protocol would
	}
	_ = http.NewResponseController(e.w).EnableFullDuplex() // HTTP/2 always is
	proxy := &httputil.ReverseProxy{
		Transport:    e,
		BufferPool:   buffers{},
		ErrorLog:     silent(),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { e.fail(err) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = e.target()
			if r.Out.Host == "" { // HTTP/1.0 can do without one
				r.Out.Host = e.session.flow.Host()
			}
			if r.Out.Body != nil {
				e.uploading.Store(true)
				r.Out.Body = &upload{r.Out.Body, e, original, r.Out.Trailer}
			}
		},
	}
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode == http.StatusSwitchingProtocols && e.request.Method != webSocket {
			return errors.New("the server switched protocols unasked")
		}
		// An empty answer must stay one HTTP/2 frame, which is how gRPC sends an error.
		if response.ContentLength != 0 {
			proxy.FlushInterval = -1
		}
		return e.scrubResponse(response)
	}
	proxy.ServeHTTP(answerWriter{e.w, e}, e.r)
	e.abortIfCancelled() // A server can answer the cancellation with an orderly end, which would hide the cut.
}

// RoundTrip sends the request, and records it unless the server could not be verified.
func (e *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := e.session.upstream.RoundTrip(r)
	if _, refused := errors.AsType[notVerified](err); !refused {
		e.session.flow.Allowed(e.request)
	}
	return response, err
}

// fail answers a request that the server did not.
func (e *exchange) fail(err error) {
	e.abortIfCancelled()
	host := e.session.flow.Host()
	cause, ok := errors.AsType[notVerified](err)
	if !ok {
		// The error can quote the server's bytes, and so a secret.
		e.answer(http.StatusBadGateway, "", "postern: no valid answer from "+host)
		return
	}
	problem := policy.Problem{
		Code:    code.ServerNotVerified,
		Message: fmt.Sprintf("cannot verify the certificate of %s: %s", host, printable.Line(cause.Error())),
		Hint:    "the server needs a certificate that is valid for this name, and has not expired",
	}
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](cause.error); unknown {
		problem.Hint = "if a private authority signed it, pass that authority's certificate with --upstream-ca FILE"
	}
	e.session.flow.Warn(problem)
	e.refuseBecause(http.StatusBadGateway, policy.ServerNotVerified, problem.Message+"\n"+problem.Hint)
}

// upload is a request's body. At its end, it passes on the trailers that the request announced.
type upload struct {
	io.ReadCloser
	exchange *exchange
	from     *http.Request
	trailer  http.Header
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err == io.EOF && u.exchange.uploading.Swap(false) {
		for name := range u.trailer {
			if httpguts.ValidTrailerHeader(name) && !overrides(name) {
				u.trailer[name] = u.from.Trailer[name]
			}
		}
	}
	return n, err
}

// Close interrupts a Read. The HTTP/2 transport waits for that before it ends an answer, and a gRPC client may
// wait for the answer's end before it ends its request. Closing an HTTP/1 body would block, and is not needed.
func (u *upload) Close() error {
	if u.from.ProtoMajor == 2 {
		_ = u.from.Body.Close()
	}
	return u.ReadCloser.Close()
}

// answerWriter takes the server's answer to the client.
type answerWriter struct {
	http.ResponseWriter
	exchange *exchange
}

func (w answerWriter) WriteHeader(status int) {
	header := w.Header()
	if status < http.StatusOK {
		w.exchange.scrubInterim(header)
	} else {
		w.exchange.closeIfUploading()
	}
	for _, name := range []string{"Date", "Content-Type"} {
		if _, ok := header[name]; !ok {
			header[name] = nil // or net/http adds it
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for [http.ResponseController].
func (w answerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var bufferPool sync.Pool

// buffers is an [httputil.BufferPool].
type buffers struct{}

func (buffers) Get() []byte {
	if buffer, ok := bufferPool.Get().(*[copyBuffer]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBuffer)
}

func (buffers) Put(buffer []byte) { bufferPool.Put((*[copyBuffer]byte)(buffer)) }
