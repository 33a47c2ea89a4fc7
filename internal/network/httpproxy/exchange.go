package httpproxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

const (
	tooManyRequests = "a run can have %d requests under way"
	tooManyPushes   = "a run can have %d git pushes under way"
)

// exchange is one request and its answer.
type exchange struct {
	session *Session
	w       http.ResponseWriter
	// r is what will be sent on. Its Header, Body and ContentLength may be changed until then.
	r       *http.Request
	request verdict.Request
	cancel  context.CancelFunc
	// unreadPush says that the rules allowed the request without looking for refs in it.
	unreadPush atomic.Bool
	// uploading says that the request is being sent on, and that its body has not been read to the end.
	uploading atomic.Bool
	secrets   secrets
}

// handle takes a request through each check, in order, and sends it on if all allow it.
func (s *Session) handle(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	e := &exchange{session: s, w: w, r: r.WithContext(ctx), cancel: cancel}
	e.request = verdict.Request{HTTPRequest: describe(r), Host: r.Host, TLS: s.encrypted, ServerName: s.serverName}

	if countFields(r) > maxRequestFields {
		e.refuseAtLimit(http.StatusRequestHeaderFieldsTooLarge, "a request can have %d headers", maxRequestFields)
		return
	}
	if !s.proxy.admitted.TryAcquire(1) {
		e.refuseAsBusy(tooManyRequests, maxForwarded)
		return
	}
	defer s.proxy.admitted.Release(1)
	if !e.awaitSlot(s.proxy.forwarded, tooManyRequests, maxForwarded) {
		return
	}
	defer s.proxy.forwarded.Release(1)

	defer e.forget()
	decision := e.decide()
	if !decision.Allowed {
		e.refuse(decision)
		return
	}
	if why := objection(r); why != "" {
		e.refuseBecause(http.StatusForbidden, policy.RequestNotGranted, why)
		return
	}
	e.unreadPush.Store(!decision.ByRef)
	if decision.ByRef {
		if !e.awaitSlot(s.proxy.pushes, tooManyPushes, maxPushes) {
			return
		}
		defer s.proxy.pushes.Release(1)
		if !e.checkPush() {
			return
		}
	}
	if e.swapCredentials() {
		e.forward(r)
	}
}

// awaitSlot takes one of the slots as soon as it is free, or else answers the client.
func (e *exchange) awaitSlot(slots *semaphore.Weighted, format string, limit int) bool {
	if slots.TryAcquire(1) {
		return true
	}
	ctx, cancel := context.WithTimeout(e.r.Context(), slotTimeout)
	defer cancel()
	if slots.Acquire(ctx, 1) == nil {
		return true
	}
	e.abortIfCancelled()
	e.refuseAsBusy(format, limit)
	return false
}

// decide asks the rules about e.request, which [Session.Review] does again from now on.
func (e *exchange) decide() verdict.Decision {
	s := e.session
	s.mu.Lock()
	s.exchanges[e] = e.request
	s.mu.Unlock()
	return s.flow.Decide(e.request)
}

func (e *exchange) forget() {
	e.session.mu.Lock()
	defer e.session.mu.Unlock()
	delete(e.session.exchanges, e)
}

// abortIfCancelled breaks off the answer if the client has left, or the rules have changed.
func (e *exchange) abortIfCancelled() {
	if e.r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

// refuse records a denial, and tells the client what would allow the request.
func (e *exchange) refuse(decision verdict.Decision) {
	e.answer(http.StatusForbidden, decision.Reason, e.deny(decision))
}

// deny records a denial, and returns the text for the client.
func (e *exchange) deny(decision verdict.Decision) string {
	return remedy.TextFor(e.session.flow.Denied(e.request, decision), e.request.HTTPRequest, e.session.proxy.config.Installation)
}

// refuseBecause records a denial that no grant would lift, and tells the client why.
func (e *exchange) refuseBecause(status int, reason policy.Reason, why string) {
	e.session.flow.Denied(e.request, verdict.Deny(reason, e.session.flow.Host()))
	e.answer(status, reason, "postern: denied: "+why)
}

func (e *exchange) refuseAtLimit(status int, format string, limit int) {
	e.refuseBecause(status, policy.Limit, fmt.Sprintf(format, limit))
}

func (e *exchange) refuseAsBusy(format string, limit int) {
	e.w.Header().Set("Retry-After", "1")
	e.refuseAtLimit(http.StatusServiceUnavailable, format, limit)
}

// answer sends postern's own answer. The reason is empty if it is no denial.
func (e *exchange) answer(status int, reason policy.Reason, text string) {
	if reason != "" {
		e.w.Header().Set("Postern-Denied", string(reason))
	}
	e.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	e.closeIfUploading()
	e.w.WriteHeader(status)
	_, _ = io.WriteString(e.w, strings.TrimSuffix(text, "\n")+"\n")
}

// closeIfUploading makes an answer that comes before the end of the request the last one of an
// HTTP/1 connection. The rest of the body may never be read, and must not be taken for a request.
func (e *exchange) closeIfUploading() {
	if e.r.ProtoMajor == 1 && e.uploading.Load() {
		e.w.Header().Set("Connection", "close")
	}
}
