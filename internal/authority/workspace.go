package authority

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// Workspace is a tenant, with the people who decide for it.
type Workspace struct {
	Name   string   `json:"name"`
	Admins []string `json:"admins"`
	// Ceiling is the content of the admins' own ceiling, and PlatformCeiling that of the operator's. Each may be nil.
	Ceiling         any `json:"ceiling"`
	PlatformCeiling any `json:"platformCeiling"`

	ceiling, platformCeiling []byte
}

func (t tx) workspace(name string) (w Workspace, err error) {
	var hasOwn, hasPlatform bool
	err = t.row(`SELECT name, ceiling IS NOT NULL, ceiling, platform_ceiling IS NOT NULL, platform_ceiling
		FROM workspaces WHERE name = $1`, name).Scan(&w.Name, &hasOwn, &w.ceiling, &hasPlatform, &w.platformCeiling)
	if err != nil {
		return w, notFound(err, "workspace", name)
	}
	if hasOwn {
		w.ceiling, w.Ceiling = keptCeiling(w.ceiling)
	}
	if hasPlatform {
		w.platformCeiling, w.PlatformCeiling = keptCeiling(w.platformCeiling)
	}
	w.Admins, err = t.column("SELECT name FROM admins WHERE workspace = $1 ORDER BY name", name)
	return w, err
}

// since returns the time up to which records under this name belong to an earlier
// workspace. It is empty if there was none, or if no workspace has the name now.
func (t tx) since(workspace string) (since string, err error) {
	err = t.row("SELECT COALESCE(MAX(since), '') FROM workspaces WHERE name = $1", workspace).Scan(&since)
	return since, err
}

// administer returns the workspace if actor may change it.
func (t tx) administer(name, actor string) (Workspace, error) {
	w, err := t.workspace(name)
	if err == nil && !t.store.operator && !slices.Contains(w.Admins, actor) {
		return w, refuse(code.NotAdmin, "", "%q is not an admin of the workspace %s", actor, name)
	}
	return w, err
}

// checkWorkspace keeps a misspelt filter from looking like an empty list.
func (s *Store) checkWorkspace(name string) error {
	if name == "" {
		return nil
	}
	return s.read(func(t tx) error { _, err := t.workspace(name); return err })
}

// Workspaces lists them by name.
func (s *Store) Workspaces() ([]Workspace, error) {
	return list(s, tx.workspace, "SELECT name FROM workspaces ORDER BY name")
}

// AddWorkspace is open to whoever can write the store, but only the operator can give a platform ceiling.
func (s *Store) AddWorkspace(actor, name string, admins []string, ceiling, platform *policy.Source) (w Workspace, err error) {
	a := &act{actor: actor, action: "workspace.add", subject: name, workspaces: []string{name}}
	err = s.change(a, func(t tx) error {
		if err := checkName("workspace", name); err != nil {
			return err
		}
		if err := t.checkAbsent("workspace", name, "SELECT name FROM workspaces WHERE name = $1"); err != nil {
			return err
		}
		var since string
		err := t.row(`SELECT COALESCE(MAX(at), '') FROM audit
			WHERE workspace = $1 AND action = 'workspace.remove' AND outcome = 'applied'`, name).Scan(&since)
		if err != nil {
			return err
		}
		if err := t.exec("INSERT INTO workspaces (name, since) VALUES ($1, $2)", name, since); err != nil {
			return err
		}
		w, err = t.changeWorkspace(a, Workspace{Name: name}, admins, ceiling, platform)
		return err
	})
	return w, err
}

// SetWorkspace replaces the admins if any are given, and each ceiling that is.
// It returns the live runs that are bound by a new ceiling.
func (s *Store) SetWorkspace(actor, name string, admins []string, ceiling, platform *policy.Source) (
	w Workspace, live []LiveRun, err error,
) {
	a := &act{actor: actor, action: "workspace.set", subject: name, workspaces: []string{name}}
	err = s.change(a, func(t tx) error {
		if w, err = t.administer(name, actor); err != nil {
			return err
		}
		a.before = w
		w, err = t.changeWorkspace(a, w, admins, ceiling, platform)
		if err != nil || ceiling == nil && platform == nil {
			return err
		}
		live, err = t.liveRunsOf("SELECT id FROM installations WHERE workspace = $1 ORDER BY id", name)
		return err
	})
	return w, live, err
}

// liveRunsOf returns the live runs of the installations that the query finds.
func (t tx) liveRunsOf(query string, args ...any) (live []LiveRun, err error) {
	ids, err := t.column(query, args...)
	if err != nil {
		return nil, err
	}
	return t.liveRuns(ids...)
}

// RemoveWorkspace deletes a workspace that has no installations, and returns it as it was.
func (s *Store) RemoveWorkspace(actor, name string) (w Workspace, err error) {
	// A lost call that was recorded later would pass for one of the next workspace with this name.
	if err := s.sweep(); err != nil {
		return w, err
	}
	a := &act{actor: actor, action: "workspace.remove", subject: name, workspaces: []string{name}}
	err = s.change(a, func(t tx) error {
		if err := t.checkOperator("remove a workspace"); err != nil {
			return err
		}
		if w, err = t.workspace(name); err != nil {
			return err
		}
		a.before = w
		ids, err := t.column("SELECT id FROM installations WHERE workspace = $1 ORDER BY id", name)
		if err != nil {
			return err
		}
		if len(ids) > 0 {
			return refuse(code.InUse, "remove each with `postern installation remove`, which deletes its state",
				"the workspace %s still has installations: %s", name, firstFew(ids))
		}
		if err := t.exec("DELETE FROM admins WHERE workspace = $1", name); err != nil {
			return err
		}
		return t.exec("DELETE FROM workspaces WHERE name = $1", name)
	})
	return w, err
}

// firstFew keeps a message short, however long its list is.
func firstFew(items []string) string {
	const shown = 5
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

func (t tx) changeWorkspace(a *act, w Workspace, admins []string, ceiling, platform *policy.Source) (Workspace, error) {
	if platform != nil {
		if err := t.checkOperator("set a platform ceiling"); err != nil {
			return w, err
		}
	}
	var refusal Refusal
	if len(admins) > 0 {
		w.Admins = slices.Compact(slices.Sorted(slices.Values(admins)))
	}
	if len(w.Admins) == 0 {
		refusal = refuse(code.Required, "name one with --admin", "a workspace needs an admin")
	}
	for _, admin := range w.Admins {
		if admin == "" || len(admin) > 256 || admin != strings.TrimSpace(admin) || strings.ContainsFunc(admin, unicode.IsControl) {
			refusal = append(refusal, refuse(code.InvalidValue, "", "%s cannot be an admin's name", document.Quote(admin))...)
		}
	}
	if ceiling != nil {
		refusal = append(refusal, checkCeiling(*ceiling)...)
		w.ceiling, w.Ceiling = keptCeiling(ceiling.Data)
	}
	if platform != nil {
		refusal = append(refusal, checkCeiling(*platform)...)
		w.platformCeiling, w.PlatformCeiling = keptCeiling(platform.Data)
	}
	if refusal != nil {
		return w, refusal
	}
	a.after = w
	return w, t.saveWorkspace(w)
}

func checkName(kind, name string) error {
	if !manifest.ValidName(name) {
		return refuse(code.InvalidValue, manifest.NameRule, "%s is not a valid %s name", document.Quote(name), kind)
	}
	return nil
}

// checkAbsent refuses if the query finds name.
func (t tx) checkAbsent(kind, name, query string) error {
	found, err := t.column(query, name)
	if len(found) > 0 {
		return refuse(code.NameInUse, "", "the %s %s exists already", kind, name)
	}
	return err
}
