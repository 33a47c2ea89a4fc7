package authority

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// Change is what an admin asks for. What it leaves out stays as it is.
type Change struct {
	Actor          string
	NetworkAccess  string
	Auth, Settings map[string]string
	// Additions replace the earlier ones. Otherwise Remove and then Add edit them, with destinations as for --allow.
	Additions   *policy.Source
	Add, Remove []string
	ClearState  bool
	// ExpectVersion, if not nil, is the version that the admin was looking at.
	ExpectVersion *int64
	DryRun        bool
	// Problems are those that the caller has already found. Any of them refuses the change.
	Problems []policy.Problem

	// grants are added after those of Add.
	grants Additions
}

func (c Change) editsAdditions() bool { return len(c.Add)+len(c.Remove)+len(c.grants) > 0 }

// gives is false for a change that can only remove additions and clear the state.
func (c Change) gives() bool {
	return c.NetworkAccess != "" || c.Additions != nil || len(c.Auth)+len(c.Settings)+len(c.Add)+len(c.grants) > 0
}

// IsEmpty reports whether c asks for nothing.
func (c Change) IsEmpty() bool { return !c.gives() && len(c.Remove) == 0 && !c.ClearState }

func (c Change) act(verb, id string) *act {
	workspace, _, _ := strings.Cut(id, "/")
	a := &act{
		actor: c.Actor, action: "installation." + verb, subject: id, workspaces: []string{workspace},
		preview: c.DryRun, after: c.asked(),
	}
	if c.DryRun {
		a.action += ".preview"
	}
	return a
}

// asked is what the audit shows of a change that is refused.
func (c Change) asked() any {
	asked := struct {
		NetworkAccess string            `json:"networkAccess,omitempty"`
		Auth          map[string]string `json:"auth,omitempty"`
		Settings      map[string]string `json:"settings,omitempty"`
		Additions     string            `json:"additions,omitempty"`
		Add           []string          `json:"add,omitempty"`
		Remove        []string          `json:"remove,omitempty"`
		ClearState    bool              `json:"clearState,omitempty"`
	}{NetworkAccess: c.NetworkAccess, Auth: c.Auth, Settings: c.Settings, Add: c.Add, Remove: c.Remove, ClearState: c.ClearState}
	if c.Additions != nil {
		asked.Additions = string(c.Additions.Data[:min(len(c.Additions.Data), 16<<10)])
	}
	return asked
}

// Install adds a package to a workspace, or to one of its agents.
func (s *Store) Install(ref, workspace, agent string, c Change) (v View, err error) {
	name, _, _ := strings.Cut(ref, "@")
	i := Installation{
		ID: path.Join(workspace, agent, name), Workspace: workspace, Agent: agent, Ref: ref,
		NetworkAccess: Restricted, Auth: map[string]string{}, Settings: map[string]string{},
	}
	a := c.act("add", i.ID)
	a.workspaces = []string{workspace}
	err = s.change(a, func(t tx) (err error) {
		if i.workspace, err = t.administer(workspace, c.Actor); err != nil {
			return err
		}
		if err := checkName("agent", agent); err != nil && agent != "" {
			return err
		}
		if i.pkg, err = t.pkg(ref); err != nil {
			return err
		}
		if err := t.checkAbsent("installation", i.ID, "SELECT id FROM installations WHERE id = $1"); err != nil {
			return err
		}
		v, err = t.apply(a, i, c)
		return err
	})
	return v, err
}

// Set changes an installation. It returns the live runs that have yet to get its new additions.
func (s *Store) Set(id string, c Change) (v View, live []LiveRun, err error) {
	a := c.act("set", id)
	err = s.change(a, func(t tx) error { v, live, err = t.set(a, id, c); return err })
	return v, live, err
}

func (t tx) set(a *act, id string, c Change) (View, []LiveRun, error) {
	i, err := t.current(a, id, c)
	if err != nil {
		return View{}, nil, err
	}
	if c.NetworkAccess != "" && c.NetworkAccess != i.NetworkAccess {
		if err := t.checkNotFrozen(id); err != nil {
			return View{}, nil, err
		}
	}
	v, err := t.apply(a, i, c)
	if err != nil || c.DryRun || c.Additions == nil && !c.editsAdditions() {
		return v, nil, err
	}
	live, err := t.liveRuns(id)
	return v, live, err
}

// Upgrade moves an installation to another package of the same name. Trust in
// the old code does not carry over, so it is restricted unless c says otherwise.
func (s *Store) Upgrade(id, ref string, c Change) (v View, err error) {
	a := c.act("upgrade", id)
	err = s.change(a, func(t tx) error {
		i, err := t.current(a, id, c)
		if err != nil {
			return err
		}
		if err := t.checkNotFrozen(id); err != nil {
			return err
		}
		next, err := t.pkg(ref)
		if err != nil {
			return err
		}
		if next.Name != i.pkg.Name {
			return refuse(code.InvalidValue, "install it by itself", "%s is not a version of %s", ref, i.pkg.Name)
		}
		i.pkg, i.Ref = next, ref
		c.NetworkAccess = cmp.Or(c.NetworkAccess, Restricted)
		i.Auth, i.Settings = declared(i.Auth, next.Auth), declared(i.Settings, next.Settings)
		v, err = t.apply(a, i, c)
		return err
	})
	return v, err
}

func declared(bound map[string]string, names []string) map[string]string {
	kept := maps.Clone(bound)
	maps.DeleteFunc(kept, func(name, _ string) bool { return !slices.Contains(names, name) })
	return kept
}

// Remove deletes an installation with its state, and returns it as it was.
func (s *Store) Remove(id string, c Change) (i Installation, err error) {
	a := c.act("remove", id)
	a.after = nil
	err = s.change(a, func(t tx) error {
		if i, err = t.current(a, id, c); err != nil {
			return err
		}
		if err := t.checkMayEnable(i, "remove"); err != nil {
			return err
		}
		if err := t.checkNotFrozen(id); err != nil {
			return err
		}
		if err := t.dropExpiredAgentRuns(); err != nil {
			return err
		}
		return t.exec("DELETE FROM installations WHERE id = $1", id)
	})
	return i, err
}

// current returns the installation if the actor may change it as it is. Someone
// who may not is not told whether it exists.
func (t tx) current(a *act, id string, c Change) (Installation, error) {
	i, findErr := t.installation(id)
	if findErr == nil {
		a.before = i
	}
	if _, err := t.administer(a.workspaces[0], c.Actor); err != nil {
		return i, err
	}
	if findErr == nil && c.ExpectVersion != nil && *c.ExpectVersion != i.Version {
		return i, refuse(code.VersionConflict, "read it again, and decide anew",
			"%s is at version %d, not %d", id, i.Version, *c.ExpectVersion)
	}
	return i, findErr
}

func (t tx) apply(a *act, i Installation, c Change) (View, error) {
	rebinds := i.Version > 0 && i.pkg.State != nil && len(c.Auth) > 0
	i, err := i.changed(c)
	if err != nil {
		return View{}, err
	}
	a.after = i
	if c.ClearState {
		if err := t.clearState(i.ID); err != nil {
			return View{}, err
		}
		a.after = struct {
			Installation
			StateCleared bool `json:"stateCleared"`
		}{i, true}
	}
	// Even a preview is written, and read back, so that it meets every check that the save does.
	if err := t.save(i); err != nil {
		return View{}, err
	}
	v, err := t.view(i.ID)
	if rebinds && !c.ClearState {
		v.Warnings = append(v.Warnings, policy.Problem{
			Place: policy.Place{Flag: "--auth"}, Code: code.StateKept,
			Message: "the state is kept, and may hold a session that the earlier credential opened",
			Hint:    "delete it with `postern installation set --clear-state`",
		})
	}
	return v, err
}

// changed returns the installation after c, if that is admitted. A change that only
// takes away is allowed even if what is left does not fit, so that an admin can mend it in steps.
func (i Installation) changed(c Change) (Installation, error) {
	i.NetworkAccess = cmp.Or(c.NetworkAccess, i.NetworkAccess)
	i.Auth, i.Settings = maps.Clone(i.Auth), maps.Clone(i.Settings)
	maps.Copy(i.Auth, c.Auth)
	maps.Copy(i.Settings, c.Settings)

	refusal := Refusal(slices.Clone(c.Problems))
	edited, problems := i.Additions.edited(c)
	i.Additions, refusal = edited, append(refusal, problems...)
	if c.gives() || c.IsEmpty() {
		_, report := i.admit(c.Additions, Narrowing{})
		for _, problem := range report.Errors {
			if c.editsAdditions() {
				problem.File, problem.Line, problem.Column = "", 0, 0 // no one wrote the file that they point into
			}
			refusal = append(refusal, problem)
		}
	}
	if i.NetworkAccess != Restricted && i.NetworkAccess != Unrestricted {
		refusal = append(refusal, policy.Problem{
			Place: policy.Place{Path: "/networkAccess"}, Code: code.InvalidValue,
			Message: "the network access is restricted or unrestricted",
		})
	}
	if len(refusal) > 0 {
		return i, refusal
	}
	if c.Additions != nil {
		i.Additions = additionsIn(*c.Additions)
	}
	// A preview shows the version that its save can expect.
	if !c.DryRun || i.Version == 0 {
		i.Version++
	}
	return i, nil
}
