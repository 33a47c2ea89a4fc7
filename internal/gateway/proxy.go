package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/hostdns"
	"github.com/postern/postern/policy"
)

const maxProxyHead = 16 << 10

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
			Place: policy.Place{Flag: "--upstream-proxy"}, Code: "INVALID_VALUE",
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

func (g *Gateway) dialProxy(ctx context.Context) (conn *net.TCPConn, err error) {
	dial := func(addr netip.Addr) (*net.TCPConn, error) {
		dialer := net.Dialer{KeepAlive: keepAliveSeconds * time.Second}
		return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), g.proxy.port))
	}
	if addr, err := netip.ParseAddr(g.proxy.host); err == nil {
		return dial(addr)
	}
	name, _ := policy.NormalizeName(g.proxy.host)
	err = errors.New("its name does not resolve")
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		answer, _ := g.search(g.rules.Load().Network, hostdns.Question{Name: cmp.Or(name, g.proxy.host), Type: kind}, g.upstream)
		for _, record := range answer.Records {
			addr, _ := hostdns.Address(record)
			if conn, err = dial(addr); err == nil {
				return conn, nil
			}
		}
	}
	return nil, err
}

func (p *proxy) request(conn net.Conn, target string) error {
	if _, err := conn.Write([]byte("CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n" + p.authorization + "\r\n")); err != nil {
		return err
	}
	// A byte at a time, as the server's greeting may follow at once.
	var head []byte
	for next := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, next[0]) {
		if len(head) == maxProxyHead {
			return errors.New("its answer is too long")
		}
		if _, err := conn.Read(next); err != nil {
			return fmt.Errorf("its answer broke off: %w", err)
		}
	}
	var minor, status int
	if _, err := fmt.Sscanf(string(head), "HTTP/1.%d %d", &minor, &status); err != nil {
		return errors.New("its answer is not HTTP")
	}
	if status/100 != 2 {
		return fmt.Errorf("it answered with status %d", status)
	}
	return nil
}
