package relay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/policy"
)

const (
	maxProxyHead = 16 << 10
	// headStart is the delay between connection attempts that RFC 8305 recommends.
	headStart = 250 * time.Millisecond
)

// proxy is an HTTP proxy that takes CONNECT.
type proxy struct {
	host string
	port uint16
	// authorization is a whole header line, or empty. It is a secret.
	authorization string
}

// ParseProxy reads the URL of an upstream proxy. Its error is a [policy.Problem].
func ParseProxy(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	// A path or a query is what an unescaped password turns into.
	if err != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" {
		u = &url.URL{} // Refused below, with a message that does not quote the text.
	}
	if _, err := newProxy(u); err != nil {
		return nil, err
	}
	return u, nil
}

// newProxy checks a proxy's URL. Its errors do not repeat the
// URL, as a mistyped one can have its password anywhere.
func newProxy(u *url.URL) (*proxy, error) {
	if u == nil {
		return nil, nil
	}
	invalid := func(message, hint string) error {
		return policy.Problem{Place: policy.Place{Flag: "--upstream-proxy"}, Code: code.InvalidValue, Message: message, Hint: hint}
	}
	if u.Scheme != "http" || u.Hostname() == "" {
		return nil, invalid("this is not the URL of an HTTP proxy",
			"write http://[USER:PASSWORD@]HOST[:PORT], and percent-encode the password")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16)
	if err != nil || port == 0 {
		return nil, invalid("the upstream proxy is not an http:// URL with a host and a valid port",
			"write it as http://[USER:PASSWORD@]HOST:PORT")
	}
	p := &proxy{host: u.Hostname(), port: uint16(port)}
	if u.User != nil {
		password, _ := u.User.Password()
		credentials := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		p.authorization = "Proxy-Authorization: Basic " + credentials + "\r\n"
	}
	return p, nil
}

// tunnel connects the server's end through the proxy. The CONNECT exchange
// blocks, so it runs in a goroutine.
func (f *flow) tunnel() {
	r := f.relay
	target := r.proxyTarget(f.Dst)
	var ctx context.Context
	ctx, f.cancel = context.WithTimeout(r.ctx, longDialTime)
	r.workers.Go(func() {
		fd := -1
		conn, err := r.throughProxy(ctx, target)
		if err == nil {
			fd, err = sock.Detach(conn)
		}
		r.loop.do(func() {
			switch {
			case f.state == over && err == nil:
				sock.Reset(fd)
			case f.state == over:
			case err != nil:
				f.dialled(err)
			default:
				f.dialled(f.server.attach(fd))
			}
		})
	})
}

// proxyTarget returns the host and port to ask the proxy for.
func (r *Relay) proxyTarget(dst netip.AddrPort) string {
	host := dst.Addr().String()
	if names := r.config.Resolver.Names(dst.Addr()); len(names) > 0 {
		host = names[0].Asked // A stand-in's first name is its full one.
	}
	return net.JoinHostPort(host, strconv.Itoa(int(dst.Port())))
}

// throughProxy returns a tunnel to target, and warns if the proxy gives none.
func (r *Relay) throughProxy(ctx context.Context, target string) (*net.TCPConn, error) {
	conn, err := r.dialProxy(ctx)
	if err == nil {
		err = r.proxy.connect(ctx, conn, target)
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		r.warn(fmt.Sprintf("the upstream proxy %s did not connect to %s: %v", r.proxy.host, target, err),
			"check the proxy's address, its credentials and what it allows")
	}
	return conn, err
}

// connect makes the CONNECT request, and closes conn if that fails or ctx ends first.
func (p *proxy) connect(ctx context.Context, conn net.Conn, target string) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	err := p.request(conn, target)
	inTime := stop()
	if !inTime {
		err = cmp.Or(err, ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

// dialProxy returns the first connection that any of the proxy's addresses accepts.
// Each has headStart before the next is dialled too, so a silent one hides no other.
func (r *Relay) dialProxy(ctx context.Context) (*net.TCPConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn *net.TCPConn
		err  error
	}
	outcomes, returned := make(chan outcome), make(chan struct{})
	defer close(returned)
	dial := func(addr netip.Addr) {
		dialer := net.Dialer{KeepAlive: keepAliveSeconds * time.Second}
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), r.proxy.port))
		select {
		case outcomes <- outcome{conn, err}:
		case <-returned:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	last, pending := outcome{err: errors.New("its name does not resolve")}, 0
	for addr := range r.config.Resolver.HostAddrs(r.proxy.host) {
		r.workers.Go(func() { dial(addr) })
		select {
		case last = <-outcomes:
		case <-time.After(headStart):
			pending++
		}
		if last.err == nil {
			break
		}
	}
	for ; last.err != nil && pending > 0; pending-- {
		last = <-outcomes
	}
	return last.conn, last.err
}

func (p *proxy) request(conn net.Conn, target string) error {
	head := "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n" + p.authorization + "\r\n"
	if _, err := io.WriteString(conn, head); err != nil {
		return err
	}
	for {
		status, err := readStatus(conn)
		switch {
		case err != nil:
			return err
		case status/100 == 2:
			return nil
		case status/100 != 1 || status == 101: // The other 1xx answers come before the final one.
			return fmt.Errorf("it answered with status %d", status)
		}
	}
}

// readStatus reads the head of one answer, a byte at a time, as the server's
// first bytes may follow at once.
func readStatus(conn net.Conn) (status int, err error) {
	var head []byte
	var next [1]byte
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if len(head) == maxProxyHead {
			return 0, errors.New("its answer is too long")
		}
		if _, err := conn.Read(next[:]); err != nil {
			return 0, fmt.Errorf("its answer broke off: %w", err)
		}
		head = append(head, next[0])
	}
	var minor int
	if _, err := fmt.Sscanf(string(head), "HTTP/1.%d %d", &minor, &status); err != nil {
		return 0, errors.New("its answer is not HTTP")
	}
	return status, nil
}
