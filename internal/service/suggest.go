package service

import (
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/authoring/suggest"
	"github.com/postern/postern/internal/network/boundary"
)

// SuggestRequest names the files that a suggestion is made from.
type SuggestRequest struct {
	Results []string
	// Policy is the one to extend, or empty.
	Policy   string
	Ceilings []string
}

// Suggestion is a policy, with what was added to it and what was left out.
type Suggestion = suggest.Suggestion

// Suggest returns the smallest policy that also allows what the runs were denied.
func (s *Service) Suggest(request SuggestRequest) (Suggestion, error) {
	admitted, err := s.admit(PolicyRequest{File: request.Policy, Ceilings: request.Ceilings})
	if err != nil {
		return Suggestion{}, err
	}
	in := suggest.Input{Policy: admitted.input.File, Ceilings: admitted.input.Ceilings}
	for _, name := range request.Results {
		source, err := s.readUpTo(name, suggest.MaxResultSize+1)
		if err != nil {
			return Suggestion{}, err
		}
		runs, err := suggest.Read(source)
		if err != nil {
			return Suggestion{}, RefusalOf(ProblemOf(err))
		}
		in.Runs = append(in.Runs, runs...)
	}
	own, err := boundary.OwnAddresses()
	if err != nil {
		return Suggestion{}, err
	}
	in.Own = func(addr netip.Addr) bool { return slices.Contains(own, addr) }
	suggestion, err := suggest.Make(in)
	if err != nil {
		return Suggestion{}, RefusalOf(ProblemOf(err))
	}
	return suggestion, nil
}
