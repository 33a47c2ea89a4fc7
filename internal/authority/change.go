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
	Additions      *policy.Source
	// ExpectVersion, if not nil, is the version that the admin was looking at.
	ExpectVersion *int64
	DryRun        bool
	// Problems are those that the caller has already found. Any of them refuses the change.
	Problems []policy.Problem
}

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
	}{NetworkAccess: c.NetworkAccess, Auth: c.Auth, Settings: c.Settings}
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
	err = s.change(a, func(t tx) error {
		i, err := t.current(a, id, c)
		if err != nil {
			return err
		}
		if c.NetworkAccess != "" && c.NetworkAccess != i.NetworkAccess {
			if err := t.checkNotFrozen(id); err != nil {
				return err
			}
		}
		v, err = t.apply(a, i, c)
		if err == nil && c.Additions != nil && !c.DryRun {
			live = s.liveRuns(id)
		}
		return err
	})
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
		i.pkg, i.Ref, i.NetworkAccess = next, ref, Restricted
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
		if err := t.checkNotFrozen(id); err != nil {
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
	i.NetworkAccess = cmp.Or(c.NetworkAccess, i.NetworkAccess)
	i.Auth, i.Settings = maps.Clone(i.Auth), maps.Clone(i.Settings)
	maps.Copy(i.Auth, c.Auth)
	maps.Copy(i.Settings, c.Settings)

	_, report := i.admit(c.Additions)
	refusal := Refusal(slices.Concat(c.Problems, report.Errors))
	if i.NetworkAccess != Restricted && i.NetworkAccess != Unrestricted {
		refusal = append(refusal, policy.Problem{
			Place: policy.Place{Path: "/networkAccess"}, Code: code.InvalidValue,
			Message: "the network access is restricted or unrestricted",
		})
	}
	if len(refusal) > 0 {
		return View{}, refusal
	}
	if c.Additions != nil {
		i.Additions = additionsIn(*c.Additions)
	}
	// A preview shows the version that its save can expect.
	if !c.DryRun || i.Version == 0 {
		i.Version++
	}
	a.after = i
	// Even a preview is written, and read back, so that it meets every check that the save does.
	if err := t.save(i); err != nil {
		return View{}, err
	}
	return t.view(i.ID)
}
