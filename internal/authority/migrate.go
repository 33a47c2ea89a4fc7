package authority

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// migrations has N.sql, which takes a store from version N-1 to N, and perhaps
// N.sqlite.sql for what only SQLite spells that way. A released one never changes.
//
//go:embed migrations
var migrations embed.FS

const currentVersion = 1

// migrate runs in the caller's transaction, so a store is never half-way.
func (t tx) migrate(mayWrite bool) error {
	version, err := t.version()
	switch {
	case err != nil:
		return err
	case version > currentVersion:
		return fmt.Errorf("it has version %d, and this postern knows up to %d: use a newer postern", version, currentVersion)
	case version == currentVersion:
		return nil
	case !mayWrite:
		return errOutdated
	}
	// It may have been there already, empty, with any mode.
	if err := os.Chmod(t.store.path, 0o600); err != nil {
		return err
	}
	for version++; version <= currentVersion; version++ {
		names, _ := fs.Glob(migrations, fmt.Sprintf("migrations/%d.*", version)) // the pattern is valid
		for _, name := range names {
			script, err := migrations.ReadFile(name)
			if err == nil {
				err = t.exec(string(script))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	// The header has the version too, for tools that know nothing of the tables.
	if err := t.exec(fmt.Sprint("PRAGMA user_version = ", currentVersion)); err != nil {
		return err
	}
	return t.exec("UPDATE schema_version SET version = $1", currentVersion)
}

func (t tx) version() (version int, err error) {
	var header int
	if err := t.QueryRow("PRAGMA user_version").Scan(&header); err != nil || header > currentVersion {
		return header, err
	}
	if err = t.QueryRow("SELECT version FROM schema_version").Scan(&version); err == nil {
		return version, nil
	}
	tables, listErr := t.column("SELECT name FROM sqlite_schema")
	if listErr != nil || slices.Contains(tables, "schema_version") {
		return 0, err
	}
	if len(tables) > 0 {
		return 0, errors.New("it is some other program's database")
	}
	return 0, nil
}
