package relay

import (
	"crypto/tls"
	"io"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/internal/fixture"
)

func get(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func connectTo(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

// http2Start is the preface and an empty SETTINGS frame.
const http2Start = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// http2Request is a HEADERS frame that holds only an :authority.
func http2Request(host string) string {
	return string([]byte{0, 0, byte(2 + len(host)), 1, 5, 0, 0, 0, 1, 1, byte(len(host))}) + host
}

func TestNameCheck(t *testing.T) {
	const (
		both      = `grants: ["web.test:*", "neighbour.test:*"]`
		byAddress = `grants: ["web.test:*", "203.0.113.10:*"]`
		proxied   = `grants: ["web.test:*", "edge.test:443", "203.0.113.20:443"]`
		denying   = "access: unrestricted, deny: [neighbour.test]"
	)
	for _, c := range []struct{ name, policy, sends, host, denial string }{
		{"granted", anyPort, get("WEB.test.:8080"), "web.test", ""},
		{"neighbour", anyPort, get("neighbour.test"), "", "neighbour.test 203.0.113.10 tcp name-mismatch"},
		{"granted neighbour", both, get("neighbour.test"), "neighbour.test", ""},
		{"address grant", byAddress, get("neighbour.test"), "web.test", ""},
		{"denied name", denying, get("neighbour.test"), "", "neighbour.test 203.0.113.10 tcp deny-rule"},
		{"other name", denying, get("edge.test"), "edge.test", ""},
		{"own address", anyPort, get("203.0.113.10:80"), "web.test", ""},
		{"other address", anyPort, get("203.0.113.66"), "", "203.0.113.66 203.0.113.10 tcp name-mismatch"},
		{"second host", anyPort, get("web.test\r\nHost: x.test"), "", "x.test 203.0.113.10 tcp name-mismatch"},
		{"endless head", anyPort, "GET /" + strings.Repeat("a", maxHeld), "", "203.0.113.10 tcp name-mismatch"},
		{"HTTP/2", anyPort, http2Start + http2Request("web.test"), "web.test", ""},
		{"tunnel", proxied, connectTo("edge.test:443"), "web.test", ""},
		{"tunnel to an address", proxied, connectTo("203.0.113.20:443"), "web.test", ""},
		{"tunnel to another port", proxied, connectTo("edge.test:22"), "", "edge.test 203.0.113.10 tcp name-mismatch"},
		{"tunnel by address", byAddress, connectTo("edge.test:22"), "web.test", ""},
		{"denied tunnel", denying, connectTo("neighbour.test:22"), "", "neighbour.test 203.0.113.10 tcp deny-rule"},
		{"unreadable tunnel", denying, connectTo("a@neighbour.test:22"), "", "a@neighbour.test 203.0.113.10 tcp name-mismatch"},
		{"other protocol", anyPort, "SSH-2.0-x\r\n", "web.test", ""},
		{"a word that waits", anyPort, "ping", "web.test", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.policy)
			client, server := r.pair("web.test")
			if c.denial == "" {
				carry(t, client, server, c.sends)
				equal(t, r.allowed()[0].Host, c.host)
				return
			}
			_, _ = io.WriteString(client, c.sends)
			wantReset(t, server, "")
			r.WantDenials(c.denial)
			equal(t, r.allowed(), nil)
		})
	}
}

func TestNameCheckOutlastsAnUnclearStart(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	carry(t, client, server, "G")
	must(io.WriteString(client, get("neighbour.test")[1:]))
	wantReset(t, server, "")
}

func TestHTTP2ClientMayWaitForTheServer(t *testing.T) {
	r := newRig(t, anyPort)
	for host, passes := range map[string]bool{"web.test": true, "neighbour.test": false} {
		client, server := r.pair("web.test")
		carry(t, client, server, http2Start)
		carry(t, server, client, "its settings")
		if passes {
			carry(t, client, server, http2Request(host))
			continue
		}
		must(io.WriteString(client, http2Request(host)))
		wantReset(t, server, "")
	}
	r.WantDenials("neighbour.test 203.0.113.10 tcp name-mismatch")
}

func TestLearningRecordsLateNamesAndTunnels(t *testing.T) {
	r := newRig(t, "", learning(t, anyPort))
	client, server := r.pair("web.test")
	carry(t, client, server, http2Start)
	carry(t, client, server, http2Request("neighbour.test"))
	client, server = r.pair("web.test")
	carry(t, client, server, connectTo("edge.test:22"))
	r.WantDenials("neighbour.test 203.0.113.10 tcp name-mismatch", "edge.test 203.0.113.10 tcp name-mismatch")
	_, denied, _ := r.config.Ledger.Report()
	equal(t, denied[1].Port, 22)
}

func TestNameCheckInTLS(t *testing.T) {
	r := newRig(t, anyPort)
	for name, passes := range map[string]bool{"web.test": true, "neighbour.test": false} {
		client, server := r.pair("web.test")
		go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
		_, err := server.Read(make([]byte, 1))
		equal(t, err == nil, passes)
	}
	r.WantDenials("neighbour.test 203.0.113.10 tcp name-mismatch")
}

func TestLearningRecordsAndLetsPass(t *testing.T) {
	r := newRig(t, "", learning(t, anyPort))
	equal(t, r.Lookup("neighbour.test", dns.TypeA), "203.0.113.10")
	for _, host := range []string{"web.test", "neighbour.test"} {
		client, server := r.pair("web.test")
		carry(t, client, server, get(host))
	}
	r.WantDenials("neighbour.test dns not-granted", "neighbour.test 203.0.113.10 tcp not-granted")
}

func TestAnUpdateChecksNamesThatDidNotMatter(t *testing.T) {
	for _, next := range []string{anyPort, "access: unrestricted, deny: [neighbour.test]"} {
		for _, c := range []struct {
			before, after string
			kept          bool
		}{
			{get("web.test"), "more", true},
			{"", get("web.test"), true},
			{get("neighbour.test"), "", false},
			{"", get("neighbour.test"), false},
			{"GET / HTTP/1.1\r\nHost: neighbour.test\r\n", "\r\n", false},
			{get("web.test\rx"), "", false},
		} {
			r := newRig(t, "access: unrestricted")
			client, server := r.pair("web.test")
			carry(t, client, server, c.before)
			equal(t, r.update(fixture.Network(t, next)), nil)
			if c.kept {
				carry(t, client, server, c.after)
				continue
			}
			_, _ = io.WriteString(client, c.after)
			wantReset(t, server, "")
		}
	}
}

func TestPaddingDoesNotOutlastTheNameCheck(t *testing.T) {
	long := strings.Repeat("a", 2*maxHeld)
	unknownFrame := "\x02\x00\x00\xff\x00\x00\x00\x00\x00" + long
	for _, padding := range []string{strings.Repeat("\r\n", maxHeld), "PROPFIND /" + long, http2Start + unknownFrame} {
		r := newRig(t, anyPort)
		client, server := r.pair("web.test")
		go func() { _, _ = io.WriteString(client, padding) }()
		if n, _ := io.CopyN(io.Discard, server, maxHeld+1); n > maxHeld {
			t.Errorf("%.12q went on past the limit", padding)
		}
		r.WantDenials("203.0.113.10 tcp name-mismatch")
	}
	client, server := newRig(t, anyPort).pair("web.test")
	go func() { _, _ = io.WriteString(client, "SET key "+long) }()
	must(io.CopyN(io.Discard, server, int64(len(long))))
}
