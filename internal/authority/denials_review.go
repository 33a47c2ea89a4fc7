package authority

import (
	"errors"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// GrantFor returns the grant that a network lacks for a denial, or nil if it lacks none.
// Its error says why no grant may be made of the denial.
type GrantFor func(*policy.Network, runner.Denial) (*policy.Entry, error)

// Decision is a denial as an admin has left it.
type Decision struct {
	Denial
	// Added is empty after a rejection, and if the installation allows it already.
	Added Additions `json:"added"`
}

// Approve adds the narrowest grant that allows a denial. It returns the live runs that have yet to get it.
func (s *Store) Approve(actor, id string, grantFor GrantFor) (decision Decision, live []LiveRun, err error) {
	decision, err = s.decide(actor, id, "denial.approve", func(t tx, i Installation, d *Decision) (int64, error) {
		if err := checkApprovable(d.Denial); err != nil {
			return 0, err
		}
		admitted, report := i.admit(nil, Narrowing{})
		if !report.Valid {
			return 0, Refusal(report.Errors)
		}
		grant, err := grantFor(admitted.Network, runner.Denial{
			Host: d.Host, Address: d.Address, Port: d.Port, Protocol: d.Protocol, Reason: d.Reason, Binary: d.Binary,
			Method: d.Method, Path: d.Path, Ref: d.Ref,
		})
		problem, refused := errors.AsType[policy.Problem](err)
		if w := i.workspace; problem.Code == code.OutsideCeiling && w.ceiling == nil && w.platformCeiling == nil {
			return 0, refuse(problem.Code, "give it one with `postern workspace set "+w.Name+" --ceiling FILE`",
				"the denial %s cannot be approved: the workspace %s has no ceiling, and without one nothing can be added", d.ID, w.Name)
		} else if refused {
			return 0, cannotApprove(d.Denial, problem.Code, problem.Message)
		}
		d.Status = approved
		if err != nil || grant == nil {
			return i.Version, err
		}
		d.Added = Additions{*grant}
		// The audit gets the decision, which names the grant, in place of the whole installation.
		v, running, err := t.set(&act{workspaces: []string{i.Workspace}}, i.ID, Change{Actor: actor, grants: d.Added})
		live = running
		return v.Version, err
	})
	return decision, live, err
}

// checkApprovable goes by what the call met, whatever the installation allows by now.
func checkApprovable(d Denial) error {
	switch {
	case d.Reason == string(policy.GuardedAddress):
		return cannotApprove(d, code.InvalidValue, "its address is guarded, not public")
	case d.Reason == string(policy.DenyRule):
		return cannotApprove(d, code.InvalidValue, "a deny entry covers it")
	case strings.ContainsRune(d.Host+d.Binary+d.Method+d.Path+d.Ref, '\uFFFD'):
		return cannotApprove(d, code.InvalidValue, "it has bytes that are not text, so no grant can name it")
	}
	return nil
}

func cannotApprove(d Denial, code, why string) Refusal {
	hint := "reject it, or write a grant yourself with `postern installation set " + d.Installation + " --add DEST`"
	return refuse(code, hint, "the denial %s cannot be approved: %s", d.ID, why)
}

// Reject takes a denial out of review. It is still counted.
func (s *Store) Reject(actor, id string) (Decision, error) {
	return s.decide(actor, id, "denial.reject", func(_ tx, i Installation, d *Decision) (int64, error) {
		if d.Status == approved {
			return 0, refuse(code.Conflict, "take the grant away with `postern installation set "+i.ID+" --remove DEST`",
				"the denial %s was approved, and rejecting it would not remove its grant", d.ID)
		}
		d.Status = rejected
		return i.Version, nil
	})
}

// decide lets an admin's choice set a denial's status. choose returns the installation's version after it.
func (s *Store) decide(actor, id, action string, choose func(tx, Installation, *Decision) (int64, error)) (d Decision, err error) {
	a := &act{actor: actor, action: action, subject: id}
	err = s.change(a, func(t tx) error {
		// This locks the row, or a call that is being recorded could drop it meanwhile.
		if err := t.exec("UPDATE denials SET status = status WHERE id = $1", storable(id)); err != nil {
			return err
		}
		found, err := t.denials("id", id)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return refuse(code.NotFound, "`postern denials --installation ID` shows those that there are", "there is no denial %q", id)
		}
		d = Decision{Denial: found[0], Added: Additions{}}
		i, err := t.installation(d.Installation)
		if err != nil {
			return err
		}
		a.subject, a.workspaces, a.before = i.ID, []string{i.Workspace}, d.Denial
		if _, err := t.administer(i.Workspace, actor); err != nil {
			return err
		}
		if d.Reason == dropped {
			return refuse(code.InvalidValue, "", "%s only counts the denials that were not kept, so there is nothing to decide", id)
		}
		version, err := choose(t, i, &d)
		if err != nil {
			return err
		}
		a.after = d
		return t.exec("UPDATE denials SET status = $1, decided_in = $2 WHERE id = $3", d.Status, version, id)
	})
	return d, err
}
