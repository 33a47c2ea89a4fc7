package source

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

const maxErrorBody = 8 << 10

// refusalIn returns the error for an unsuccessful response. The library has the same type for a token server's.
func (r *registry) refusalIn(response *http.Response) error {
	if host := response.Request.URL.Host; host != r.base.Host && response.StatusCode != http.StatusNotFound {
		// It got no login, so the login is not the cause.
		return problem(code.ImageUnavailable, "try again later", "after a redirect, %s answered %s", short(host), statusName(response.StatusCode))
	}
	var body struct{ Errors errcode.Errors }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&body) // the status is enough
	return &errcode.ErrorResponse{URL: response.Request.URL, StatusCode: response.StatusCode, Errors: body.Errors}
}

// explain turns a failed request for what into a problem. It names no URL, as one can hold a signature.
func (r *registry) explain(err error, what string) error {
	if found, ok := errors.AsType[policy.Problem](err); ok {
		return found
	}
	if refusal, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return r.explainRefusal(refusal, what)
	}
	if errors.Is(err, auth.ErrBasicCredentialNotFound) {
		return r.login.refused("")
	}
	host := r.ref.Host
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if target, err := url.Parse(failure.URL); err == nil {
			host = short(target.Host)
		}
		err = failure.Err
	}
	hint := "check the name and the network; behind a proxy, give --upstream-proxy"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		hint = "if a private authority signed it, give that with --upstream-ca FILE"
	} else if errors.Is(err, http.ErrSchemeMismatch) {
		return plainHTTP(host)
	} else if r.transport.proxied && !r.transport.loopback {
		host, hint = host+" through the upstream proxy", "check that the proxy is running, and allows this host and port"
	}
	return problem(code.ImageUnavailable, hint, "cannot read from %s%s", host, r.login.detail(err.Error()))
}

func (r *registry) explainRefusal(refusal *errcode.ErrorResponse, what string) error {
	var said string
	if len(refusal.Errors) > 0 {
		said = r.login.detail(refusal.Errors[0].Message)
	}
	switch refusal.StatusCode {
	case http.StatusNotFound:
		return problem(code.ImageNotFound, "check the name and the tag", "the registry has no %s", what)
	case http.StatusUnauthorized, http.StatusForbidden:
		return r.login.refused(said)
	case http.StatusTooManyRequests:
		return problem(code.ImageUnavailable, "wait, or get a higher limit by logging in: "+r.login.command(),
			"the registry's rate limit is reached%s", said)
	}
	return problem(code.ImageUnavailable, "try again later", "%s answered %s%s", short(refusal.URL.Host), statusName(refusal.StatusCode), said)
}

func statusName(status int) string {
	return strings.TrimSpace(fmt.Sprint(status, " ", http.StatusText(status)))
}

func plainHTTP(host string) error {
	return problem(code.ImageUnavailable, "serve it with TLS, and give a private authority with --upstream-ca FILE",
		"%s uses plain HTTP, which only a registry on loopback may", host)
}
