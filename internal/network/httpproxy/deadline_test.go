package httpproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/internal/network/trust"
)

// piped is a flow to a server in memory, as synctest's clock stands still while a socket is read.
type piped struct {
	*rig
	serve func(net.Conn)
}

func (p piped) Dial(context.Context) (net.Conn, error) { return pipeTo(p.serve), nil }

func pipeTo(serve func(net.Conn)) net.Conn {
	near, far := net.Pipe()
	go serve(far)
	return near
}

func TestNoPartOfAnExchangeHasADeadline(t *testing.T) {
	const pause = 24 * time.Hour
	for name, m := range map[string]mode{"HTTP1": http1, "HTTP2": http2} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				authority, roots := must(trust.NewAuthority()), x509.NewCertPool()
				roots.AddCert(authority.Root())
				proxy := New(Config{Certificate: authority.Certificate, Roots: func() (*x509.CertPool, error) { return roots, nil }})
				server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
					body := must(io.ReadAll(in.Body))
					time.Sleep(pause)
					flush(w, string(body))
					time.Sleep(pause)
					flush(w, " three")
				})}
				defer server.Close()
				config := &tls.Config{Certificates: []tls.Certificate{*must(authority.Certificate(site))}, NextProtos: alpn(m.serverHTTP2)}
				r := &rig{T: t, mode: m}
				flow := piped{r, func(conn net.Conn) { _ = server.Serve(newListener(tls.Server(conn, config))) }}
				r.client = &http.Client{Transport: &http.Transport{
					DialContext: func(context.Context, string, string) (net.Conn, error) {
						return pipeTo(func(conn net.Conn) { proxy.Session(conn, nil, flow).Serve(t.Context()) }), nil
					},
					TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: m.clientHTTP2,
				}}

				body, send := io.Pipe()
				go func() {
					fmt.Fprint(send, "one")
					time.Sleep(pause)
					fmt.Fprint(send, " two")
					send.Close()
				}()
				r.expect(r.do(r.request("POST", "/", body)), 200, "one two three")
				r.client.CloseIdleConnections()
				time.Sleep(time.Minute) // for the connections to close
			})
		})
	}
}
