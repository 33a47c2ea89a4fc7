package authority

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// schemaOf returns a SQLite file's version, and the statements that made its tables, indexes and triggers.
func schemaOf(path string) (version int, statements string) {
	db := must(sql.Open("sqlite3", path))
	defer db.Close()
	must(0, db.QueryRow(`SELECT (SELECT version FROM schema_version), group_concat(sql, char(10) ORDER BY name)
		FROM sqlite_schema`).Scan(&version, &statements))
	return version, statements
}

// A migration that is edited after its release would reach new stores, and never the existing ones.
func TestEveryFrozenStoreMigratesToTheSchemaOfANewOne(t *testing.T) {
	_, want := schemaOf(newFileFixture(t).path)
	newest := 0
	for _, frozen := range must(filepath.Glob("../../integration/testdata/frozen/*/store.db")) {
		path := filepath.Join(t.TempDir(), "store.db")
		must(0, os.WriteFile(path, must(os.ReadFile(frozen)), 0o600))
		version, _ := schemaOf(path)
		newest = max(newest, version)

		must(At(path).AddWorkspace("root", "migrated", []string{admin}, nil, nil))
		if _, got := schemaOf(path); got != want {
			t.Errorf("%s differs from a new store:\n%s", frozen, cmp.Diff(want, got))
		}
	}
	if newest != currentVersion {
		t.Errorf("freeze a store of version %d: the newest one has version %d", currentVersion, newest)
	}
}
