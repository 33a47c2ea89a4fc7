package authority

import (
	"bytes"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// edited returns the additions without those that c removes, and with those that it
// adds. It does not admit them. A grant that is there already is not added again.
func (a Additions) edited(c Change) (_ Additions, problems []policy.Problem) {
	if !c.editsAdditions() {
		return a, nil
	}
	a = a.normalised()
	for _, text := range c.Remove {
		var failed []policy.Problem
		a, failed = a.without(text)
		problems = append(problems, failed...)
	}
	var added Additions
	for _, text := range c.Add {
		grants, failed := parseGrants("--add", text)
		added, problems = append(added, grants...), append(problems, failed...)
	}
	for _, grant := range append(added, c.grants.normalised()...) {
		same := func(e policy.Entry) bool { return e.Binary == grant.Binary && sameDestination(e, grant) }
		if !slices.ContainsFunc(a, same) {
			a = append(a, grant)
		}
	}
	return a, problems
}

// normalised returns a copy, in which a grant that is not valid stays as it is.
func (a Additions) normalised() Additions {
	a = slices.Clone(a)
	for n, grant := range a {
		if normal, report := grant.Normalize(); report.Valid {
			a[n] = normal
		}
	}
	return a
}

// without removes the additions that have text as their id or their destination, whatever their binary.
func (a Additions) without(text string) (Additions, []policy.Problem) {
	before := len(a)
	a = slices.DeleteFunc(a, func(e policy.Entry) bool { return e.ID != "" && e.ID == text })
	byID := len(a) < before
	grants, problems := parseGrants("--remove", text)
	for _, grant := range grants {
		before = len(a)
		a = slices.DeleteFunc(a, func(e policy.Entry) bool { return sameDestination(e, grant) })
		if len(a) == before {
			problems = append(problems, a.absent(grant))
		}
	}
	if byID {
		return a, nil
	}
	return a, problems
}

func (a Additions) absent(grant policy.Entry) policy.Problem {
	hint := "`postern installation show` lists the additions; a package's own grants cannot be removed"
	var near []string
	for _, e := range a {
		if e.Name == grant.Name && e.Prefix == grant.Prefix {
			near = append(near, string(e.JSON()))
		}
	}
	if near != nil {
		hint = "name a whole addition, or replace them all with --additions; this host has " + firstFew(near)
	}
	return policy.Problem{
		Place: policy.Place{Flag: "--remove"}, Code: code.NotFound, Hint: hint,
		Message: "there is no addition " + document.Quote(grant.String()),
	}
}

// parseGrants reads text as --allow does, so a preset gives several grants.
func parseGrants(flag, text string) (Additions, []policy.Problem) {
	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{{Name: "allow", Value: text}}})
	if report.Valid {
		return admitted.Network.Grants(), nil
	}
	for n := range report.Errors {
		report.Errors[n].Flag = flag
	}
	return nil, report.Errors
}

// sameDestination compares normalised grants in all but their ids and binaries.
func sameDestination(a, b policy.Entry) bool {
	a.ID, a.Binary, b.ID, b.Binary = "", "", "", ""
	return a.Name == b.Name && a.Prefix == b.Prefix && bytes.Equal(a.LongJSON(), b.LongJSON())
}
