package httpproxy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTargetGoesOutAsItCame(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, echoTarget)
		for _, target := range []string{"/@a%2Fb", "/a%2fb%41", "/a?", "/a?b;c=%zz&&z=1&a", "//a%2Fb", "/a/../b"} {
			r.expect(r.get(target), 200, "GET "+site+target)
		}
		if r.dials.Load() > 2 { // the first can expire on a slow machine
			t.Errorf("dialled %d times for one connection", r.dials.Load())
		}
	})
	r := newRig(t, http1, echoTarget)
	for sent, want := range map[string]string{`/a{"é"}|%2F`: `/a{"é"}|%2F`, "https://" + site + "/a%2F?b/c": "/a%2F?b/c",
		"https://" + site + "?a/b": "/?a/b"} {
		_, in := r.raw("GET " + sent + " HTTP/1.1\r\nHost: " + site + "\r\n\r\n")
		r.expect(must(http.ReadResponse(in, nil)), 200, "GET "+site+want)
	}
}

func TestHeadersAreNeitherAddedNorLost(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		answer := http.Header{"Content-Length": {"6"}, "Location": {"/no"}, "X-Unknown": {"a", "b"}}
		r := newRig(t, m, func(w http.ResponseWriter, in *http.Request) {
			if diff := cmp.Diff(http.Header{"Content-Length": {"4"}, "X-Unknown": {"c", "d"}}, in.Header); diff != "" {
				t.Error(diff)
			}
			for name, values := range answer {
				w.Header()[name] = values
			}
			w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
			w.WriteHeader(http.StatusFound)
			fmt.Fprint(w, "<html>")
		})
		request := r.request("POST", "/", strings.NewReader("body"))
		request.Header = http.Header{"User-Agent": {""}, "X-Unknown": {"c", "d"}}
		response := r.do(request)
		r.expect(response, http.StatusFound, "<html>")
		if diff := cmp.Diff(answer, response.Header); diff != "" {
			t.Error(diff)
		}
	})
}

func TestBothDirectionsStreamAndEndWithTrailers(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, func(w http.ResponseWriter, in *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			flush(w, "")
			for word := make([]byte, 3); ; flush(w, string(word)) {
				if _, err := io.ReadFull(in.Body, word); err != nil {
					break
				}
			}
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", in.Trailer.Get("Sum")+in.Trailer.Get("X-Http-Method"))
		})
		body, send := io.Pipe()
		request := r.request("POST", "/", body)
		request.Trailer = http.Header{"Sum": {"7"}, "X-Http-Method": {"DELETE"}}
		response := r.do(request)
		for _, word := range []string{"one", "two"} {
			fmt.Fprint(send, word)
			r.expectNext(response.Body, word)
		}
		send.Close()
		r.expect(response, 200, "")
		if got := response.Trailer.Get("Grpc-Status"); got != "7" {
			t.Errorf("got the trailer %q, want 7", got)
		}
	})
}

func TestAnswerOfKnownLengthIsNotHeldBack(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, func(w http.ResponseWriter, in *http.Request) {
			w.Header().Set("Content-Length", "100")
			hold(w, in)
		})
		r.expectNext(r.get("/").Body, "start")
	})
}

func TestBrokenAnswerBreaksTheClients(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		started := make(chan struct{})
		r := newRig(t, m, func(w http.ResponseWriter, _ *http.Request) {
			flush(w, "start")
			<-started
			panic(http.ErrAbortHandler)
		})
		body := r.get("/").Body
		r.expectNext(body, "start")
		close(started)
		if _, err := io.ReadAll(body); err == nil {
			t.Error("the answer seemed complete")
		}
	})
}

func TestTheServerDecidesOnContinue(t *testing.T) {
	r := newRig(t, http1, func(w http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/full" {
			w.WriteHeader(http.StatusInsufficientStorage)
			return
		}
		_, _ = w.Write(must(io.ReadAll(in.Body)))
	})
	const rest = " HTTP/1.1\r\nHost: " + site + "\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
	conn, in := r.raw("PUT /" + rest)
	r.expect(must(http.ReadResponse(in, nil)), http.StatusContinue, "")
	fmt.Fprint(conn, "body")
	r.expect(finalAnswer(in), 200, "body")

	_, in = r.raw("PUT /full" + rest)
	r.expect(finalAnswer(in), http.StatusInsufficientStorage, "")
	_, in = r.raw("PUT /no" + rest)
	r.expect(must(http.ReadResponse(in, nil)), 403, refusal)
}

func TestEarlyAnswerReachesAClientThatStillUploads(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, m, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		})
		body, send := io.Pipe()
		defer send.Close()
		go fmt.Fprint(send, "start")
		r.expect(r.do(r.request("POST", "/", body)), http.StatusRequestEntityTooLarge, "too large\n")
	})
}

func TestWebSocketIsAMethodOfItsOwn(t *testing.T) {
	for _, m := range []mode{plain, {encrypted: true, serverHTTP2: true}} {
		r := newRig(t, m, switchAndEcho)
		conn, in := r.raw(upgrade("/chat", "WebSocket"))
		r.expect(must(http.ReadResponse(in, nil)), http.StatusSwitchingProtocols, "")
		fmt.Fprint(conn, "frame")
		r.expectNext(in, "frame")
		conn.Close()
		r.awaitSessionEnd()
		r.expectRecords("allowed WEBSOCKET /chat")
	}
}

func TestNoOtherUpgradeMakesATunnel(t *testing.T) {
	r := newRig(t, plain, func(w http.ResponseWriter, in *http.Request) {
		if protocol := in.Header.Get("Upgrade"); protocol != "" {
			t.Errorf("the server was asked for %s", protocol)
		}
		switchAndEcho(w, in)
	})
	for _, text := range []string{upgrade("/", "h2c"), upgrade("/", "websocket, h2c"),
		strings.Replace(upgrade("/", "websocket"), "GET", "POST", 1)} {
		_, in := r.raw(text)
		r.expect(must(http.ReadResponse(in, nil)), 502, "postern: no valid answer from "+site+"\n")
	}
}

func TestABurstOfStreamsSharesOneConnectionToTheServer(t *testing.T) {
	r := newRig(t, http2, echoTarget)
	r.expect(r.get("/no"), 403, refusal)
	var group sync.WaitGroup
	for range 50 {
		group.Go(func() { r.expect(must(r.client.Do(r.request("GET", "/", nil))), 200, "GET "+site+"/") })
	}
	group.Wait()
	if r.dials.Load() > 2 {
		t.Errorf("dialled %d times", r.dials.Load())
	}
}
