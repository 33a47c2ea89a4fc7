package httpproxy

import (
	"fmt"
	"maps"
	"net/http"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/policy"
)

// secrets is what an exchange keeps between its request and its answer.
type secrets struct {
	// answer is nil if the host has no credential.
	answer *credential.Answer
}

// swapCredentials checks and changes e.r.Header once the rules have allowed the request.
// If it returns false, it has answered the client.
func (e *exchange) swapCredentials() bool {
	host, set := e.session.flow.Host(), e.session.proxy.config.Credentials
	if !set.Covers(host) {
		return true
	}
	if credential.Echoes(e.r.Method) {
		e.refuseBecause(http.StatusForbidden, policy.RequestNotGranted, e.r.Method+" would have the server send the secret back")
		return false
	}
	swapped, err := set.Swapped(host, e.r)
	switch {
	case err != nil:
		e.refuseBecause(http.StatusForbidden, policy.ForeignCredential, err.Error())
		return false
	case e.session.encrypted:
		maps.Copy(e.r.Header, swapped)
	case len(swapped) > 0:
		e.session.flow.Warn(policy.Problem{
			Code: code.SecretNotSent, Hint: "use https://",
			Message: fmt.Sprintf("%s got the placeholder, because a secret is never sent in clear text", host),
		})
	}
	e.secrets.answer = set.Expect(e.r)
	return true
}

// scrubResponse takes the secrets out of an answer's header, body and trailers. With status 101,
// the body must stay an io.ReadWriteCloser. After an error the client gets status 502.
func (e *exchange) scrubResponse(response *http.Response) error {
	if e.secrets.answer == nil {
		return nil
	}
	err := e.secrets.answer.Scrub(response)
	if err != nil {
		e.session.flow.Warn(policy.Problem{
			Code:    code.AnswerWithheld,
			Message: fmt.Sprintf("an answer of %s was withheld: %v", e.session.flow.Host(), err),
			Hint:    "to get such answers, take that host out of the secret's hosts",
		})
	}
	return err
}

// scrubInterim takes the secrets out of the header of a 1xx answer.
func (e *exchange) scrubInterim(header http.Header) {
	if e.secrets.answer != nil {
		e.session.proxy.config.Credentials.ScrubHeader(header)
	}
}
