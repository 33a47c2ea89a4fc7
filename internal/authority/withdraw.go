package authority

import "github.com/postern/postern/internal/code"

// This file has the changes that take something away from an installation that stays.

// disabled is the refusal of a call, and what ends a live run.
func (i Installation) disabled() Refusal {
	return refuse(code.Disabled, "whoever disabled it can run `postern installation enable`", "the installation %s is disabled", i.ID)
}

// SetDisabled disables or enables an installation, even one that is frozen or no
// longer fits its ceilings. It returns the live runs that have to end.
func (s *Store) SetDisabled(actor, id string, disabled bool) (v View, live []LiveRun, err error) {
	c := Change{Actor: actor}
	a := c.act("enable", id)
	if disabled {
		a = c.act("disable", id)
	}
	err = s.change(a, func(t tx) error {
		i, err := t.current(a, id, c)
		if err != nil {
			return err
		}
		if !disabled {
			if err := t.checkMayEnable(i, "enable"); err != nil {
				return err
			}
		}
		if i.Disabled != disabled {
			i.Disabled, i.Version = disabled, i.Version+1
		}
		a.after = i
		if err := t.exec("UPDATE installations SET disabled = $1, version = $2 WHERE id = $3", bit(disabled), i.Version, id); err != nil {
			return err
		}
		if disabled {
			if live, err = t.liveRuns(id); err != nil {
				return err
			}
		}
		v, err = t.view(id)
		return err
	})
	return v, live, err
}

// clearState refuses while a call is live. That call has read the state, and would save it again.
func (t tx) clearState(id string) error {
	if live, err := t.liveRuns(id); err != nil {
		return err
	} else if len(live) > 0 {
		return refuse(code.Frozen, "wait for it to end, or end it with `postern installation disable`",
			"the run %s has the state of %s, and would save it again", live[0].ID, id)
	}
	return t.exec("DELETE FROM states WHERE installation = $1", id)
}

// Revocation is a package whose review was withdrawn.
type Revocation struct {
	Package
	// Restricted has the ids of the installations that were unrestricted.
	Restricted []string `json:"restricted"`
}

// RevokePackage withdraws a review, and restricts each installation of the package,
// frozen or not. It returns their live runs.
func (s *Store) RevokePackage(actor, ref string) (r Revocation, live []LiveRun, err error) {
	a := &act{actor: actor, action: "package.revoke", subject: ref}
	err = s.change(a, func(t tx) error {
		if err := t.checkOperator("revoke a review"); err != nil {
			return err
		}
		if r.Package, err = t.pkg(ref); err != nil {
			return err
		}
		a.before = r.Package
		r.Restricted, err = t.column("SELECT id FROM installations WHERE ref = $1 AND network_access = $2 ORDER BY id", ref, Unrestricted)
		if err != nil {
			return err
		}
		for _, id := range r.Restricted {
			if err := t.restrict(actor, id); err != nil {
				return err
			}
		}
		r.Reviewed = false
		a.after = r
		if err := t.exec("UPDATE packages SET reviewed = 0, eligible = 0 WHERE ref = $1", ref); err != nil {
			return err
		}
		live, err = t.liveRunsOf("SELECT id FROM installations WHERE ref = $1 ORDER BY id", ref)
		return err
	})
	return r, live, err
}

// restrict has an entry of its own in the audit, so that the workspace sees why its installation changed.
func (t tx) restrict(actor, id string) error {
	before, err := t.installation(id)
	if err != nil {
		return err
	}
	after := before
	after.NetworkAccess, after.Version = Restricted, before.Version+1
	if err := t.exec("UPDATE installations SET network_access = $1, version = $2 WHERE id = $3", Restricted, after.Version, id); err != nil {
		return err
	}
	return t.record(&act{
		actor: actor, action: "package.revoke", subject: id, workspaces: []string{before.Workspace}, before: before, after: after,
	}, nil)
}
