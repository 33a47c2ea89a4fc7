package authority

import (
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
	// Ceiling is the content of the ceiling's file, or nil.
	Ceiling any `json:"ceiling"`

	ceiling []byte
}

// bound returns the ceiling. Without one, nothing can be added, and the choice
// of access is the admin's.
func (w Workspace) bound() policy.Source {
	if w.ceiling == nil {
		return policy.Source{Name: "of " + w.Name + " (it has none)", Data: []byte(`{"network": {"access": "unrestricted"}}`)}
	}
	return policy.Source{Name: "of " + w.Name, Data: w.ceiling}
}

func (t tx) workspace(name string) (w Workspace, err error) {
	var bounded bool
	err = t.row("SELECT name, ceiling IS NOT NULL, ceiling FROM workspaces WHERE name = $1", name).
		Scan(&w.Name, &bounded, &w.ceiling)
	if err != nil {
		return w, notFound(err, "workspace", name)
	}
	if bounded {
		w.setCeiling(w.ceiling)
	}
	w.Admins, err = t.column("SELECT name FROM admins WHERE workspace = $1 ORDER BY name", name)
	return w, err
}

// setCeiling distinguishes an empty ceiling, which allows nothing, from no ceiling.
func (w *Workspace) setCeiling(data []byte) {
	root, _ := document.Parse(data) // admission reports the problems
	w.ceiling, w.Ceiling = append([]byte{}, data...), root.Value()
	if w.Ceiling == nil {
		w.Ceiling = map[string]any{}
	}
}

// administer returns the workspace if actor may change it.
func (t tx) administer(name, actor string) (Workspace, error) {
	w, err := t.workspace(name)
	if err == nil && !slices.Contains(w.Admins, actor) {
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

// AddWorkspace is open to whoever can write the store.
func (s *Store) AddWorkspace(actor, name string, admins []string, ceiling *policy.Source) (w Workspace, err error) {
	a := &act{actor: actor, action: "workspace.add", subject: name, workspaces: []string{name}}
	err = s.change(a, func(t tx) error {
		if err := checkName("workspace", name); err != nil {
			return err
		}
		if err := t.checkAbsent("workspace", name, "SELECT name FROM workspaces WHERE name = $1"); err != nil {
			return err
		}
		if err := t.exec("INSERT INTO workspaces (name) VALUES ($1)", name); err != nil {
			return err
		}
		w, err = t.changeWorkspace(a, Workspace{Name: name}, admins, ceiling)
		return err
	})
	return w, err
}

// SetWorkspace replaces the admins if any are given, and the ceiling if one is.
// It returns the live runs that are bound by the new ceiling.
func (s *Store) SetWorkspace(actor, name string, admins []string, ceiling *policy.Source) (w Workspace, live []LiveRun, err error) {
	a := &act{actor: actor, action: "workspace.set", subject: name, workspaces: []string{name}}
	err = s.change(a, func(t tx) error {
		if w, err = t.administer(name, actor); err != nil {
			return err
		}
		a.before = w
		w, err = t.changeWorkspace(a, w, admins, ceiling)
		if err != nil || ceiling == nil {
			return err
		}
		ids, err := t.column("SELECT id FROM installations WHERE workspace = $1 ORDER BY id", name)
		for _, id := range ids {
			live = append(live, s.liveRuns(id)...)
		}
		return err
	})
	return w, live, err
}

func (t tx) changeWorkspace(a *act, w Workspace, admins []string, ceiling *policy.Source) (Workspace, error) {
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
		if _, report := policy.Admit(policy.Input{Ceilings: []policy.Source{*ceiling}}); report.Valid {
			w.setCeiling(ceiling.Data)
		} else {
			refusal = append(refusal, report.Errors...)
		}
	}
	if refusal != nil {
		return w, refusal
	}
	a.after = w
	if w.ceiling != nil {
		if err := t.exec("UPDATE workspaces SET ceiling = $1 WHERE name = $2", w.ceiling, w.Name); err != nil {
			return w, err
		}
	}
	err := t.exec("DELETE FROM admins WHERE workspace = $1", w.Name)
	for _, admin := range w.Admins {
		if err == nil {
			err = t.exec("INSERT INTO admins VALUES ($1, $2)", w.Name, admin)
		}
	}
	return w, err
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
