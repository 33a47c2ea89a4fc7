package server

import (
	"net/http"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

func (s *Server) checkRoutes() []route {
	return []route{
		{
			method: "POST", pattern: "/v1/validate", summary: "Check a policy exactly as a run would",
			request: policyFields{}, answer: policy.Report{}, handle: s.validate,
		},
		{
			method: "POST", pattern: "/v1/explain", summary: "Say whether a policy allows a destination, and why",
			request: explainRequest{}, answer: service.Explanation{}, handle: s.explain,
		},
	}
}

// validate answers 200 for a policy that is not valid too, as that is what it was asked.
func (s *Server) validate(w http.ResponseWriter, r *http.Request) error {
	var fields policyFields
	if err := decode(r, &fields); err != nil {
		return err
	}
	svc, request, err := s.policyOf(fields)
	if err != nil {
		return err
	}
	admitted, err := svc.Validate(request)
	return writeJSON(w, admitted.Report, err)
}

type explainRequest struct {
	Destination nonEmpty `json:"destination"`
	ResolvesTo  nonEmpty `json:"resolvesTo,omitempty"`
	Binary      nonEmpty `json:"binary,omitempty"`
	policyFields

	Installation nonEmpty `json:"installation,omitempty"`
	Actor        nonEmpty `json:"actor,omitempty"`
}

func (s *Server) explain(w http.ResponseWriter, r *http.Request) error {
	var in explainRequest
	if err := readFields(r, &in); err != nil {
		return err
	}
	svc, fields, err := s.policyOf(in.policyFields)
	if err != nil {
		return err
	}
	request := service.ExplainRequest{
		Destination: string(in.Destination), ResolvesTo: string(in.ResolvesTo), Binary: string(in.Binary),
		Policy: fields, Installation: string(in.Installation), Store: service.StoreRequest{Actor: string(in.Actor)},
	}
	if in.Installation != "" {
		request.Store.Path = s.store
	}
	answer, err := svc.Explain(request)
	return writeJSON(w, answer, err)
}
