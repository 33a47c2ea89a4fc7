package authority

import (
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// keptCeiling returns a ceiling's bytes and its content. Neither is nil, which
// distinguishes an empty ceiling, which allows nothing, from no ceiling.
func keptCeiling(data []byte) (kept []byte, content any) {
	root, _ := document.Parse(data) // admission reports the problems
	if content = root.Value(); content == nil {
		content = map[string]any{}
	}
	return append([]byte{}, data...), content
}

func checkCeiling(ceiling policy.Source) []policy.Problem {
	_, report := policy.Admit(policy.Input{Ceilings: []policy.Source{ceiling}})
	return report.Errors
}

func (w Workspace) platformBound() policy.Source {
	return policy.Source{Name: "that the platform set for " + w.Name, Data: w.platformCeiling}
}

// bounds returns the ceilings that an installation must fit. With none, nothing
// can be added, and the choice of access is the admin's.
func (w Workspace) bounds() (ceilings []policy.Source) {
	if w.platformCeiling != nil {
		ceilings = append(ceilings, w.platformBound())
	}
	if w.ceiling != nil {
		ceilings = append(ceilings, policy.Source{Name: "of " + w.Name, Data: w.ceiling})
	}
	if ceilings == nil {
		return []policy.Source{{Name: "of " + w.Name + " (it has none)", Data: []byte(`{"network": {"access": "unrestricted"}}`)}}
	}
	return ceilings
}

// checkCustomTool holds the grants of a package without a review to the platform's
// ceiling. Otherwise a tenant could get round that by writing a manifest.
func (i Installation) checkCustomTool() []policy.Problem {
	if i.pkg.Reviewed || i.workspace.platformCeiling == nil {
		return nil
	}
	return i.pkg.outside(i.workspace.platformBound(), "have the platform review the package, or widen its ceiling")
}

// outside reports the package's own grants that ceiling does not cover. They
// reach only public addresses, so a ceiling that allows unrestricted access covers them all.
func (p Package) outside(ceiling policy.Source, hint string) (problems []policy.Problem) {
	in := policy.Input{Package: &p.source, Ceilings: []policy.Source{ceiling}}
	own, _ := policy.Admit(in)
	in.Flags = []policy.Flag{{Name: "unrestricted"}}
	if _, open := policy.Admit(in); open.Valid || own == nil { // admission reports a ceiling that is not valid
		return nil
	}
	for _, grant := range slices.DeleteFunc(slices.Clone(own.Network.Grants()), own.Network.Fits) {
		problems = append(problems, policy.Problem{
			Place: policy.Place{Path: "/ref"}, Code: code.OutsideCeiling, Hint: hint,
			Message: "the package's grant " + grant.String() + " is outside the ceiling " + ceiling.Name,
		})
	}
	return problems
}
