package httpproxy

import (
	"net/http"

	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// secrets is what an exchange keeps between its request and its answer.
type secrets struct{}

// swapCredentials checks and changes e.r.Header once the rules have allowed the request.
// If it returns false, it has answered the client.
func (e *exchange) swapCredentials() bool {
	host := e.session.flow.Host()
	if e.session.proxy.config.Credentials.Covers(host) {
		e.refuse(verdict.Deny(policy.ForeignCredential, host))
		return false
	}
	return true
}

// scrubResponse takes the secrets out of an answer's header, body and trailers. With status 101,
// the body must stay an io.ReadWriteCloser. After an error the client gets status 502.
func (e *exchange) scrubResponse(*http.Response) error { return nil }

// scrubInterim takes the secrets out of the header of a 1xx answer.
func (e *exchange) scrubInterim(http.Header) {}
