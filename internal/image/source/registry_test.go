package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/trust"
	"github.com/postern/postern/internal/text/reference"
)

const content = "the content of the layer"

var layerDigest = digestOf([]byte(content))

// repository serves an image of content, with the tag v1.
func repository(change ...func(parts)) http.HandlerFunc {
	f := files{}
	f[blobName("v1")] = f[blobName(f.image(content, plain, change...)["digest"])]
	return func(w http.ResponseWriter, r *http.Request) {
		if data, ok := f[blobName(path.Base(r.URL.Path))]; ok {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(data))
		} else {
			http.NotFound(w, r)
		}
	}
}

// withLayer is a repository whose layer is served by handler.
func withLayer(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, layerDigest) {
			handler(w, r)
		} else {
			repository()(w, r)
		}
	}
}

// serve returns the address of a plain HTTP server on loopback.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// behindProxy returns options with a proxy that takes every host to this server.
func behindProxy(t *testing.T, start func(*httptest.Server), handler http.HandlerFunc) Options {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(server)
	t.Cleanup(server.Close)
	options := optionsFor(t)
	if server.TLS != nil {
		options.UpstreamCA = trust.Encode(server.Certificate()) // for example.com
	}
	options.Proxy = &url.URL{Scheme: "http", User: url.UserPassword("ci", "proxy-secret"), Host: serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			handler(w, r)
			return
		}
		far := must(net.Dial("tcp", server.Listener.Addr().String()))
		near, _, err := http.NewResponseController(w).Hijack()
		check(err)
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		_, _ = io.Copy(near, far)
	})}
	return options
}

func impatient(t *testing.T) Options {
	options := optionsFor(t)
	options.patience = 300 * time.Millisecond
	return options
}

func TestARegistrysImageIsFoundByTagOrDigest(t *testing.T) {
	host, options := serve(t, repository()), optionsFor(t)
	digest := pull(t, host+"/app:v1", options).gives(content).digest
	pull(t, host+"/app@"+digest, options).gives(content)
	pull(t, strings.Replace(host, "127.0.0.1", "localhost", 1)+"/app:v1", options).gives(content)
	pull(t, host+"/app:v2", options).fails(code.ImageNotFound, "app:v2")
}

func TestARegistryCannotAnswerWithAnotherManifest(t *testing.T) {
	other := digestOf(nil)
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "announced") {
			w.Header().Set("Docker-Content-Digest", other)
		}
		r.URL.Path = strings.NewReplacer(other, "v1", "announced", "v1").Replace(r.URL.Path)
		repository()(w, r)
	})
	pull(t, host+"/app@"+other, optionsFor(t)).fails(code.DigestMismatch, "the manifest")
	pull(t, host+"/app:announced", optionsFor(t)).fails(code.DigestMismatch, "the manifest")
}

func TestAnAnswerWithoutEndIsRefused(t *testing.T) {
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1<<16))
		}
	}
	pull(t, serve(t, endless)+"/app:v1", optionsFor(t)).fails(code.TooLarge, "the manifest")
	pull(t, serve(t, withLayer(endless))+"/app:v1", optionsFor(t)).fails(code.DigestMismatch, "more than")
}

func TestOnlyLoopbackMayUsePlainHTTP(t *testing.T) {
	options := behindProxy(t, (*httptest.Server).StartTLS, repository())
	pull(t, "example.com/app:v1", options).gives(content)
	options.UpstreamCA = nil
	pull(t, "example.com/app:v1", options).fails(code.ImageUnavailable, "certificate", "--upstream-ca").hides("proxy-secret")
	pull(t, "example.com/app:v1", behindProxy(t, (*httptest.Server).Start, repository())).fails(code.ImageUnavailable, "plain HTTP")

	for _, target := range []string{"example.com", serve(t, repository())} {
		options = behindProxy(t, (*httptest.Server).StartTLS, func(w http.ResponseWriter, r *http.Request) {
			if r.TLS == nil {
				repository()(w, r)
			} else {
				http.Redirect(w, r, "http://"+target+r.URL.Path, http.StatusFound)
			}
		})
		pull(t, "example.com/app:v1", options).fails(code.ImageUnavailable, "plain HTTP")
	}
}

func TestAForeignLayersURLIsNeverRequested(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the URL was requested") })
	foreign := func(p parts) { p.layer["urls"] = []string{"http://" + elsewhere} }
	pull(t, serve(t, repository(foreign))+"/app:v1", optionsFor(t)).gives(content)
	missing := func(p parts) { p.layer["digest"] = digestOf(nil) }
	pull(t, serve(t, repository(foreign, missing))+"/app:v1", optionsFor(t)).fails(code.ImageNotFound, "foreign layer")
}

func TestAFailedRequestIsRetriedAFewTimes(t *testing.T) {
	for _, c := range []struct {
		status, requests int32
		code, words      string
	}{
		{http.StatusBadGateway, 1 + maxRetries, code.ImageUnavailable, "502 Bad Gateway: slow\\x1b down"},
		{http.StatusTooManyRequests, 1 + maxRetries, code.ImageUnavailable, "higher limit by logging in"},
		{http.StatusNotFound, 1, code.ImageNotFound, "no blob"},
	} {
		var requests atomic.Int32
		host := serve(t, withLayer(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) > 2*c.requests-1 {
				repository()(w, r)
				return
			}
			http.Error(w, `{"errors": [{"message": "slow\u001b down"}]}`, int(c.status))
		}))
		options := optionsFor(t)
		options.patience = 2 * time.Second
		pull(t, host+"/app:v1", options).fails(c.code, c.words)
		if requests.Load() != c.requests {
			t.Errorf("%d: got %d requests, want %d", c.status, requests.Load(), c.requests)
		}
		pull(t, host+"/app:v1", options).gives(content)
	}
}

// startOfLayer sends a part of the layer.
func startOfLayer(w http.ResponseWriter) {
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	fmt.Fprint(w, content[:5])
	w.(http.Flusher).Flush()
}

func TestABrokenDownloadIsContinued(t *testing.T) {
	for _, c := range []struct{ stalls, ranges bool }{{false, true}, {false, false}, {true, true}} {
		host := serve(t, withLayer(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Header.Get("Range") != "bytes=5-":
				startOfLayer(w)
				if c.stalls {
					<-r.Context().Done()
				}
			case c.ranges:
				repository()(w, r)
			default:
				fmt.Fprint(w, content)
			}
		}))
		pull(t, host+"/app:v1", impatient(t)).gives(content)
	}
	host := serve(t, withLayer(func(w http.ResponseWriter, _ *http.Request) { startOfLayer(w) }))
	pull(t, host+"/app:v1", optionsFor(t)).fails(code.ImageUnavailable, "unexpected EOF")
}

func TestAStalledRegistryTimesOut(t *testing.T) {
	for words, handler := range map[string]http.HandlerFunc{
		"no answer for": withLayer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		"did not send the manifest": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				fmt.Fprint(w, " ")
				w.(http.Flusher).Flush()
				time.Sleep(10 * time.Millisecond)
			}
		},
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			pull(t, serve(t, handler)+"/app:v1", impatient(t)).fails(code.ImageUnavailable, words)
		})
	}
}

func TestCancellingEndsADownload(t *testing.T) {
	options := optionsFor(t)
	options.patience = time.Hour
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ref := must(reference.Parse(serve(t, withLayer(func(w http.ResponseWriter, r *http.Request) {
		startOfLayer(w)
		<-r.Context().Done()
	})) + "/app:v1"))
	image := must(Open(ctx, ref, options))
	defer image.Close()
	err := image.Layers[0].Read(ctx, func(int64) { cancel() }, func(io.Reader) error { return nil })
	if _, again := Open(ctx, ref, options); !errors.Is(err, context.Canceled) || !errors.Is(again, context.Canceled) {
		t.Errorf("got %v and %v", err, again)
	}
}
