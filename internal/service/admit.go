package service

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// PolicyRequest names the files and flags that make a policy.
type PolicyRequest struct {
	// File may be empty. Flags add to it.
	File     string
	Ceilings []string
	Flags    []policy.Flag
}

// Admission is the outcome of admitting a policy. Its JSON is the report.
type Admission struct {
	Report
	// Policy is nil unless the report is valid.
	Policy *policy.Policy `json:"-"`

	input policy.Input
	// These are an installation's command line and variables, for the call's records.
	command, credentials []string
	// These limit which remedies apply to a denial.
	proxied, installed bool
	unseenIndex        func(preset string) (file, toolchain string)
}

// Validate admits a policy exactly as a call would. It fails only if a file cannot be read.
func (s *Service) Validate(request PolicyRequest) (a Admission, err error) {
	a.input = policy.Input{Flags: request.Flags, Dir: s.surroundings().Dir}
	a.input.File, err = s.optionalSource(request.File)
	if err != nil {
		return Admission{}, err
	}
	if a.input.File != nil {
		a.Sources = append(a.Sources, *a.input.File)
	}
	a.input.Ceilings, err = s.readSources(request.Ceilings)
	if err != nil {
		return Admission{}, err
	}
	a.Sources = append(a.Sources, a.input.Ceilings...)
	a.Policy, a.Report.Report = policy.Admit(a.input)
	admitted := a.Policy
	a.unseenIndex = func(preset string) (string, string) { return s.unseenIndex(admitted, preset) }
	return a, nil
}

func (s *Service) readSources(names []string) (sources []policy.Source, _ error) {
	for _, name := range names {
		source, err := s.readSource(name)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// admit is Validate, with a Refusal for a policy that is not valid.
func (s *Service) admit(request PolicyRequest) (Admission, error) {
	admitted, err := s.Validate(request)
	if err == nil && !admitted.Valid {
		err = Refusal{admitted.Report}
	}
	return admitted, err
}

// policyFiles returns the policy and ceiling files that are in the file system.
func (s *Service) policyFiles(request PolicyRequest) []string {
	return s.regularFiles(append([]string{request.File}, request.Ceilings...)...)
}

// Learning reports whether the policy has --learn.
func (a Admission) Learning() bool { return a.Policy != nil && a.Policy.Network.Learning() != nil }

// Advice words a denial for a person. Each text is one printable line.
type Advice struct {
	// Subject says what was denied and why, and Remedy what would allow it.
	Subject, Remedy string
	// Enforced is false if --learn let the traffic through.
	Enforced bool
}

// Advise words a "denied" event of a run under this policy.
func (a Admission) Advise(event runner.Event) Advice {
	denial := advice.Denial{
		Host: event.Host, Address: event.Address, Port: event.Port,
		Protocol: policy.Protocol(event.Protocol), Reason: policy.Reason(event.Reason), Binary: event.Binary,
		Method: event.Method, Path: event.Path, Ref: event.Ref,
	}
	return Advice{denial.Subject(), denial.Remedy(a.terms()), !a.Learning() || denial.EnforcedWhenLearning()}
}

func (a Admission) terms() advice.Terms {
	isOwn := func(addr netip.Addr) bool {
		own, _ := boundary.OwnAddresses() // this is for advice only
		return slices.Contains(own, addr)
	}
	terms := advice.Terms{Ceilings: a.input.Ceilings, Own: isOwn, Proxied: a.proxied, Installation: a.installed, UnseenIndex: a.unseenIndex}
	if a.Policy != nil {
		terms.Network = cmp.Or(a.Policy.Network.Learning(), a.Policy.Network)
		terms.LearnsRequests = a.Policy.Network.LearnsRequests
	}
	return terms
}
