package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/reference"
)

const (
	manifestTypes = oci.MediaTypeImageIndex + ", " + oci.MediaTypeImageManifest + ", " + dockerIndex + ", " + dockerManifest
	// maxResumes bounds how often one download is continued after it broke off.
	maxResumes = 5
	// openWaits times the patience bounds the manifests and the configuration together, however slowly they come.
	openWaits = 6
)

// registry is one repository of a registry.
type registry struct {
	ref reference.Reference
	// base is the URL that manifests/ and blobs/ are under.
	base      url.URL
	client    *auth.Client
	transport *transport
	login     *login
	patience  time.Duration
}

func openRegistry(ctx context.Context, ref reference.Reference, options Options) (*Image, error) {
	r := &registry{ref: ref, patience: options.patience, login: &login{options: options, host: ref.Host}}
	r.base = url.URL{Scheme: "https", Host: ref.Host, Path: "/v2/" + ref.Repository}
	if ref.Host == reference.DockerHub {
		r.base.Host = "registry-1.docker.io"
	}
	var err error
	if r.transport, err = newTransport(options, isLoopback(r.base.Hostname()), r.login.keepSecret); err != nil {
		return nil, err
	}
	r.client = &auth.Client{Client: r.transport.client(), Credential: r.login.credential, Cache: auth.NewCache(), ClientID: "postern"}
	r.client.SetUserAgent("postern")

	limit := openWaits * r.patience
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	image, err := r.image(ctx)
	if err != nil {
		r.transport.close()
		if ctx.Err() != nil {
			err = problem(code.ImageUnavailable, "try again later", "%s did not send the manifest and the configuration within %v", ref.Host, limit)
		}
		return nil, err
	}
	image.release = r.transport.close
	return image, nil
}

func (r *registry) image(ctx context.Context) (*Image, error) {
	path := "manifests/" + cmp.Or(r.ref.Digest, r.ref.Tag)
	response, err := r.get(ctx, path, 0) //nolint:bodyclose // readDocument closes it
	speaksHTTP := errors.Is(err, http.ErrSchemeMismatch) || r.base.Port() == "" && errors.Is(err, syscall.ECONNREFUSED)
	if speaksHTTP && r.transport.loopback {
		r.base.Scheme = "http"
		response, err = r.get(ctx, path, 0) //nolint:bodyclose // as above
	}
	if err != nil {
		return nil, r.explain(err, "such image")
	}
	data, err := readDocument(&download{ctx: ctx, registry: r, path: path, body: response.Body}, "the manifest")
	if err != nil {
		return nil, err
	}
	digest := cmp.Or(r.ref.Digest, response.Header.Get("Docker-Content-Digest"))
	// The digest of a signed manifest of schema 1 leaves out the signature. resolve refuses that schema.
	signed := r.ref.Digest == "" && strings.HasSuffix(response.Header.Get("Content-Type"), "+prettyjws")
	if reference.CheckDigest(digest) == nil && digest != digestOf(data) && !signed {
		return nil, mismatch("the manifest does not match its digest, %s", digest)
	}
	return resolve(ctx, r, data)
}

func (r *registry) manifest(ctx context.Context, digest string) (io.ReadCloser, error) {
	return r.open(ctx, "manifests/"+digest, "manifest "+digest)
}

func (r *registry) blob(ctx context.Context, digest string) (io.ReadCloser, error) {
	return r.open(ctx, "blobs/"+digest, "blob "+digest)
}

func (r *registry) open(ctx context.Context, path, what string) (io.ReadCloser, error) {
	response, err := r.get(ctx, path, 0) //nolint:bodyclose // the download closes it
	if err != nil {
		return nil, r.explain(err, what)
	}
	return &download{ctx: ctx, registry: r, path: path, body: response.Body}, nil
}

// get returns a successful response, whose body starts at offset.
func (r *registry) get(ctx context.Context, path string, offset int64) (*http.Response, error) {
	ctx = auth.WithScopes(ctx, auth.ScopeRepository(r.ref.Repository, auth.ActionPull))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.base.JoinPath(path).String(), nil)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "manifests/") {
		request.Header.Set("Accept", manifestTypes)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	switch {
	case response.StatusCode == http.StatusOK:
		_, err = io.CopyN(io.Discard, response.Body, offset)
	case response.StatusCode != http.StatusPartialContent || offset == 0:
		err = r.refusalIn(response)
	}
	if err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

// download is a response's body that is requested again from where it broke off.
type download struct {
	ctx      context.Context
	registry *registry
	path     string
	body     io.ReadCloser
	offset   int64
	resumes  int
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.offset += int64(n)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	if d.resumes++; d.resumes <= maxResumes && d.ctx.Err() == nil {
		d.body.Close()
		var response *http.Response
		if response, err = d.registry.get(d.ctx, d.path, d.offset); err == nil { //nolint:bodyclose // Close closes it
			d.body = response.Body
			return n, nil
		}
	}
	return n, d.registry.explain(err, d.path)
}

func (d *download) Close() error { return d.body.Close() }
