package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// Registry is Debian's docker-registry, behind the lab's web server, which adds TLS.
type Registry struct {
	// Name is its name in the lab's DNS: registry.example for the first, then registry2.example and so on.
	Name string

	auth      Auth
	tokens    *tokenService
	transport *http.Transport
	server    *exec.Cmd
	forget    func()

	mu       sync.Mutex
	requests []string
}

var registries atomic.Int32

// StartRegistry starts an empty registry, whose files are in dir.
func StartRegistry(l *lab.Lab, dir string, auth Auth) (*Registry, error) {
	r := &Registry{Name: "registry.example", auth: auth}
	if n := registries.Add(1); n > 1 {
		r.Name = fmt.Sprintf("registry%d.example", n)
	}
	socket := dir + "/socket"
	r.transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	section, err := r.configureAuth(dir)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf("version: 0.1\nlog: {level: error}\nstorage: {filesystem: {rootdirectory: %s/data}}\n"+
		"http: {net: unix, addr: %s, relativeurls: true}\n%s\n", dir, socket, section)
	if err := os.WriteFile(dir+"/config.yml", []byte(config), 0o644); err != nil {
		return nil, err
	}
	var log strings.Builder
	r.server = exec.Command("docker-registry", "serve", dir+"/config.yml")
	r.server.Stderr = &log
	if err := r.server.Start(); err != nil {
		return nil, err
	}
	r.forget = l.DNS.Add(r.Name + " A " + lab.Web4)
	l.Web.Handle(r.Name+"/", r)
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("unix", socket); err == nil {
			return r, conn.Close()
		}
	}
	r.Stop()
	return nil, fmt.Errorf("docker-registry did not start: %s", &log)
}

// Stop ends the server, and takes its name out of the DNS.
func (r *Registry) Stop() {
	r.forget()
	// Both fail only because it is ending.
	_ = r.server.Process.Kill()
	_ = r.server.Wait()
}

// Requests returns each request so far as "METHOD PATH", without those of [Registry.Push].
func (r *Registry) Requests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// ServeHTTP lets a test serve the registry elsewhere too, as on loopback or behind a handler that breaks answers.
func (r *Registry) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	r.mu.Unlock()
	if r.tokens != nil && request.URL.Path == "/token" {
		r.tokens.ServeHTTP(out, request)
		return
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Name})
	proxy.Transport = r.transport
	proxy.ServeHTTP(out, request)
}

// Push uploads a layout as name, which is REPOSITORY:TAG, and returns it as a value of --image.
func (r *Registry) Push(l Layout, name string) (string, error) {
	repository, tag, _ := strings.Cut(name, ":")
	for _, blob := range append([]Descriptor{l.Config}, l.Layers...) {
		location, err := r.send(repository, http.MethodPost, "/v2/"+repository+"/blobs/uploads/", "", os.DevNull)
		if err == nil {
			_, err = r.send(repository, http.MethodPut, location+"&digest="+blob.Digest, "application/octet-stream", l.Blob(blob))
		}
		if err != nil {
			return "", err
		}
	}
	_, err := r.send(repository, http.MethodPut, "/v2/"+repository+"/manifests/"+tag, l.Manifest.MediaType, l.Blob(l.Manifest))
	return r.Name + "/" + name, err
}

func (r *Registry) send(repository, method, path, mediaType, file string) (location string, err error) {
	body, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer body.Close()
	request, err := http.NewRequest(method, "http://"+r.Name+path, body)
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", mediaType)
	request.SetBasicAuth(User, Password)
	if r.tokens != nil {
		request.Header.Set("Authorization", "Bearer "+r.tokens.sign(repository, "pull", "push"))
	}
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = errors.Join(err, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text))
	}
	return response.Header.Get("Location"), err
}
