package authority

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
)

// state returns an installation's state, or nil if none was saved.
func (t tx) state(id string) (state []byte, err error) {
	var row int64
	err = t.row("SELECT rowid FROM states WHERE installation = $1", id).Scan(&row)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = t.readContent("states", row, func(size int64, data io.Reader) error {
		kept := bytes.NewBuffer(make([]byte, 0, size))
		_, err := io.Copy(kept, data)
		state = kept.Bytes()
		return err
	})
	return state, err
}

// SaveState replaces the state in one transaction.
func (c *Session) SaveState(data []byte) error {
	return c.store.transact(context.Background(), writing, func(t tx) error {
		if err := t.exec("DELETE FROM states WHERE installation = $1", c.request.Installation); err != nil {
			return err
		}
		return t.insertContent("states", int64(len(data)), bytes.NewReader(data), c.request.Installation)
	})
}
