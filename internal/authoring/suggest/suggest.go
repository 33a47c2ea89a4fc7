// Package suggest turns the results of runs into a policy that allows what they
// were denied. It is pure. A result is untrusted: a name in it reaches the
// policy only if it is a plain host name or path, and comments are made of our own words.
package suggest

import (
	"net/netip"

	"github.com/postern/postern/internal/authoring/policyfile"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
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
	// Host is needed only for runs that traced their files.
	Host Host
}

// Suggestion is a policy, with how it came about. Its lists are never nil.
type Suggestion struct {
	Text       string      `json:"policy"`
	Added      []Grant     `json:"added"`
	AddedFiles []FileGrant `json:"addedFiles"`
	LeftOut    []LeftOut   `json:"leftOut"`
	Warnings   []string    `json:"warnings"`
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
	if err := checkSize(denied, allowed, base.Network, in.Ceilings); err != nil {
		return Suggestion{}, err
	}
	r := newReview(in, base.Network)
	s := Suggestion{Added: r.grants(denied, allowed), Warnings: []string{}}
	files := reviewFiles(in, base)
	s.AddedFiles, s.LeftOut = files.added, r.leftOut
	s.LeftOut = append(s.LeftOut, files.leftOut...)
	said := map[string]bool{}
	for _, run := range in.Runs {
		for _, gap := range run.gaps() {
			if !said[gap] { // many of a log's runs have the same one
				said[gap], s.Warnings = true, append(s.Warnings, gap)
			}
		}
	}
	err := s.write(in, files)
	return s, err
}

const freshPolicy = `# Suggested by postern from what the job tried. Review each grant before use.
version: 1
`

// write extends the policy, with its aliases if that works and else without.
// The result must have the digest of the old policy followed by the new grants.
func (s *Suggestion) write(in Input, files *fileReview) error {
	old := policy.Source{Name: "the suggestion", Data: []byte(freshPolicy)}
	if in.Policy != nil {
		old = *in.Policy
	}
	s.Text = string(document.UTF8(old.Data))
	if len(s.Added)+len(s.AddedFiles) == 0 {
		return nil
	}
	var entries []policy.Entry
	var additions []policyfile.Addition
	for _, g := range s.Added {
		e, _ := g.entry()
		entries, additions = append(entries, e), append(additions, policyfile.Grant(e, g.comment))
	}
	for _, g := range s.AddedFiles {
		additions = append(additions, g.addition())
	}
	want, report := policy.Admit(policy.Input{File: &old, Entries: entries, Ceilings: in.Ceilings})
	if !report.Valid {
		problem := report.Errors[0]
		problem.Place = policy.Place{File: old.Name}
		return problem
	}
	want.Filesystem, want.With = files.files, files.with
	for _, expandAliases := range []bool{false, true} {
		text, err := policyfile.Extend(old.Data, additions, expandAliases)
		got, _ := policy.Admit(policy.Input{File: &policy.Source{Dir: old.Dir, Data: text}, Ceilings: in.Ceilings})
		if err != nil || got == nil || got.Digest() != want.Digest() {
			continue
		}
		if expandAliases {
			s.Warnings = append(s.Warnings, old.Name+" could not be extended in place: aliases are written out")
		}
		s.Text = string(text)
		return nil
	}
	return policy.Problem{
		Place: policy.Place{File: old.Name}, Code: code.InvalidValue,
		Message: "the grants cannot be added without changing what the policy means or passing its limits",
		Hint:    "run suggest without --policy, and copy the grants over",
	}
}
