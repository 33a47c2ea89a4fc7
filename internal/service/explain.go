package service

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/authoring/explain"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/text/glob"
	"github.com/postern/postern/policy"
)

// ExplainRequest asks whether Policy, or else an Installation's, allows a destination.
type ExplainRequest struct {
	// Destination is written as for --allow, with one host.
	Destination string
	// ResolvesTo is the name's address, and Binary the program that connects. Both may be empty.
	ResolvesTo, Binary string

	Policy       PolicyRequest
	Installation string
	Store        StoreRequest
}

// Explanation is the verdict on a destination.
type Explanation struct {
	explain.Answer
	Admission Admission `json:"-"`
}

// Text is the explanation for a person.
func (e Explanation) Text() string { return e.Answer.Text(e.Admission.terms()) }

// Explain sends no packet and resolves no name. A denial is an answer; the
// Refusal is for a policy that is not valid.
func (s *Service) Explain(request ExplainRequest) (Explanation, error) {
	question, err := request.question()
	if err != nil {
		return Explanation{}, err
	}
	admitted, err := s.policyToExplain(request)
	if err != nil {
		return Explanation{}, err
	}
	return Explanation{question.Ask(admitted.Policy.Network, admitted.Policy.Credentials...), admitted}, nil
}

func (s *Service) policyToExplain(r ExplainRequest) (Admission, error) {
	if r.Installation == "" {
		if r.Store != (StoreRequest{}) {
			return Admission{}, Usagef("--store and --actor are for an --installation")
		}
		return s.admit(r.Policy)
	}
	if r.Policy.File != "" || slices.ContainsFunc(r.Policy.Flags, func(flag policy.Flag) bool { return flag.Name != "deny" }) {
		return Admission{}, Usagef("an installation has a policy of its own: leave the policy flags out, except --deny and --ceiling")
	}
	ceilings, err := s.readSources(r.Policy.Ceilings)
	if err != nil {
		return Admission{}, err
	}
	admitted, err := s.Store(r.Store).db.CallPolicy(r.Installation, authority.Narrowing{Flags: r.Policy.Flags, Ceilings: ceilings})
	if refused, ok := errors.AsType[authority.Refusal](err); ok {
		err = refused[0]
	}
	return Admission{Policy: admitted, installed: true}, err
}

func (r ExplainRequest) question() (explain.Question, error) {
	question, err := explain.Parse(r.Destination)
	if err != nil {
		return question, UsageError{err}
	}
	if r.ResolvesTo != "" {
		if question.Addr.IsValid() {
			return question, Usagef("--resolves-to is for a name, and %s is an address", r.Destination)
		}
		if question.Addr, err = netip.ParseAddr(r.ResolvesTo); err != nil {
			return question, Usagef("--resolves-to: %q is not an address", r.ResolvesTo)
		}
	}
	if r.Binary != "" && !filepath.IsAbs(r.Binary) {
		return question, Usagef("--binary: %q is not an absolute path", r.Binary)
	}
	question.Binary, question.SameProgram = r.Binary, sameProgram
	question.Own, err = boundary.OwnAddresses()
	return question, err
}

// sameProgram reports whether a grant's binary covers program. As in a run, a pattern
// is matched against the program's file, and not against a link to it.
func sameProgram(program, binary string) bool {
	if literal, _, isPattern := strings.Cut(binary, "*"); isPattern {
		folder := filepath.Dir(literal)
		name, below := strings.CutPrefix(withoutLinks(program), strings.TrimSuffix(withoutLinks(folder), "/")+"/")
		return below && glob.Match(strings.TrimPrefix(binary[len(folder):], "/"), name)
	}
	first, errA := os.Stat(program)
	second, errB := os.Stat(binary)
	return program == binary || errA == nil && errB == nil && os.SameFile(first, second)
}

// withoutLinks leaves a missing path as it is, since a policy may be for another host.
func withoutLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// Rules is the nftables ruleset that a run would start with.
type Rules struct {
	Ruleset   string    `json:"ruleset"`
	Admission Admission `json:"-"`
}

// Rules compiles a policy, and applies nothing.
func (s *Service) Rules(request PolicyRequest) (Rules, error) {
	admitted, err := s.admit(request)
	if err != nil {
		return Rules{}, err
	}
	own, err := boundary.OwnAddresses()
	if err != nil {
		return Rules{}, err
	}
	return Rules{firewall.Compile(admitted.Policy.Network, own).String(), admitted}, nil
}
