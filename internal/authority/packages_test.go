package authority

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/authority/bundle"
)

func (f fixture) rowsIn(table string) (n int) {
	must(0, f.read(func(t tx) error { return t.row("SELECT COUNT(*) FROM " + table).Scan(&n) }))
	return n
}

func (f fixture) pruneUnused() (files int64, folders int) {
	must(0, f.change(&act{}, func(t tx) (err error) { files, err = t.pruneFiles(); return err }))
	return files, must(f.pruneCache(f.Context()))
}

func TestFilesOfEverySizeComeBackWhole(t *testing.T) {
	f := newFixture(t)
	sizes := []int{0, 1, pieceSize - 1, pieceSize, pieceSize + 1, fileBatchBytes, 0, fileBatchBytes + 1, 1, 2*fileBatchBytes + 7}
	for n := range 2 * fileBatchRows {
		sizes = append(sizes, n%3) // some are the same
	}
	random := rand.NewChaCha8([32]byte{})
	for n, size := range sizes {
		data := make([]byte, size)
		must(random.Read(data))
		f.write(fmt.Sprintf("dist/%03d", n), string(data))
	}
	f.install(eligible+"files: dist", Change{})
	session := must(f.start())
	defer session.Close()
	for n := range sizes {
		name := fmt.Sprintf("/%03d", n)
		if !bytes.Equal(must(os.ReadFile(session.Files+name)), must(os.ReadFile(f.dir+"/dist"+name))) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestASharedFileIsStoredOnceAndPrunedLast(t *testing.T) {
	f := newFixture(t)
	f.write("dist/shared", "in both")
	f.write("dist/own", "version 1")
	old := f.install(eligible+"files: dist", Change{}).Ref
	must(f.start()).Close()
	f.write("dist/own", "version 2")
	next := must(f.register(eligible+"files: dist", true)).Ref
	if pieces := f.rowsIn("file_pieces"); pieces != 3 {
		t.Errorf("%d pieces", pieces)
	}
	f.refused(errorOf(f.RemovePackage(admin, next)), "NOT_OPERATOR")
	f.refused(errorOf(f.AsOperator().RemovePackage("root", old)), "IN_USE")
	if files, folders := f.pruneUnused(); files != 0 || folders != 0 {
		t.Errorf("pruned %d files and %d folders that are in use", files, folders)
	}

	must(f.Upgrade(id, next, Change{Actor: admin}))
	must(f.AsOperator().RemovePackage("root", old))
	f.refused(errorOf(f.AsOperator().RemovePackage("root", old)), "NOT_FOUND")
	if files, folders := f.pruneUnused(); files != 1 || folders != 1 || f.rowsIn("file_pieces") != 2 {
		t.Errorf("pruned %d files and %d folders", files, folders)
	}
	session := must(f.start())
	defer session.Close()
	if text := must(os.ReadFile(session.Files + "/shared")); string(text) != "in both" {
		t.Errorf("%q", text)
	}
}

func TestPruningSparesTheFolderOfALiveRun(t *testing.T) {
	f := newFixture(t)
	f.write("dist/data", "original")
	f.install(eligible+"files: dist", Change{})
	live := must(f.start())
	must(0, os.WriteFile(live.Files+"/extra", nil, 0o644))
	must(f.start()).Close() // which moves the live run's folder aside
	_, during := f.pruneUnused()
	live.Close()
	if _, after := f.pruneUnused(); during != 0 || after != 1 {
		t.Errorf("pruned %d folders during the run, and %d after it", during, after)
	}
}

func TestEveryChangeBreaksTheSeal(t *testing.T) {
	f := newFixture(t)
	f.write("dist/a/data", "original")
	f.write("dist/top", "original")
	must(0, os.Symlink("top", f.dir+"/dist/link"))
	p := must(f.Package(f.install(eligible+"files: dist", Change{}).Ref))
	c := f.cached(p.digest())
	at := func(name string) string { return filepath.Join(c.dir, name) }
	holds := func() bool { return bundle.Seal(must(os.ReadFile(c.seal))).Holds(c.dir, p.source.Data, p.digest()) }
	for name, change := range map[string]func() error{
		"same size and mtime": func() error {
			before := must(os.Stat(at("a/data"))).ModTime()
			must(0, os.WriteFile(at("a/data"), []byte("tampered"), 0o644))
			return os.Chtimes(at("a/data"), before, before)
		},
		"a new file":            func() error { return os.WriteFile(at("a/new"), nil, 0o644) },
		"a new file at the top": func() error { return os.WriteFile(at("new"), nil, 0o644) },
		"renamed":               func() error { return os.Rename(at("top"), at("other")) },
		"executable":            func() error { return os.Chmod(at("top"), 0o755) },
		"another link":          func() error { must(0, os.Remove(at("link"))); return os.Symlink("a", at("link")) },
		"a short seal":          func() error { return os.Truncate(c.seal, 39) },
	} {
		must(f.start()).Close()
		if !holds() {
			t.Fatalf("before %s: the seal does not hold, so each call reads every file", name)
		}
		must(0, change())
		if holds() {
			t.Errorf("%s: the seal holds", name)
		}
		must(f.start()).Close()
		if intact, _, err := p.isIn(c.dir); !intact {
			t.Errorf("%s: not repaired: %v", name, err)
		}
	}
	if bundle.Seal(must(os.ReadFile(c.seal))).Holds(c.dir, []byte("another manifest"), p.digest()) {
		t.Error("the seal holds for another manifest")
	}
}

func TestBadMountsCredentialsAndSchemasAreRefused(t *testing.T) {
	f := newFixture(t)
	cases := map[string]string{
		"mounts: [w]":                                                      "INVALID_VALUE /mounts",
		"mounts: {w: {at: /w}}":                                            "REQUIRED /mounts/w/access",
		"mounts: {w: {at: /w, access: rw}}":                                "INVALID_VALUE /mounts/w/access",
		"mounts: {w: {at: /w, access: read, path: /srv}}":                  "UNKNOWN_FIELD /mounts/w/path",
		"mounts: {w=: {at: /w, access: read}}":                             "INVALID_VALUE /mounts/w=",
		"mounts: {a: {at: /w, access: read}, b: {at: /w/b, access: read}}": "INVALID_VALUE /mounts/b/at",
		"auth: [{hosts: a.example}]":                                       "REQUIRED /auth/0/name",
		"auth: [{name: A, hosts: []}]":                                     "MIN_ITEMS /auth/0/hosts",
		"auth: [{name: A, headers: X-Key}]":                                "REQUIRED /auth/0/hosts",
		"auth: [{name: A, hosts: a.example, optional: true}]":              "UNKNOWN_FIELD /auth/0/optional",
		"auth: [A, {name: A, hosts: a.example}]":                           "INVALID_VALUE /auth/1/name",
		"input: {type: Object}":                                            "INVALID_VALUE /input/type",
		"input: {properties: {a: {type: [string, int]}}}":                  "INVALID_VALUE /input/properties/a/type/1",
		"input: {unevaluatedProperties: {requird: [a]}}":                   "INVALID_VALUE /input/unevaluatedProperties/requird",
		"input: {minLength: -1}":                                           "INVALID_VALUE /input/minLength",
		"input: {required: }":                                              "INVALID_VALUE /input/required",
		"input: {required: a}":                                             "INVALID_VALUE /input",
		"input: {pattern: '('}":                                            "INVALID_VALUE /input",
		"input: {$schema: 'https://a.example/mine'}":                       "INVALID_VALUE /input/$schema",
	}
	for at := range strings.FieldsSeq("/ w ~ /usr /etc/x /w/../bin /package /package/x /.postern /nix/store /proc /data /data/state/x") {
		cases["state: {path: /data/state/s}\nmounts: {w: {access: read, at: '"+at+"'}}"] = "INVALID_VALUE /mounts/w/at"
	}
	for extra, want := range cases {
		t.Log(extra)
		f.refused(errorOf(f.register(eligible+extra, true)), want)
	}
	must(f.register(eligible+"input: {$schema: 'http://json-schema.org/draft-07/schema#', title: t, type: [object, 'null'], "+
		"x-order: [n], examples: [{any: thing}], description: d, $comment: c, deprecated: false, "+
		"properties: {type: {enum: [a], default: a}, n: {multipleOf: 0.5, minimum: -1}, l: {items: true, maxItems: 2}}}", true))
}

func TestAStoredPackageWithABadSchemaStillOpens(t *testing.T) {
	f := newFixture(t)
	must(0, f.change(&act{}, func(t tx) error {
		return t.exec("INSERT INTO packages (ref, manifest, reviewed, eligible) VALUES ('tool@old', $1, 0, 0)",
			[]byte(eligible+"input: {type: Object}"))
	}))
	v := must(f.Install("tool@old", "acme", "", Change{Actor: admin}))
	// This is how a live run on PostgreSQL gets its installation.
	if _, err := (&update{Content: contentOf(v.Installation)}).installation(); err != nil {
		t.Error(err)
	}
}

func TestRulesThatAreDamagedGrantNothing(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{Additions: source("network: {grants: ['GET https://a.db.example/x']}")})
	for _, set := range []string{"protocol = 'udp'", "rules = '{}'", `rules = '{"http":[]}'`, "rules = 'GET /x'"} {
		if f.sql("UPDATE additions SET "+set) == nil {
			t.Errorf("the database took %s", set)
		}
	}
	must(f.start()).Close()
	must(0, f.sql(`UPDATE additions SET rules = '{"http":[{"method":["GET"],"path":"/x"}]}'`))
	if _, err := f.start(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("with an unknown field: %v", err)
	}
}
