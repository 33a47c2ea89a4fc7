package authority

import (
	"database/sql"
	"errors"
)

// state returns an installation's state, or nil if none was saved.
func (t tx) state(id string) ([]byte, error) {
	state, err := t.db.state(t, id)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return state, err
}

// SaveState replaces the state in one transaction. It fails with LEASE_LOST if the call no longer has its turn.
func (c *Session) SaveState(data []byte) error {
	return c.hold.save(func(t tx) error { return t.db.putState(t, c.request.Installation, data) })
}
