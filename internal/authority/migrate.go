package authority

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
)

// migrations has N.sql, which takes a store from version N-1 to N, and perhaps
// N.sqlite.sql and N.postgres.sql for what they spell differently. A released one never changes.
//
//go:embed migrations
var migrations embed.FS

const currentVersion = 2

var (
	errNewer   = errors.New("use a newer postern")
	errForeign = errors.New("it is some other program's database: " + storeRemedy)
)

// migrate runs in the caller's transaction, so a store is never half-way.
func (t tx) migrate() error {
	version, err := t.db.version(t)
	switch {
	case err != nil:
		return err
	case version > currentVersion:
		return fmt.Errorf("it has version %d, and this postern knows up to %d: %w", version, currentVersion, errNewer)
	case version == currentVersion:
		return nil
	case version == 0 && t.access != creating:
		return errNoStore
	case t.access < writing:
		return errOutdated
	}
	return t.db.upgrade(t, version)
}

// applyMigrations runs the scripts after version from, each as adapt rewrites it.
func (t tx) applyMigrations(from int, dialect string, adapt func(string) string) error {
	for version := from + 1; version <= currentVersion; version++ {
		for _, name := range []string{fmt.Sprintf("migrations/%d.sql", version), fmt.Sprintf("migrations/%d.%s.sql", version, dialect)} {
			script, err := migrations.ReadFile(name)
			if err == nil {
				err = t.exec(adapt(string(script)))
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		if version == 2 {
			if err := t.moveFiles(); err != nil {
				return fmt.Errorf("moving the packages' files: %w", err)
			}
		}
	}
	return t.exec("UPDATE schema_version SET version = $1", currentVersion)
}

func (sqlite) upgrade(t tx, from int) error {
	isNew := from == 0 && t.file != nil
	if isNew {
		if err := checkOwn(t.file); err != nil {
			return err
		}
	}
	if err := t.applyMigrations(from, "sqlite", strings.Clone); err != nil {
		return err
	}
	// The header has the version too, for tools that know nothing of the tables.
	if err := t.exec(fmt.Sprint("PRAGMA user_version = ", currentVersion)); err != nil || !isNew {
		return err
	}
	// It may have been there already, empty, with any mode. This comes last, so
	// that a file in which no store can be made keeps its mode.
	return t.file.Chmod(0o600)
}

// checkOwn keeps root from making a store of another user's empty file.
func checkOwn(file *os.File) error {
	info, err := file.Stat()
	if err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return errors.New("it is another user's file, and no store: " + storeRemedy)
	}
	return err
}

func (sqlite) version(t tx) (version int, err error) {
	var header int
	if err := t.row("PRAGMA user_version").Scan(&header); err != nil || header > currentVersion {
		return header, err
	}
	err = t.row("SELECT version FROM schema_version").Scan(&version)
	if err == nil {
		return version, nil
	}
	tables, listErr := t.column("SELECT name FROM sqlite_schema")
	if listErr != nil || slices.Contains(tables, "schema_version") {
		return 0, err
	}
	if len(tables) > 0 {
		return 0, errForeign
	}
	return 0, nil
}
