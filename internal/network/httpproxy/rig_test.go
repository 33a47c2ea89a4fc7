package httpproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/trust"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

const (
	site     = "api.example"
	patience = 30 * time.Second
	// refusal is the text for the one denial that the rig gives back, whatever it was told.
	refusal = "postern: denied " + site + ": a deny entry covers it\n"
)

// mode is the protocols on the two sides of the proxy.
type mode struct{ encrypted, clientHTTP2, serverHTTP2 bool }

var (
	http1 = mode{encrypted: true}
	http2 = mode{true, true, true}
	plain = mode{}
	modes = map[string]mode{
		"plain": plain, "h2c": {false, true, true}, "HTTP1": http1, "HTTP2": http2, "HTTP2 to HTTP1": {true, true, false},
	}
)

func eachMode(t *testing.T, test func(*testing.T, mode)) {
	for name, m := range modes {
		t.Run(name, func(t *testing.T) { test(t, m) })
	}
}

// rig is a proxy in front of a server. It is the Flow of each connection, and refuses paths that start with /no.
type rig struct {
	*testing.T
	mode
	proxy         *Proxy
	front, server net.Listener
	// clientRoots has the proxy's authority, and serverRoots the server's.
	clientRoots, serverRoots *x509.CertPool
	client                   *http.Client
	// stop ends the sessions, and waits for them.
	stop          func()
	revoked       atomic.Bool
	dials, served atomic.Int32

	mu       sync.Mutex
	sessions []*Session
	records  []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, m mode, handler http.HandlerFunc) *rig {
	ours, theirs := must(trust.NewAuthority()), must(trust.NewAuthority())
	r := &rig{
		T: t, mode: m, clientRoots: x509.NewCertPool(), serverRoots: x509.NewCertPool(),
		front: must(net.Listen("tcp", "127.0.0.1:0")), server: must(net.Listen("tcp", "127.0.0.1:0")),
	}
	r.clientRoots.AddCert(ours.Root())
	r.serverRoots.AddCert(theirs.Root())
	r.proxy = New(Config{Certificate: ours.Certificate, Roots: func() (*x509.CertPool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.serverRoots, nil
	}})

	server := &http.Server{Handler: handler, ErrorLog: silent(), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(m.serverHTTP2)
	server.Protocols.SetUnencryptedHTTP2(m.serverHTTP2)
	listener := r.server
	if m.encrypted {
		listener = tls.NewListener(listener, &tls.Config{
			Certificates: []tls.Certificate{*must(theirs.Certificate(site))}, NextProtos: alpn(m.serverHTTP2),
		})
	}
	go func() { _ = server.Serve(listener) }()

	transport := &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return r.connect(), nil },
		TLSClientConfig: &tls.Config{RootCAs: r.clientRoots}, Protocols: new(http.Protocols),
		DisableCompression: true, ExpectContinueTimeout: patience,
	}
	transport.Protocols.SetHTTP1(!m.clientHTTP2)
	transport.Protocols.SetHTTP2(m.clientHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(m.clientHTTP2)
	r.client = &http.Client{
		Transport: transport, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}

	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() {
		for conn, err := r.front.Accept(); err == nil; conn, err = r.front.Accept() {
			session := r.proxy.Session(conn, nil, r)
			r.mu.Lock()
			r.sessions = append(r.sessions, session)
			r.mu.Unlock()
			group.Go(func() {
				session.Serve(ctx)
				r.served.Add(1)
			})
		}
	})
	r.stop = func() {
		cancel()
		r.front.Close()
		group.Wait()
		server.Close()
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) Host() string { return site }

func (r *rig) Dial(ctx context.Context) (net.Conn, error) {
	r.dials.Add(1)
	return new(net.Dialer).DialContext(ctx, "tcp", r.server.Addr().String())
}

func (r *rig) Decide(request verdict.Request) verdict.Decision {
	switch {
	case request.Host != site:
		return verdict.Deny(policy.NameMismatch, site)
	case r.revoked.Load() || strings.HasPrefix(request.Path, "/no"):
		return verdict.Deny(policy.RequestNotGranted, site)
	}
	return verdict.Decision{Verdict: policy.Verdict{Allowed: true, ByRef: strings.HasSuffix(request.Path, "/git-receive-pack")}}
}

func (r *rig) Allowed(request verdict.Request) { r.record("allowed", request.Method, request.Path) }

func (r *rig) Denied(request verdict.Request, decision verdict.Decision) ledger.Denial {
	r.record(decision.Reason, request.Method, request.Path)
	return ledger.Denial{Host: site, Reason: string(policy.DenyRule)}
}

func (r *rig) Warn(problem policy.Problem) { r.record(problem.Code, "", "") }

func (r *rig) record(what any, method, path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, strings.TrimSpace(fmt.Sprint(what, " ", method, " ", path)))
}

func (r *rig) expectRecords(want ...string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.records, want) {
		r.Errorf("recorded %q, want %q", r.records, want)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatal("waited in vain for " + what)
		}
	}
}

func (r *rig) awaitSessionEnd() {
	r.Helper()
	r.eventually("the session's end", func() bool { return r.served.Load() > 0 })
}

func (r *rig) revoke() {
	r.revoked.Store(true)
	r.review()
}

func (r *rig) review() {
	r.mu.Lock()
	sessions := slices.Clone(r.sessions)
	r.mu.Unlock()
	for _, session := range sessions {
		session.Review()
	}
}

func (r *rig) connect() net.Conn {
	conn := must(net.Dial("tcp", r.front.Addr().String()))
	_ = conn.SetDeadline(time.Now().Add(patience))
	r.Cleanup(func() { conn.Close() })
	return conn
}

// raw sends text on a new HTTP/1 connection.
func (r *rig) raw(text string) (net.Conn, *bufio.Reader) {
	conn := r.connect()
	if r.encrypted {
		conn = tls.Client(conn, &tls.Config{ServerName: site, RootCAs: r.clientRoots})
	}
	must(io.WriteString(conn, text))
	return conn, bufio.NewReader(conn)
}

func (r *rig) request(method, target string, body io.Reader) *http.Request {
	scheme := map[bool]string{false: "http://", true: "https://"}[r.encrypted]
	return must(http.NewRequest(method, scheme+site+target, body))
}

func (r *rig) do(request *http.Request) *http.Response {
	r.Helper()
	response, err := r.client.Do(request)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { response.Body.Close() })
	return response
}

func (r *rig) get(target string) *http.Response {
	r.Helper()
	return r.do(r.request("GET", target, nil))
}

// expect checks an answer's status and its whole body.
func (r *rig) expect(response *http.Response, status int, body string) {
	r.Helper()
	got, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || string(got) != body {
		r.Errorf("got %d %q (%v), want %d %q", response.StatusCode, got, err, status, body)
	}
}

// expectNext reads just as much as it wants.
func (r *rig) expectNext(from io.Reader, want string) {
	r.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
		r.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

func echoTarget(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Method, " ", r.Host, r.RequestURI)
}

func flush(w http.ResponseWriter, text string) {
	fmt.Fprint(w, text)
	_ = http.NewResponseController(w).Flush()
}

// hold starts an answer, and never ends it.
func hold(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	flush(w, "start")
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// switchAndEcho agrees to any upgrade, asked for or not.
func switchAndEcho(w http.ResponseWriter, _ *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err == nil {
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, conn)
	}
}

func upgrade(target, protocol string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: " + site + "\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
}
