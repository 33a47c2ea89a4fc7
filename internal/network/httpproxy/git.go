package httpproxy

import (
	"io"
	"net/http"

	"github.com/postern/postern/internal/network/githttp"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// checkPush reads a push's refs, asks the rules about them, and leaves e.r.Body
// giving the whole body. If it returns false, it has answered the client.
func (e *exchange) checkPush() bool {
	if len(e.r.Header["Content-Encoding"]) > 0 {
		e.refuseBecause(http.StatusForbidden, policy.RequestNotGranted, "a compressed push cannot be checked against git rules")
		return false
	}
	flow := e.session.flow
	push, err := githttp.ReadPush(e.r.Body)
	if err != nil {
		e.abortIfCancelled()
		flow.Denied(e.request, verdict.Deny(policy.RequestNotGranted, flow.Host()))
		e.refusePush(push, "", policy.RequestNotGranted, "postern: denied: "+err.Error())
		return false
	}
	e.request.Refs = push.Refs
	if decision := e.decide(); !decision.Allowed {
		e.refusePush(push, decision.Ref, decision.Reason, e.deny(decision))
		return false
	}
	e.r.Body = struct {
		io.Reader
		io.Closer
	}{push.Body, e.r.Body}
	return true
}

// refusePush answers git with status 200 and a report, as it shows nothing of a 403 to a POST. Other clients get the 403.
func (e *exchange) refusePush(push *githttp.Push, ref string, reason policy.Reason, text string) {
	if !push.WantsReport() || e.r.Header.Get("Accept") != githttp.ReportType {
		e.answer(http.StatusForbidden, reason, text)
		return
	}
	// git reads the answer only if it could send the whole pack.
	_, _ = io.Copy(io.Discard, e.r.Body)
	e.w.Header().Set("Postern-Denied", string(reason))
	e.w.Header().Set("Content-Type", githttp.ReportType)
	_, _ = e.w.Write(push.Report(ref, "postern: "+string(reason), text))
}
