package httpproxy

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
)

func finalAnswer(in *bufio.Reader) *http.Response {
	for {
		if response := must(http.ReadResponse(in, nil)); response.StatusCode >= 200 {
			return response
		}
	}
}

func unreachable(t *testing.T) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the server got %s %s", r.Method, r.RequestURI) }
}

func TestRefusalLeavesTheConnectionUsable(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, echoTarget)
		response := r.do(r.request("POST", "/no?secret", strings.NewReader("GET /smuggled HTTP/1.1\r\n\r\n")))
		r.expect(response, 403, refusal)
		if got := response.Header.Get("Postern-Denied"); got != "request-not-granted" {
			t.Errorf("got Postern-Denied: %s", got)
		}
		r.expect(r.get("/yes"), 200, "GET "+site+"/yes")
		r.stop()
		r.expectRecords("request-not-granted POST /no", "allowed GET /yes")
		if r.served.Load() != 1 {
			t.Errorf("the client needed %d connections", r.served.Load())
		}
	})
}

func TestRequestsThatAServerMightReadDifferentlyAreRefused(t *testing.T) {
	const host = " HTTP/1.1\r\nHost: " + site
	for text, want := range map[string]string{
		"GET https://" + site + "/no" + host:                 "request-not-granted GET /no",
		"GET https://other.example/" + host:                  "name-mismatch GET /",
		"GET https:yes" + host:                               "request-not-granted GET https:yes",
		"CONNECT " + site + host:                             "request-not-granted CONNECT /",
		"WEBSOCKET /" + host:                                 "request-not-granted WEBSOCKET /",
		"delete /" + host:                                    "request-not-granted delete /",
		"GET /a#b" + host:                                    "request-not-granted GET /a#b",
		"GET /" + host + "\r\nx-http-method-override: PATCH": "request-not-granted GET /",
		"GET /" + host + "\r\nX_HTTP_METHOD: PATCH":          "request-not-granted GET /",
		"GET /" + host + "\r\nX-Method-Override:":            "request-not-granted GET /",
		"GET /" + host + "\r\nX-Original-URL: /no":           "request-not-granted GET /",
	} {
		r := newRig(t, http1, unreachable(t))
		_, in := r.raw(text + "\r\n\r\n")
		if response := finalAnswer(in); response.StatusCode != http.StatusForbidden {
			t.Errorf("%q got %s", text, response.Status)
		}
		r.expectRecords(want)
	}

	// An HTTP/2 path can hold a space, which would end it in HTTP/1.
	r := newRig(t, modes["HTTP2 to HTTP1"], unreachable(t))
	request := r.request("GET", "/", nil)
	request.URL.Opaque = "/a b"
	r.do(request)
	r.expectRecords("request-not-granted GET /a b")
}

func TestUnverifiedServerGetsNoRequest(t *testing.T) {
	for _, m := range []mode{http1, http2} {
		r := newRig(t, m, unreachable(t))
		r.mu.Lock()
		r.serverRoots = r.clientRoots
		r.mu.Unlock()
		response := r.get("/")
		body := string(must(io.ReadAll(response.Body)))
		if response.StatusCode != http.StatusBadGateway || response.Header.Get("Postern-Denied") != "server-not-verified" ||
			!strings.Contains(body, "unknown authority") || !strings.Contains(body, "--upstream-ca") {
			t.Errorf("got %s %v %q", response.Status, response.Header, body)
		}
		r.expectRecords("SERVER_NOT_VERIFIED", "server-not-verified GET /")
	}
}

func TestClientThatRejectsTheCertificateIsRecorded(t *testing.T) {
	for name, c := range map[string]struct {
		serverName string
		trusts     bool
		idle       time.Duration
		want       []string
	}{
		"alert":           {site, false, 0, []string{"certificate-rejected"}},
		"pin":             {site, true, 0, []string{"certificate-rejected"}},
		"another name":    {"other.example", true, 0, []string{"name-mismatch"}},
		"idle preconnect": {site, true, 2 * pinTime, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, http2, unreachable(t))
			config := &tls.Config{ServerName: c.serverName, RootCAs: x509.NewCertPool(), NextProtos: alpn(true)}
			if c.trusts {
				config.RootCAs = r.clientRoots
			}
			conn := tls.Client(r.connect(), config)
			_ = conn.Handshake()
			time.Sleep(c.idle)
			conn.Close()
			r.awaitSessionEnd()
			r.expectRecords(c.want...)
		})
	}
}

func TestWhatIsNotHTTPIsRecorded(t *testing.T) {
	const get = "GET /no HTTP/1.1\r\nHost: " + site + "\r\n"
	for _, m := range []mode{plain, http1} {
		for _, text := range []string{"SSH-2.0-OpenSSH\r\n", "\x00\x01", "\x16not a handshake", get + "Host: other\r\n\r\n",
			get + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", get + "A: " + strings.Repeat("a", 2*maxRequestHeader)} {
			r := newRig(t, m, unreachable(t))
			conn, _ := r.raw(text)
			_ = closeWrite(conn)
			r.awaitSessionEnd()
			r.expectRecords("request-not-granted")
		}
		r := newRig(t, m, unreachable(t))
		r.raw(get + "\r\nSSH-2.0-OpenSSH\r\n")
		r.awaitSessionEnd()
		r.expectRecords("request-not-granted GET /no", "request-not-granted")
	}
}

func TestAnOrdinaryCloseIsNoDenial(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, echoTarget)
		r.expect(r.get("/"), 200, "GET "+site+"/")
		r.eventually("the session's end", func() bool {
			r.client.CloseIdleConnections()
			return r.served.Load() > 0
		})
		r.expectRecords("allowed GET /")
	})
}

func TestReviewEndsWhatIsNoLongerAllowed(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, hold)
		body := r.get("/").Body
		r.review()
		r.expectNext(body, "start")
		r.expectRecords("allowed GET /")
		r.revoke()
		if _, err := io.ReadAll(body); err == nil || strings.Contains(err.Error(), "deadline") {
			t.Errorf("the answer ended with %v", err)
		}
		r.expectRecords("allowed GET /", "request-not-granted GET /")
	})
	r := newRig(t, http1, switchAndEcho)
	_, in := r.raw(upgrade("/", "websocket"))
	r.expect(must(http.ReadResponse(in, nil)), http.StatusSwitchingProtocols, "")
	r.revoke()
	r.awaitSessionEnd()
}

func TestServeLeavesNoGoroutine(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, hold)
		answer := r.get("/").Body
		r.expectNext(answer, "start")
		body, send := io.Pipe()
		go fmt.Fprint(send, "start")
		upload := r.do(r.request("POST", "/", body)).Body
		r.raw("GET")
		r.stop()
		send.Close()
		answer.Close()
		upload.Close()
		r.eventually("the goroutines' end", func() bool {
			stacks := make([]byte, 1<<20)
			text := string(stacks[:runtime.Stack(stacks, true)])
			return !strings.Contains(text, "net/http.") && !strings.Contains(text, "httpproxy.(*Session)")
		})
		if !r.proxy.busyConns.TryAcquire(maxBusyConns) || !r.proxy.admitted.TryAcquire(maxForwarded+maxWaiting) {
			t.Error("a connection or a request is still counted")
		}
	})
}

func TestHeadersAreBounded(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, func(w http.ResponseWriter, in *http.Request) {
			w.Header().Set("A", strings.Repeat("a", len(in.URL.Path)*maxResponseHeader*3/4))
		})
		r.expect(r.get("/"), 200, "")
		r.expect(r.get("/a"), 502, "postern: no valid answer from "+site+"\n")
		request := r.request("GET", "/", nil)
		for range maxRequestFields + 1 {
			request.Header.Add("A", "a")
		}
		r.expect(r.do(request), 431, "postern: denied: a request can have 256 headers\n")
	})
}

func TestAnnouncedTrailersAreBounded(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, echoTarget)
		announcing := func(count int) *http.Request {
			request := r.request("POST", "/", io.MultiReader(strings.NewReader("body")))
			request.Trailer = http.Header{}
			for n := range count {
				request.Trailer.Set(fmt.Sprint("T", n), "")
			}
			return request
		}
		r.expect(r.do(announcing(100)), 200, "POST "+site+"/")
		if !m.clientHTTP2 {
			r.expect(r.do(announcing(maxRequestFields+1)), 431, "postern: denied: a request can have 256 headers\n")
			return
		}
		if response, err := r.client.Do(announcing(maxRequestFields + 1)); err == nil {
			response.Body.Close()
			t.Fatalf("net/http got the request, and answered %s", response.Status)
		}
		r.awaitSessionEnd()
		r.expectRecords("allowed POST /", "request-not-granted")
	})
}

func TestRequestsPastTheBoundWaitAndThenAreRefused(t *testing.T) {
	r := newRig(t, http2, hold)
	r.mu.Lock()
	r.proxy.forwarded, r.proxy.admitted = semaphore.NewWeighted(1), semaphore.NewWeighted(2)
	r.mu.Unlock()
	first := r.get("/")
	answers := make(chan *http.Response)
	for range 2 {
		go func() { answers <- must(r.client.Do(r.request("GET", "/", nil))) }()
	}
	r.expect(<-answers, 503, "postern: denied: a run can have 256 requests under way\n")
	r.expectRecords("allowed GET /", "limit GET /")
	first.Body.Close()
	r.expectNext((<-answers).Body, "start")
}

func TestAnHTTP1ConnectionReservesNoStreams(t *testing.T) {
	for m, free := range map[mode]int64{plain: maxBusyConns, http1: maxBusyConns, http2: maxBusyConns - 1} {
		r := newRig(t, m, hold)
		r.get("/")
		if !r.proxy.busyConns.TryAcquire(free) || r.proxy.busyConns.TryAcquire(1) {
			t.Errorf("%+v: want room for just %d more connections with many streams", m, free)
		}
	}
}

func TestAPushPastTheBoundWaits(t *testing.T) {
	r := newRig(t, http2, echoTarget)
	r.proxy.pushes.TryAcquire(maxPushes)
	answers := make(chan *http.Response)
	go func() {
		answers <- must(r.client.Do(r.request("POST", "/git-receive-pack", strings.NewReader("0000"))))
	}()
	r.eventually("the push to wait", func() bool { return !r.proxy.pushes.TryAcquire(0) }) // which fails only behind a waiter
	r.expectRecords()
	r.proxy.pushes.Release(1)
	r.expect(<-answers, 200, "POST "+site+"/git-receive-pack")
	r.eventually("the slot's release", func() bool { return r.proxy.pushes.TryAcquire(1) })
}
