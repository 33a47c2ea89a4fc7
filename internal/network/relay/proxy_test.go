package relay

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/policy"
)

func TestProxy(t *testing.T) {
	// The proxy answers with the target that it was given.
	listener := (&rig{t: t}).listener()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			request := must(http.ReadRequest(bufio.NewReader(conn)))
			status := 200
			if request.Header.Get("Proxy-Authorization") != "Basic bWU6c2VzYW1l" || request.Host == "edge.test:443" {
				status = 403
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\nVia: test\r\n\r\n")
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d sesame\r\nVia: test\r\n\r\n%s %s", status, request.Method, request.Host)
			_ = conn.Close()
		}
	}()
	r := newRig(t, "grants: [web.test, edge.test, 203.0.113.20]", func(c *Config) {
		c.Proxy = must(url.Parse("http://me:sesame@" + listener.Addr().String()))
	})
	equal(t, r.Lookup("web.test", dns.TypeA), "198.18.0.1")
	equal(t, r.Lookup("web.test", dns.TypeAAAA), "NOERROR")
	for _, host := range []string{"web.test", "203.0.113.20"} {
		equal(t, string(must(io.ReadAll(r.connect(host, 443)))), "CONNECT "+host+":443")
	}
	equal(t, r.Asked(), nil)

	equal(t, r.connect("198.18.0.9", 443), nil)
	equal(t, r.connect("web.test", 22), nil)
	r.WantDenials("198.18.0.9 tcp not-granted", "web.test tcp port-not-granted")

	equal(t, r.connect("edge.test", 443), nil)
	if message := r.Warnings.List()[0].Message; !strings.Contains(message, "403") || strings.Contains(message, "sesame") {
		t.Errorf("want the status and no password in %q", message)
	}
	problem, _ := errors.AsType[policy.Problem](r.Check(fixture.Network(t, `grants: ["udp://web.test:7"]`)))
	equal(t, problem.Code, code.HostUnsupported)
}

func TestBadProxyKeepsItsPassword(t *testing.T) {
	for _, text := range []string{
		"socks5://me:sesame@proxy.test", "me:sesame@proxy.test", "http://me:sesame@", "http://me:sesame%zz@proxy.test",
		"http://me:sesame@proxy.test:99999", "http://me:sesame@proxy.test:0",
		"http://me:sesame@proxy.test/path", "http://me:sesame@proxy.test?query",
	} {
		if _, err := ParseProxy(text); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	for _, text := range []string{"http://proxy.test", "http://me:sesame@proxy.test:3128/", "http://[::1]:3128"} {
		equal(t, must(ParseProxy(text)).String(), text)
	}
}
