//go:build integration

package requests

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

const realToken = "ghp_Zq81LmXw4Tb7Rk2Vn9Cs5Hy3Jd6Pf0GaUe4N"

// mirror is an origin that records each request's credentials, and sends realToken back in the way that the path names.
type mirror struct{ origin }

// newMirror also sets TOKEN for postern, and URL for the command.
func newMirror(h *harness.Host) *mirror {
	m := &mirror{origin{Host: h}}
	m.serve(m.ServeHTTP)
	h.Env = append(h.Env, "TOKEN="+realToken)
	return m
}

func (m *mirror) grant() string { return "--allow " + m.name + " --env URL --write ." }
func (m *mirror) flags() string { return m.grant() + " --secret TOKEN@" + m.name }

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	credentials := strings.Join(slices.Concat(r.Header["Authorization"], r.Header["X-Api-Key"], r.Header["Private-Token"]), "|")
	m.record(credentials)
	control, header := http.NewResponseController(w), w.Header()
	switch r.URL.Path {
	case "/echo":
		body, _ := io.ReadAll(r.Body)
		m.record(r.UserAgent() + " " + r.URL.RawQuery + " " + string(body))
	case "/challenge":
		if credentials == "" {
			header.Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, credentials)
	case "/head":
		header.Set("Link", realToken)
		w.WriteHeader(http.StatusEarlyHints)
		header.Set("Trailer", "Announced")
		fmt.Fprintln(w, "body")
		_ = control.Flush() // With a Content-Length, curl would not wait for the trailers.
		header.Set("Announced", realToken)
		header.Set(http.TrailerPrefix+"Unannounced", realToken)
	case "/bytewise":
		for _, c := range realToken {
			fmt.Fprintf(w, "%c", c)
			_ = control.Flush()
			time.Sleep(time.Millisecond)
		}
	case "/encoded":
		fmt.Fprintf(w, "%s %x", inBase64(realToken), realToken)
	case "/gzip", "/br":
		header.Set("Content-Encoding", r.URL.Path[1:])
		packer := gzip.NewWriter(w)
		fmt.Fprint(packer, realToken)
		_ = packer.Close()
	case "/file":
		http.ServeContent(w, r, "file.txt", time.Time{}, strings.NewReader(realToken))
	case "/status":
		sendRaw(control, "HTTP/1.1 200 "+realToken+"\r\nConnection: close\r\n\r\n")
	case "/malformed":
		sendRaw(control, "HTTP/1.1 200 OK\r\n"+realToken+"\r\n\r\n")
	case "/socket":
		extensions := strings.Repeat("Sec-WebSocket-Extensions: permessage-deflate\r\n", len(r.Header["Sec-Websocket-Extensions"]))
		sendRaw(control, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+extensions+"\r\n"+
			"\x01\x14"+realToken[:20]+"\x80\x14"+realToken[20:])
	}
}

func sendRaw(control *http.ResponseController, text string) {
	if conn, _, err := control.Hijack(); err == nil {
		fmt.Fprint(conn, text)
		_ = conn.Close()
	}
}
