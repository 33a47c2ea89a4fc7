package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func (s *Server) runRoutes() []route {
	return []route{
		{method: "POST", pattern: "/v1/runs", summary: "Run a command", request: runRequest{}, answer: runner.Result{}, handle: s.run},
		{method: "GET", pattern: "/v1/runs", summary: "List the runs", query: []string{"all"}, answer: []service.RunInfo{}, handle: s.listRuns},
		{method: "GET", pattern: "/v1/runs/{id}", summary: "Inspect a run", answer: service.RunInfo{}, handle: s.inspectRun},
		{method: "DELETE", pattern: "/v1/runs/{id}", summary: "Stop a run, and wait until it is gone", answer: service.RunInfo{}, handle: s.stopRun},
		{
			method: "PUT", pattern: "/v1/runs/{id}/network", summary: "Replace a live run's network policy",
			request: updateRequest{}, answer: policy.Report{}, handle: s.updateRun,
		},
		{
			method: "POST", pattern: "/v1/runs/{id}/stdin", summary: "Send raw bytes to a run that has stdinOpen",
			query: []string{"close"}, answer: inputAnswer{}, handle: s.feedRun,
		},
	}
}

// run takes its slot before it reads the request, so that the slots bound the requests in memory too.
func (s *Server) run(w http.ResponseWriter, r *http.Request) error {
	if err := s.calls.begin(); err != nil {
		discard(r)
		return err
	}
	defer s.calls.end()
	var request runRequest
	if err := decode(r, &request); err != nil {
		return err
	}
	svc, call, err := s.callOf(request)
	if err != nil {
		return err
	}
	call.Name = cmp.Or(call.Name, service.NewRunID())
	ctx, cancel := untilHangUp(r.Context())
	defer cancel()
	wait := func() service.Outcome { return svc.Start(ctx, call).Wait() }
	stdin, release, err := s.inputs.open(call.Name, request)
	if taken, ok := errors.AsType[policy.Problem](err); ok {
		wait = func() service.Outcome { return svc.Refuse(call, taken) }
	}
	call.Stdin = stdin
	complete := func() runner.Result {
		defer release()
		began := time.Now()
		result := wait().Result
		s.counts.run(result, time.Since(began))
		return result
	}
	if wantsStream(r) {
		lines := beginStream(w, call.Name)
		call.Stdout, call.Stderr, call.OnEvent = &lines.stdout, &lines.stderr, lines.event
		lines.finish(complete())
		return nil
	}
	call.Capture = true
	result := complete()
	describeAnswer(w.Header(), http.StatusOK)
	_ = jsonline.WriteResult(impatient{w}, result) // a client that left needs no answer
	return nil
}

func wantsStream(r *http.Request) bool {
	return slices.ContainsFunc(r.Header.Values("Accept"), func(types string) bool {
		return strings.Contains(strings.ToLower(types), streamType)
	})
}

func (s *Server) listRuns(w http.ResponseWriter, r *http.Request) error {
	all, err := boolParameter(r, "all")
	if err != nil {
		return err
	}
	runs, err := s.svc.Runs(all)
	return writeJSON(w, runs, err)
}

func (s *Server) inspectRun(w http.ResponseWriter, r *http.Request) error {
	run, err := s.svc.Inspect(r.PathValue("id"))
	return writeJSON(w, run, err)
}

func (s *Server) stopRun(w http.ResponseWriter, r *http.Request) error {
	run, err := s.svc.Stop(r.PathValue("id"))
	return writeJSON(w, run, err)
}

// updateRequest is the body of PUT /v1/runs/ID/network.
type updateRequest struct {
	Policy json.RawMessage `json:"policy"`
	Cwd    nonEmpty        `json:"cwd,omitempty"`
}

func (s *Server) updateRun(w http.ResponseWriter, r *http.Request) error {
	var request updateRequest
	if err := decode(r, &request); err != nil {
		return err
	} else if request.Policy == nil {
		return badField("/policy", code.Required, "policy is missing", "")
	}
	svc, files, err := s.policyOf(policyFields{Policy: request.Policy, Cwd: request.Cwd})
	if err != nil {
		return err
	}
	// The run checks its own ceilings. One that `postern run` started lacks the server's.
	admitted, err := svc.Validate(files)
	report := admitted.Report
	if err == nil && report.Valid {
		report, err = svc.Update(r.PathValue("id"), files.File)
	}
	if err == nil && !report.Valid {
		err = service.Refusal{Report: report}
	}
	return writeJSON(w, report, err)
}
