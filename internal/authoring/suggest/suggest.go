// Package suggest turns the results of runs into a policy that allows what they
// were denied. It is pure. A result is untrusted: a name in it reaches the
// policy only if it is a plain host name, and comments are made of our own words.
package suggest

import (
	"net/netip"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// Input is what a suggestion is made from.
type Input struct {
	Runs []Run
	// Policy, which may be nil, is the file to extend.
	Policy   *policy.Source
	Ceilings []policy.Source
	// Own reports whether an address is the host's own. It may be nil.
	Own func(netip.Addr) bool
}

// Suggestion is a policy, with how it came about. Its lists are never nil.
type Suggestion struct {
	// File is Text in the encoding of the policy that it extends.
	File     []byte    `json:"-"`
	Text     string    `json:"policy"`
	Added    []Grant   `json:"added"`
	LeftOut  []LeftOut `json:"leftOut"`
	Warnings []string  `json:"warnings"`
}

// LeftOut is something that a run tried and that the suggestion does not allow.
type LeftOut struct {
	// Destination is the command's own text, and may hold any character.
	Destination string `json:"destination"`
	Why         string `json:"why"`
}

// Make returns the suggestion. Its error is a [policy.Problem].
func Make(in Input) (Suggestion, error) {
	base, report := policy.Admit(policy.Input{File: in.Policy, Ceilings: in.Ceilings})
	if !report.Valid {
		return Suggestion{}, report.Errors[0]
	}
	denied, allowed := distinct(in.Runs)
	if err := checkSize(len(denied)+len(allowed), base.Network, in.Ceilings); err != nil {
		return Suggestion{}, err
	}
	r := newReview(in, base.Network)
	s := Suggestion{Added: merge(r.needs(denied, allowed)), Warnings: []string{}}
	s.LeftOut = r.leftOut
	for _, run := range in.Runs {
		s.Warnings = append(s.Warnings, run.gaps()...)
	}
	return s, s.write(in)
}

const freshPolicy = `# Suggested by postern from what the job tried. Review each grant before use.
version: 1
`

// write tries the edit that changes least first. It trusts none: admission must
// read the outcome as the old policy followed by the new grants.
func (s *Suggestion) write(in Input) error {
	old := policy.Source{Name: "the suggestion", Data: []byte(freshPolicy)}
	if in.Policy != nil {
		old = *in.Policy
	}
	text, encode := decode(old.Data)
	if s.Text, s.File = text, old.Data; len(s.Added) == 0 {
		return nil
	}
	added, report := policy.Admit(policy.Input{File: policyOf(s.Added)})
	if !report.Valid {
		return report.Errors[0]
	}
	want := expected(old, added.Network.Grants())
	for n, edit := range []func(string, []Grant) string{splice, rebuild} {
		s.Text = edit(text, s.Added)
		s.File = encode(s.Text)
		edited := policy.Source{Name: old.Name, Dir: old.Dir, Data: s.File}
		if expected(edited, nil).equals(want) {
			if n > 0 {
				s.Warnings = append(s.Warnings, old.Name+" could not be extended in place: aliases are written out, and spacing may differ")
			}
			if _, report = policy.Admit(policy.Input{File: &edited, Ceilings: in.Ceilings}); !report.Valid {
				return report.Errors[0]
			}
			return nil
		}
	}
	return policy.Problem{
		Place: policy.Place{File: old.Name}, Code: code.InvalidValue,
		Message: "the grants cannot be added without changing what the policy means or passing its limits",
		Hint:    "run suggest without --policy, and copy the grants over",
	}
}
