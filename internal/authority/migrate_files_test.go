package authority

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/authority/bundle"
)

func TestTheFilesOfVersion1AreMovedWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	db := must(sql.Open("sqlite3", path))
	for _, script := range []string{"migrations/1.sql", "migrations/1.sqlite.sql"} {
		must(db.Exec(string(must(migrations.ReadFile(script)))))
	}
	must(db.Exec("UPDATE schema_version SET version = 1; PRAGMA user_version = 1"))
	large := strings.Repeat("0123456789", fileBatchBytes/8)
	var refs []string
	for _, name := range []string{"one", "two"} {
		manifest := []byte("name: " + name + "\ncommand: [/bin/true]\nfiles: dist")
		files := [][3]string{{"a", "folder", ""}, {"a/large", "file", large}, {"link", "link", "a/large"}, {"main", "program", name}}
		digest := bundle.NewDigest(manifest)
		for _, file := range files {
			must(0, digest.Add(bundle.File{Path: file[0], Kind: bundle.Kind(file[1]), Size: int64(len(file[2]))},
				strings.NewReader(file[2])))
		}
		ref := name + "@" + digest.String()
		must(db.Exec("INSERT INTO packages VALUES (?, ?, 0, 0)", ref, manifest))
		for n, file := range files {
			must(db.Exec("INSERT INTO package_files VALUES (?, ?, ?, ?, CAST(? AS BLOB))", ref, n, file[0], file[1], file[2]))
		}
		refs = append(refs, ref)
	}
	must(0, db.Close())

	f := fixture{T: t, Store: At(path)}
	for _, ref := range refs {
		dir, held, err := f.unpacked(t.Context(), must(f.Package(ref))) // which checks the digest
		if err != nil || string(must(os.ReadFile(dir+"/link"))) != large {
			t.Errorf("%s: %v", ref, err)
		}
		held.Release()
	}
	if files := f.rowsIn("files"); files != 5 {
		t.Errorf("%d contents", files)
	}
}
