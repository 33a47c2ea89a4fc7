package authority

import (
	"slices"

	"github.com/postern/postern/internal/code"
)

// AsOperator returns the same store, for the platform's own use. Like an actor's name, that is
// the controller's word: whoever can open the store can claim it.
func (s *Store) AsOperator() *Store {
	operator := *s
	operator.operator = true
	return &operator
}

// checkOperator refuses what, such as "remove a workspace", to a tenant.
func (t tx) checkOperator(what string) error {
	if !t.store.operator {
		return refuse(code.NotOperator, "the platform passes --as-operator", "only the platform's operator may %s", what)
	}
	return nil
}

// The audit is the record of what the operator took away. It is never pruned, and outlasts the package or installation.

// checkMayEnable keeps an admin from enabling, or removing in order to add again, what the operator disabled.
func (t tx) checkMayEnable(i Installation, verb string) error {
	if !i.Disabled || t.store.operator {
		return nil
	}
	last, err := t.column(`SELECT action FROM audit WHERE workspace = $1 AND subject = $2 AND outcome = 'applied'
		AND (action IN ('installation.add', 'installation.enable') OR action = 'installation.disable' AND operator = 1)
		ORDER BY sequence DESC LIMIT 1`, i.Workspace, i.ID)
	if err != nil || !slices.Contains(last, "installation.disable") {
		return err
	}
	return t.checkOperator(verb + " " + i.ID + ", because the operator disabled it")
}

// checkMayReview keeps --reviewed from undoing the operator's revocation.
func (t tx) checkMayReview(ref string) error {
	revoked, err := t.column(`SELECT subject FROM audit
		WHERE workspace = '' AND subject = $1 AND action = 'package.revoke' AND outcome = 'applied' LIMIT 1`, ref)
	if err != nil || len(revoked) == 0 {
		return err
	}
	return t.checkOperator("restore a review that was revoked")
}
