package source

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/postern/postern/internal/network/trust"
)

const (
	maxRetries = 3
	maxHeader  = 256 << 10
)

// transport sends each single request, be it to the registry, to its token server or after a redirect.
type transport struct {
	base *http.Transport
	// loopback says that the registry is on loopback.
	loopback   bool
	proxied    bool
	patience   time.Duration
	keepSecret func(...string)
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func newTransport(options Options, loopback bool, keepSecret func(...string)) (*transport, error) {
	var roots *x509.CertPool // nil is the host's, loaded on first use
	if options.UpstreamCA != nil {
		extra, err := trust.Parse(options.UpstreamCA)
		if err != nil {
			return nil, invalid("the upstream certificates cannot be used: %v", err)
		}
		if roots, err = trust.Roots(extra); err != nil {
			return nil, err
		}
	}
	base := &http.Transport{
		Proxy: func(request *http.Request) (*url.URL, error) {
			if loopback && isLoopback(request.URL.Hostname()) {
				return nil, nil
			}
			return options.Proxy, nil
		},
		DialContext:            dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:    options.patience,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeader,
	}
	return &transport{base: base, loopback: loopback, proxied: options.Proxy != nil, patience: options.patience, keepSecret: keepSecret}, nil
}

// dial lets no name server send localhost elsewhere.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	if strings.HasPrefix(address, "localhost:") {
		dialer.Control = func(_, resolved string, _ syscall.RawConn) error {
			if host, _, _ := net.SplitHostPort(resolved); !isLoopback(host) {
				return errors.New("localhost is not a loopback address here")
			}
			return nil
		}
	}
	return dialer.DialContext(ctx, network, address)
}

func (t *transport) close() { t.base.CloseIdleConnections() }

// client retries after a timeout, a lost connection, a rate limit and a server's error.
func (t *transport) client() *http.Client {
	policy := &retry.GenericPolicy{
		Retryable: func(response *http.Response, err error) (bool, error) {
			if errors.Is(err, io.EOF) || errors.As(err, new(silence)) {
				return true, nil
			}
			return retry.DefaultPredicate(response, err)
		},
		Backoff: retry.ExponentialBackoff(t.patience/100, 2, 0.1), MaxWait: t.patience / 3, MaxRetry: maxRetries,
	}
	return &http.Client{Transport: &retry.Transport{Base: t, Policy: func() retry.Policy { return policy }}}
}

// silence is the error for a server that sent nothing for this long.
type silence time.Duration

func (s silence) Error() string { return fmt.Sprintf("no answer for %v", time.Duration(s)) }

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	mayBePlain := t.loopback && isLoopback(request.URL.Hostname())
	if request.URL.Scheme == "http" && !mayBePlain {
		return nil, plainHTTP(short(request.URL.Host))
	}
	_, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	t.keepSecret(token)

	ctx, cancel := context.WithCancelCause(request.Context())
	watch := &watchedBody{cancel: cancel, patience: t.patience}
	watch.timer = time.AfterFunc(t.patience, func() { cancel(silence(t.patience)) })
	response, err := t.base.RoundTrip(request.WithContext(ctx))
	watch.timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	watch.body, response.Body = response.Body, watch
	return response, nil
}

// watchedBody cancels its request when one Read takes too long. The reader's own time does not count.
type watchedBody struct {
	body     io.ReadCloser
	timer    *time.Timer
	cancel   context.CancelCauseFunc
	patience time.Duration
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.patience)
	defer w.timer.Stop()
	return w.body.Read(p)
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
