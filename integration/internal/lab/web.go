package lab

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Readme is the text of README, the one file in /repo.git.
const Readme = "cloned from the lab\n"

// Web serves HTTP on ports 80 and 8080 and HTTPS on 443 and 8443, for any name:
//
//	/           "hello from HOST"
//	/bytes/N    N bytes
//	/repo.git   a git repository, over smart HTTP
//
// Tests may add routes, under a name of their own.
type Web struct {
	*http.ServeMux
	authority *authority
	sites     sync.Map // from a name to its handler

	mu       sync.Mutex
	requests []string
}

func newWeb(dir string) (*Web, error) {
	authority, err := newAuthority()
	if err != nil {
		return nil, err
	}
	git, err := gitServer(filepath.Join(dir, "git"))
	if err != nil {
		return nil, err
	}
	w := &Web{ServeMux: http.NewServeMux(), authority: authority}
	w.Handle("/repo.git/", git)
	w.HandleFunc("/{$}", func(out http.ResponseWriter, r *http.Request) {
		// An answer before the end of the request resets an HTTP/2 stream, which curl 7 takes for a failure.
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(out, "hello from", r.Host)
	})
	w.HandleFunc("/bytes/{n}", sendBytes)
	return w, nil
}

// Requests returns every request so far, as "HOST/PATH".
func (w *Web) Requests() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// Count returns the number of requests so far.
func (w *Web) Count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.requests)
}

// ServeHTTP records the request and routes it.
func (w *Web) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	w.requests = append(w.requests, r.Host+r.URL.Path)
	w.mu.Unlock()
	if site, ok := w.sites.Load(r.Host); ok {
		site.(http.Handler).ServeHTTP(out, r)
		return
	}
	w.ServeMux.ServeHTTP(out, r)
}

// Site sends every request for a name to handler, until remove is called. Unlike a route, it can be added again.
func (w *Web) Site(name string, handler http.Handler) (remove func()) {
	w.sites.Store(name, handler)
	return func() { w.sites.Delete(name) }
}

func (w *Web) serve() error {
	for _, port := range []string{":80", ":8080", ":443", ":8443"} {
		listener, err := net.Listen("tcp", port)
		if err != nil {
			return err
		}
		// Handshakes that postern cuts short are expected, and not worth a log line.
		server := &http.Server{Handler: w, ErrorLog: log.New(io.Discard, "", 0)}
		if strings.HasSuffix(port, "443") {
			server.TLSConfig = &tls.Config{GetCertificate: w.authority.certificate}
			background(func() error { return server.ServeTLS(listener, "", "") })
		} else {
			background(func() error { return server.Serve(listener) })
		}
	}
	return nil
}

func sendBytes(out http.ResponseWriter, r *http.Request) {
	left, err := strconv.Atoi(r.PathValue("n"))
	if err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	out.Header().Set("Content-Length", r.PathValue("n"))
	for block := make([]byte, 256<<10); left > 0 && err == nil; left -= len(block) {
		_, err = out.Write(block[:min(left, len(block))])
	}
}

func gitServer(root string) (http.Handler, error) {
	const script = `export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git init -q -b main "$1/source"
cd "$1/source"
cat >README
git add README
git -c user.name=Lab -c user.email=lab@git.example commit -q -m "Add a README"
git clone -q --bare . ../repo.git`
	if err := run(Readme, "sh", "-ec", script, "sh", root); err != nil {
		return nil, err
	}
	return GitBackend(root), nil
}

// GitBackend serves the repositories below root over smart HTTP.
func GitBackend(root string) http.Handler {
	return &cgi.Handler{
		Path: "/usr/bin/git",
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"},
	}
}
