package server

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/policy"
)

// statusError is a problem that has an HTTP status of its own.
type statusError struct {
	status  int
	problem policy.Problem
}

func (e statusError) Error() string { return e.problem.Error() }

func failure(status int, code, message, hint string) error {
	return statusError{status, policy.Problem{Code: code, Message: message, Hint: hint}}
}

// badField is the error for a request's field, which pointer names as a JSON Pointer.
func badField(pointer, code, message, hint string) error {
	return statusError{http.StatusBadRequest, policy.Problem{Place: policy.Place{Path: pointer}, Code: code, Message: message, Hint: hint}}
}

// errorAnswer is the body of every answer whose status is not 200.
type errorAnswer struct {
	Errors []policy.Problem `json:"errors"`
}

func statusOf(err error) (int, errorAnswer) {
	one := func(problem policy.Problem) errorAnswer { return errorAnswer{[]policy.Problem{problem}} }
	if failed, ok := errors.AsType[statusError](err); ok {
		return failed.status, one(failed.problem)
	}
	if _, ok := errors.AsType[service.UsageError](err); ok {
		return http.StatusBadRequest, one(policy.Problem{Code: code.Syntax, Message: err.Error()})
	}
	if refused, ok := errors.AsType[service.Refusal](err); ok {
		if refused.Errors[0].Code == code.NotFound {
			return http.StatusNotFound, errorAnswer{refused.Errors}
		}
		return http.StatusConflict, errorAnswer{refused.Errors}
	}
	problem := service.ProblemOf(err)
	if problem.Code == code.StoreUnavailable {
		return http.StatusServiceUnavailable, one(problem)
	}
	return http.StatusInternalServerError, one(problem)
}

func (s *Server) writeError(w http.ResponseWriter, err error) {
	status, answer := statusOf(err)
	s.counts.refusal(status)
	describeAnswer(w.Header(), status)
	w.WriteHeader(status)
	_ = jsonline.Write(impatient{w}, answer) // a client that left needs no answer
}

// writeJSON answers 200 with value, unless there is an error, which it returns.
func writeJSON(w http.ResponseWriter, value any, err error) error {
	if err == nil {
		describeAnswer(w.Header(), http.StatusOK)
		_ = jsonline.Write(impatient{w}, value) // a client that left needs no answer
	}
	return err
}

func describeAnswer(header http.Header, status int) {
	header.Set("Content-Type", "application/json")
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header.Set("Retry-After", "1")
	}
}

// impatient gives up on a client that has stopped reading, so that its answer leaves memory.
type impatient struct{ w http.ResponseWriter }

// Write sets the limit anew for each piece, or it would bound the time for the whole answer.
func (i impatient) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, 32<<10) {
		if err := http.NewResponseController(i.w).SetWriteDeadline(time.Now().Add(stallLimit)); err != nil {
			return written, err
		}
		n, err := i.w.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
