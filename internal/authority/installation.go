package authority

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// The two kinds of network access.
const (
	Restricted   = "restricted"
	Unrestricted = "unrestricted"
)

// Installation is a package in a workspace, with what its admin decided.
type Installation struct {
	ID            string    `json:"id"`
	Workspace     string    `json:"workspace"`
	Agent         string    `json:"agent,omitempty"`
	Ref           string    `json:"ref"`
	NetworkAccess string    `json:"networkAccess"`
	Additions     Additions `json:"additions"`
	// Auth has "file:PATH" for each credential.
	Auth     map[string]string `json:"auth"`
	Settings map[string]string `json:"settings"`
	Version  int64             `json:"version"`
	Disabled bool              `json:"disabled"`

	pkg       Package
	workspace Workspace
}

// Additions are the grants that an admin added to an installation.
type Additions []policy.Entry

// MarshalJSON writes each grant in the long form of a policy file.
func (a Additions) MarshalJSON() ([]byte, error) {
	forms := make([][]byte, len(a))
	for n, grant := range a {
		forms[n] = grant.LongJSON()
	}
	return slices.Concat([]byte("["), bytes.Join(forms, []byte(",")), []byte("]")), nil
}

// asFile returns the additions as the policy file that gives them to the installation id.
func (a Additions) asFile(id string) *policy.Source {
	data, _ := json.Marshal(map[string]any{"network": map[string]any{"grants": a}}) // it is plain data
	return &policy.Source{Name: "the additions of " + id, Data: data}
}

// View is an installation together with what follows from it now.
type View struct {
	Installation
	// Policy is what a call would run under, or nil if Errors would refuse it.
	Policy   *policy.Policy   `json:"policy"`
	Errors   []policy.Problem `json:"errors"`
	Warnings []policy.Problem `json:"warnings"`
	FrozenBy []string         `json:"frozenBy"`
}

// admit is the one admission of an installation: for a preview, a save, a start
// and a live run. Additions, if not nil, replace the saved ones. Those are read
// as a file too, so that their problems have the same paths as at the save.
func (i Installation) admit(additions *policy.Source, call Narrowing) (*policy.Policy, policy.Report) {
	if additions == nil && len(i.Additions) > 0 {
		additions = i.Additions.asFile(i.ID)
	}
	flags := slices.Clone(call.Flags)
	if i.NetworkAccess == Unrestricted {
		flags = append(flags, policy.Flag{Name: "unrestricted"})
	}
	for _, name := range slices.Sorted(maps.Keys(i.Auth)) {
		flags = append(flags, policy.Flag{Name: "secret", Value: name})
	}
	for _, name := range slices.Sorted(maps.Keys(i.Settings)) {
		flags = append(flags, policy.Flag{Name: "env", Value: name + "=" + i.Settings[name]})
	}
	admitted, report := policy.Admit(policy.Input{
		Package: &i.pkg.source, File: additions, Flags: flags, Ceilings: append(i.workspace.bounds(), call.Ceilings...),
	})
	access := policy.Place{Path: "/networkAccess"}
	for n, problem := range report.Errors {
		if problem.Flag == "--unrestricted" {
			report.Errors[n].Place = access
		}
	}
	if i.NetworkAccess == Unrestricted && !i.pkg.mayBeUnrestricted() {
		why := "it does not set workspaceAdminMayAllowUnrestricted"
		if !i.pkg.Reviewed {
			why = "it is a custom tool, registered without --reviewed"
		}
		report.Errors = append(report.Errors, policy.Problem{
			Place: access, Code: code.NotEligible, Message: i.pkg.Name + " cannot be unrestricted: " + why,
		})
	}
	report.Errors = append(report.Errors, slices.Concat(i.checkCustomTool(), i.checkBindings())...)
	if len(report.Errors) > 0 {
		admitted, report.Valid = nil, false
	}
	return admitted, report
}

// checkBindings requires credentials and settings for exactly the names that the package declares.
func (i Installation) checkBindings() (problems []policy.Problem) {
	check := func(field string, bound map[string]string, declared []string, missing, extra, form string) {
		add := func(name, code, message, hint string) {
			place := policy.Place{Path: "/" + field + "/" + name}
			problems = append(problems, policy.Problem{Place: place, Code: code, Message: message, Hint: hint})
		}
		for _, name := range declared {
			if _, ok := bound[name]; !ok {
				add(name, missing, "the package needs "+name+", which is not bound", "add "+strings.Replace(form, "NAME", name, 1))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(bound)) {
			if !slices.Contains(declared, name) {
				add(name, extra, "the package does not declare "+name+" under "+field, "leave it out")
			}
		}
	}
	check("auth", i.Auth, i.pkg.Auth, code.AuthMismatch, code.AuthMismatch, "--auth NAME=file:PATH")
	check("settings", i.Settings, i.pkg.Settings, code.Required, code.UnknownField, "--setting NAME=VALUE")
	return problems
}

// additionsIn returns the grants of an admitted file, normalised.
func additionsIn(file policy.Source) Additions {
	admitted, _ := policy.Admit(policy.Input{File: &file})
	return admitted.Network.Grants()
}

func (t tx) view(id string) (View, error) {
	i, err := t.installation(id)
	if err != nil {
		return View{}, err
	}
	admitted, report := i.admit(nil, Narrowing{})
	if i.Disabled {
		admitted, report.Errors = nil, append(i.disabled(), report.Errors...)
	}
	v := View{Installation: i, Policy: admitted, Errors: report.Errors, Warnings: report.Warnings}
	v.FrozenBy, err = t.frozenBy(id)
	return v, err
}

// Installation returns one by its id.
func (s *Store) Installation(id string) (v View, err error) {
	err = s.read(func(t tx) error { v, err = t.view(id); return err })
	return v, err
}

// Installations lists those of one workspace, or all if it is empty.
func (s *Store) Installations(workspace string) ([]View, error) {
	if workspace == "" {
		return list(s, tx.view, "SELECT id FROM installations ORDER BY id")
	}
	if err := s.checkWorkspace(workspace); err != nil {
		return nil, err
	}
	return list(s, tx.view, "SELECT id FROM installations WHERE workspace = $1 ORDER BY id", workspace)
}
