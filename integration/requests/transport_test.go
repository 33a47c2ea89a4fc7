//go:build integration

package requests

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// origin is a server that records each request's method and target.
type origin struct {
	*harness.Host
	name string

	mu   sync.Mutex
	seen []string
}

// newOrigin also sets URL for the command. handler may be nil.
func newOrigin(t *testing.T, handler http.HandlerFunc) *origin {
	o := &origin{Host: harness.New(t)}
	o.serve(func(w http.ResponseWriter, r *http.Request) {
		o.record(r.Method + " " + r.RequestURI)
		if handler != nil {
			handler(w, r)
		}
	})
	return o
}

// serve gives the origin a new name in the lab.
func (o *origin) serve(handler http.HandlerFunc) {
	o.name = harness.NewID() + ".example"
	o.Records(o.name + " A " + lab.Web4)
	o.Env = append(o.Env, "URL=https://"+o.name)
	harness.Lab.Web.HandleFunc(o.name+"/", handler)
}

func (o *origin) record(request string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen = append(o.seen, request)
}

// rules returns flags that grant the origin with these rules only.
func (o *origin) rules(rules ...string) string {
	text := fmt.Sprintf(`network: {grants: [{host: %s, http: ["%s"]}]}`, o.name, strings.Join(rules, `", "`))
	return "--env URL -p " + o.Write("rules.yaml", text)
}

// whole returns flags that grant the origin without rules, so that nothing is decrypted.
func (o *origin) whole() string { return "--env URL --allow " + o.name }

// got checks the requests since the last call.
func (o *origin) got(want ...string) {
	o.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Equal(o.seen, want) {
		o.Errorf("the server got %q, want %q", o.seen, want)
	}
	o.seen = nil
}

func sendNow(w http.ResponseWriter, text string) {
	fmt.Fprint(w, text)
	_ = http.NewResponseController(w).Flush()
}

// The server answers with what it got, and the clients print what they get.
func TestBothSidesSeeWhatTheyWouldWithoutRules(t *testing.T) {
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["X-Unknown"], w.Header()["Set-Cookie"], w.Header()["Date"] = []string{"a", "b"}, []string{"a=1", "b=2"}, nil
		fmt.Fprintln(w, r.Proto, r.Method, r.Host, r.RequestURI, r.ContentLength, r.TransferEncoding, r.Header, string(body))
	})
	o.Write("lab.pem", o.Read(lab.CABundle))
	const script = `for version in --http1.1 --http2; do
			curl -sfi $version -H 'X-Unknown: c' -H 'X-Unknown: d' -d body "$URL/a?b;c=%zz" | sort -f | tr A-Z a-z
			curl -sfI $version $URL/ | sort -f | tr A-Z a-z
			curl -sf $version -X POST -H 'Content-Length: 0' $URL/
		done
		echo chunks | curl -sf --http1.1 -H Expect: -T - $URL/up
		curl -sf -d clear http://${URL#*//}/
		NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-lab.pem} node -e '
			fetch(process.env.URL, {method: "PUT", body: "node"}).then(r => r.text()).then(t => console.log(t.replace("Connection:[keep-alive] ", "")))'
		/usr/bin/python3 -c 'import http.client, os
c = http.client.HTTPSConnection(os.environ["URL"][8:]); c.request("PUT", "/", "python"); print(c.getresponse().read())'`
	direct := o.Sh(o.whole()+" --read .", script).Exits(0)
	direct.Says("http/1.1 post "+o.name+" /a?b;c=%zz 4", "http/2.0 post", "x-unknown: b", "content-length: ", "[chunked]")
	r := o.Sh(o.rules("GET,POST,PUT /**"), script)
	r.Prints(strings.TrimSpace(direct.Out))
	requests := 0
	for _, flow := range r.Network.Allowed {
		requests += flow.Requests
	}
	r.Expect(requests == 10, "10 requests to be counted, got %d", requests)
}

func TestARefusedRequestGetsA403AndNeverArrives(t *testing.T) {
	o := newOrigin(t, nil)
	for _, version := range []string{"--http1.1", "--http2"} {
		script := `curl -si ` + version + ` -d body $URL/issues | tr A-Z a-z`
		r := o.Sh(o.rules("GET /**"), script).Denied(o.name, "request-not-granted")
		for _, want := range []string{" 403", "postern-denied: request-not-granted", "--allow 'post https://" + o.name + "/issues'"} {
			r.Expect(strings.Contains(r.Stdout.Text, want), "%q in the answer", want)
		}
		o.got()
		o.Sh(o.rules("POST /issues"), script).Says(" 200")
		o.got("POST /issues")
	}
}

func TestARedirectGoesBackToTheClient(t *testing.T) {
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "/new", http.StatusFound)
		}
	})
	const script = `curl -so /dev/null -w '%{http_code} ' $URL/old; curl -sLo /dev/null -w '%{http_code}' $URL/old`
	o.Sh(o.rules("GET /old"), script).Prints("302 403")
	o.got("GET /old", "GET /old")
	o.Sh(o.rules("GET /old", "GET /new"), script).Prints("302 200")
	o.got("GET /old", "GET /old", "GET /new")
}

// The server sends each piece only once the command has printed the one before.
func TestAnAnswerIsStreamed(t *testing.T) {
	pieces := make(chan string, 1)
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", "10")
		}
		sendNow(w, "ready\n")
		select {
		case piece := <-pieces:
			sendNow(w, piece)
		case <-r.Context().Done():
		}
	})
	for _, client := range []string{
		"curl -sN --http1.1 $URL/open", "curl -sN --http2 $URL/open", "curl -sN --http1.1 $URL/sized", "curl -sN --http2 $URL/sized",
		`node -e 'fetch(process.env.URL).then(async r => { for await (const piece of r.body) process.stdout.write(piece) })'`,
	} {
		live := o.Start(o.rules("GET /**"), "sh", "-c", client)
		pieces <- "end\n"
		if line := live.Line(); line != "end" {
			t.Errorf("%s printed %q", client, line)
		}
		live.Wait().Exits(0)
	}
}

func TestGRPCCallsPass(t *testing.T) {
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		if r.URL.Path == "/lab.Echo/Missing" { // an error is one frame of headers
			w.Header().Set("Grpc-Status", "5")
			return
		}
		for piece := make([]byte, 1024); ; {
			n, err := r.Body.Read(piece)
			sendNow(w, string(piece[:n]))
			if err != nil {
				break
			}
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		w.Header().Set(http.TrailerPrefix+"Note", "last")
	})
	o.Python(o.rules("POST /lab.Echo/*"), `import grpc, queue
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())
large = os.urandom(1 << 20)
answer, call = channel.unary_unary("/lab.Echo/Say").with_call(large)
print(answer == large, dict(call.trailing_metadata()))
words = queue.Queue()
answers = channel.stream_stream("/lab.Echo/Chat")(iter(words.get, None))
for word in b"one", b"two":
    words.put(word); print(next(answers).decode())
words.put(None); assert not list(answers)
for method in "/lab.Echo/Missing", "/lab.Admin/Drop":
    print(channel.unary_unary(method).future(b"").code().name)`, o.name).
		Prints("True {'note': 'last'}\none\ntwo\nNOT_FOUND\nPERMISSION_DENIED")
	o.got("POST /lab.Echo/Say", "POST /lab.Echo/Chat", "POST /lab.Echo/Missing")
}

func TestAWebSocketNeedsItsOwnMethod(t *testing.T) {
	o := newOrigin(t, websocket.Server{Handler: func(conn *websocket.Conn) {
		for text := ""; websocket.Message.Receive(conn, &text) == nil; {
			_ = websocket.Message.Send(conn, text)
		}
	}}.ServeHTTP)
	const script = `import asyncio, websockets
async def chat():
    async with websockets.connect(f"wss://{sys.argv[1]}/chat") as peer:
        for text in "one", "two" * 100000:
            await peer.send(text); print(await peer.recv() == text)
asyncio.run(chat())`
	o.Python(o.rules("GET /chat"), script, o.name).Denied(o.name, "request-not-granted").Fails().Says("HTTP 403")
	o.got()
	o.Python(o.rules("WEBSOCKET /chat"), script, o.name).Prints("True\nTrue")
	o.got("GET /chat")
}

func TestAnUnverifiedServerGetsNoRequestAndNoSecret(t *testing.T) {
	o := newOrigin(t, nil)
	flags := o.rules("GET /") + " --secret TOKEN@" + o.name + " --upstream-ca "
	const script = `curl -si --http1.1 -H "Authorization: $TOKEN" $URL`
	o.Write("lab.pem", o.Read(lab.CABundle))
	o.Exec("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=other", "-keyout", "key", "-out", "other.pem").Exits(0)
	o.Env = append(o.Env, "TOKEN="+realToken, "SSL_CERT_FILE="+o.Path("other.pem"), "SSL_CERT_DIR="+o.Folder())
	o.Sh(flags+"other.pem", script).Denied(o.name, "server-not-verified").Warns("SERVER_NOT_VERIFIED", "unknown authority").
		Says("HTTP/1.1 502", "Postern-Denied: server-not-verified", "--upstream-ca FILE")
	said := o.Postern("run", "--allow", "GET https://"+o.name+"/", "--", "curl", "-so", "/dev/null", "https://"+o.name).Err
	if strings.Count(said, "--upstream-ca") != 1 || !strings.Contains(said, "unknown authority") {
		t.Errorf("want it said once, with the cause: %q", said)
	}
	o.got()
	o.Sh(flags+"lab.pem", script).Says("HTTP/1.1 200")
	o.got("GET /")
}
