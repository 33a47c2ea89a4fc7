package service

import (
	"context"

	"github.com/postern/postern/internal/authority"
)

// Copied says what a backup or a copy of the store holds.
type Copied = authority.Copied

// Backup writes the whole store to a new file, which is an SQLite store.
func (s Store) Backup(ctx context.Context, file string) (Copied, error) {
	if file == "" || authority.IsURL(file) {
		return Copied{}, Usagef("a backup is a file: give its path, or fill a database with `postern store copy --to URL`")
	}
	file, err := s.service.abs(file)
	if err != nil {
		return Copied{}, err
	}
	return answer(s.db.Backup(ctx, file))
}

// CopyTo copies the whole store into an empty one, which is named as in [StoreRequest].
func (s Store) CopyTo(ctx context.Context, target string) (Copied, error) {
	if target == "" {
		return Copied{}, Usagef("--to is missing")
	}
	return answer(s.db.CopyTo(ctx, s.service.Store(StoreRequest{Path: target}).db))
}
