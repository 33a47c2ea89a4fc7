package authority

import "github.com/postern/postern/internal/code"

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
