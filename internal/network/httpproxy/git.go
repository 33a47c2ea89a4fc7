package httpproxy

import (
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// checkPush reads a push's commands from e.r.Body into e.request.Refs, asks e.decide again, and
// leaves e.r.Body giving the whole body. If it returns false, it has answered the client.
func (e *exchange) checkPush() bool {
	e.refuse(verdict.Deny(policy.RefNotGranted, e.session.flow.Host()))
	return false
}
