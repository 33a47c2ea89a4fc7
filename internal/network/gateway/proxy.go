package gateway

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

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/hostdns"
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

func newProxy(u *url.URL) (*proxy, error) {
	if u == nil {
		return nil, nil
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16)
	if u.Scheme != "http" || u.Hostname() == "" || err != nil || port == 0 {
		// The URL is not repeated, as a mistyped one has its password anywhere.
		return nil, policy.Problem{
			Place: policy.Place{Flag: "--upstream-proxy"}, Code: code.InvalidValue,
			Message: "the upstream proxy is not an http:// URL with a host and a valid port",
			Hint:    "write it as http://[USER:PASSWORD@]HOST:PORT",
		}
	}
	p := &proxy{host: u.Hostname(), port: uint16(port)}
	if u.User != nil {
		password, _ := u.User.Password()
		p.authorization = "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)) + "\r\n"
	}
	return p, nil
}

// tunnel connects the server's end through the proxy. That is a conversation,
// and so has a goroutine.
func (f *flow) tunnel() {
	g := f.gateway
	host := f.dst.Addr().String()
	if names := g.names.of(f.dst.Addr()); len(names) > 0 {
		host = names[0] // A stand-in has just one.
	}
	target := net.JoinHostPort(host, strconv.Itoa(int(f.dst.Port())))
	var ctx context.Context
	ctx, f.cancel = context.WithTimeout(g.ctx, longDialTime)
	g.workers.Go(func() {
		fd, err := g.throughProxy(ctx, target)
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			g.warn(fmt.Sprintf("the upstream proxy %s did not connect to %s: %v", g.proxy.host, target, err),
				"check the proxy's address, its credentials and what it allows")
		}
		g.loop.do(func() {
			switch {
			case f.state == over && err == nil:
				reset(fd)
			case f.state == over:
			case err != nil:
				f.dialled(err)
			default:
				f.dialled(f.server.attach(fd))
			}
		})
	})
}

func (g *Gateway) throughProxy(ctx context.Context, target string) (int, error) {
	conn, err := g.dialProxy(ctx)
	if err != nil {
		return -1, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err := g.proxy.request(conn, target); err != nil {
		return -1, err
	}
	return detach(conn)
}

// dialProxy returns the first connection that any of the proxy's addresses accepts.
// Each has headStart before the next is dialled too, so a silent one hides no other.
func (g *Gateway) dialProxy(ctx context.Context) (*net.TCPConn, error) {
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
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), g.proxy.port))
		select {
		case outcomes <- outcome{conn, err}:
		case <-returned:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	last, pending := outcome{err: errors.New("its name does not resolve")}, 0
	for addr := range g.proxyAddrs {
		g.workers.Go(func() { dial(addr) })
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

// proxyAddrs yields the proxy's addresses. It looks up the IPv6 ones only if they are wanted.
func (g *Gateway) proxyAddrs(yield func(netip.Addr) bool) {
	if addr, err := netip.ParseAddr(g.proxy.host); err == nil {
		yield(addr)
		return
	}
	name, _ := policy.NormalizeName(g.proxy.host)
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		question := hostdns.Question{Name: cmp.Or(name, g.proxy.host), Type: kind}
		_, answer, _ := g.search(g.rules.Load().Network, question, g.upstream)
		for _, record := range answer.Records {
			if addr, ok := hostdns.Address(record); ok && !yield(addr) {
				return
			}
		}
	}
}

func (p *proxy) request(conn net.Conn, target string) error {
	head := "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n" + p.authorization + "\r\n"
	if _, err := io.WriteString(conn, head); err != nil {
		return err
	}
	for {
		switch status, err := readStatus(conn); {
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
// greeting may follow at once.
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
