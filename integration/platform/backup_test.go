//go:build integration

package platform

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/internal/authority/pgtest"
)

// fillStore puts a row in every table, with values that a copy could get wrong: NULL, empty, and not text.
func fillStore(h *harness.Host) {
	h.Write("dist/large", strings.Repeat("\x00\xff0123456789", 200_000))
	h.Write("dist/empty", "")
	h.Install("files: dist\nauth: [TOKEN]\nsettings: [WHEN]\nstate: {path: /state/s}",
		"--auth", "TOKEN=file:"+h.Write("token", "the-credential"), "--setting", "WHEN=2026-01-02T03:04:05.100Z")
	h.Postern("workspace", "add", "none", "--admin", "007").Exits(0)
	h.Postern("workspace", "add", "empty", "--admin", "é", "--ceiling", h.Write("empty.yaml", "")).Exits(0)
	h.Admin("set", harness.Installation, "--additions", h.Write("additions.yaml", "network: {grants: other.example}")).Exits(0)
	h.Call(`printf 'kept\0\377' > /state/s; curl -s git.example || :`).Exits(0)
	h.Postern("agent-run", "start", "nightly", "--installation", harness.Installation).Exits(0)
}

// storeAnswers is all that the store's commands say of it.
func storeAnswers(h *harness.Host, store string) (all string) {
	h.Helper()
	for _, command := range []string{
		"workspace list", "package list", "installation list", "agent-run list", "audit", "calls",
		"denials --installation " + harness.Installation,
	} {
		all += h.Postern(append(strings.Fields(command), "--json", "--store", store)...).Exits(0).Out
	}
	return all
}

func copyStore(h *harness.Host, from, to string) harness.Outcome {
	h.Helper()
	return keepsPassword(h.Postern("store", "copy", "--store", from, "--to", to, "--as-operator", "--json"))
}

func expectWorkingCopy(h *harness.Host, store, want string) {
	h.Helper()
	if got := storeAnswers(h, store); got != want {
		h.Errorf("the copy answers\n%s\nand the original\n%s", got, want)
	}
	h.SetStore(store)
	h.Call("od -An -c /state/s | tr -d ' '; wc -c < /package/large; cat /package/empty; curl -s other.example").
		Prints("kept\\0377\n2400000\nhello from other.example")
	h.Admin("set", harness.Installation, "--setting", "WHEN=now").Exits(0)
}

func TestABackupIsAPrivateStoreThatWorks(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		backup := func(args ...string) harness.Outcome {
			return keepsPassword(h.Postern(append([]string{"store", "backup", "--json"}, args...)...))
		}
		backup("backup.db", "--as-operator").Exits(1).Says("NOT_FOUND")
		fillStore(h)
		want := storeAnswers(h, h.Store)
		backup("backup.db").Exits(1).Says("NOT_OPERATOR")
		backup("missing/backup.db", "--as-operator").Exits(1).Says("PATH_NOT_FOUND")
		backup(h.Write("taken", "precious"), "--as-operator").Exits(1).Says("exists")
		h.Must(os.Symlink("backup.db", h.Path("link")))
		backup("link", "--as-operator").Exits(1).Says("exists")
		backup("postgres://u:"+pgtest.Password+"@127.0.0.1/d", "--as-operator").Says("store copy")
		if h.Read("taken") != "precious" || h.Exists("backup.db") {
			h.Fatal("a refused backup wrote a file")
		}

		backup("backup.db", "--as-operator").Exits(0)
		h.Exec("sh", "-c", "stat -c '%a %h' backup.db; ls -A | grep backup").Prints("600 1\nbackup.db")
		expectWorkingCopy(h, h.Path("backup.db"), want)
	})
}

func TestABackupOnAFullDiskLeavesNothing(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		fillStore(h)
		h.Exec("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=1m tmpfs "$1"
			"$0" store backup "$1/backup.db" --as-operator; echo $?; ls -A "$1"`, harness.Lab.Postern, h.Folder()).
			Prints("125").Says("full")
	})
}

// A save writes both the version and the audit, so a backup that mixes two moments has them disagree.
func TestABackupIsOneSnapshot(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		fillStore(h)
		done := make(chan struct{})
		var writing sync.WaitGroup
		defer writing.Wait()
		defer close(done)
		writing.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					h.Admin("set", harness.Installation, "--setting", "WHEN=now").Exits(0)
				}
			}
		})
		for n := range 3 {
			file := fmt.Sprint(n, ".db")
			h.Postern("store", "backup", file, "--as-operator").Exits(0)
			audit := harness.Decode[[]struct{ After struct{ Version int } }](h.Postern("audit", "--json", "--store", file))
			version := 0
			for _, entry := range audit {
				version = max(version, entry.After.Version)
			}
			h.Admin("show", harness.Installation, "--store", file).Says(fmt.Sprintf(`"version":%d,`, version))
		}
	})
}

// dump returns every row of every table that is not about the database itself, as PostgreSQL prints it.
func dump(h *harness.Host, database pgtest.Database) map[string]string {
	h.Helper()
	names, err := database.SQL(`SELECT tablename FROM pg_tables
		WHERE schemaname = 'public' AND tablename NOT IN ('leases', 'commits')`)
	h.Must(err)
	tables := map[string]string{}
	for name := range strings.FieldsSeq(names) {
		tables[name], err = database.SQL("SELECT t::text FROM " + name + " t ORDER BY 1")
		h.Must(err)
	}
	return tables
}

func TestACopyThereAndBackHasEveryTableAndColumn(t *testing.T) {
	h := harness.New(t)
	original, final := h.UsePostgreSQL(), pgtest.Fresh(t)
	fillStore(h)
	answers, file := storeAnswers(h, h.Store), h.Path("new/store.db")
	copyStore(h, original.URL, file).Exits(0)
	copyStore(h, file, final.URL).Exits(0)
	got := dump(h, final)
	for table, want := range dump(h, original) {
		if want == "" {
			t.Errorf("fillStore puts nothing in %s", table)
		} else if got[table] != want {
			t.Errorf("%s: want\n%.1000s\ngot\n%.1000s", table, want, got[table])
		}
	}
	expectWorkingCopy(h, file, answers)
	expectWorkingCopy(h, final.URL, answers)
}

func TestACopyGoesOnlyIntoAnEmptyStore(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		source := h.Path("source.db")
		h.Postern("workspace", "add", "theirs", "--admin", "a", "--store", source).Exits(0)
		keepsPassword(h.Postern("store", "copy", "--store", source, "--to", h.Store, "--json")).Exits(1).Says("NOT_OPERATOR")
		h.Postern("workspace", "add", "ours", "--admin", "a").Exits(0)
		before := h.Postern("audit", "--json").Out
		copyStore(h, source, h.Store).Exits(1).Says("not empty")
		copyStore(h, h.Store, h.Store).Exits(1).Says("not empty")
		h.Postern("audit", "--json").Prints(before)
		h.Postern("store", "copy", "--as-operator").Says("--to is missing")
	})
}

func TestACopyThatFailsLeavesNothingAndCanBeRepeated(t *testing.T) {
	h := harness.New(t)
	source, target := h.UsePostgreSQL(), pgtest.Fresh(t)
	fillStore(h)
	alter := func(statement string) {
		_, err := source.SQL(statement)
		h.Must(err)
	}
	for _, to := range []string{target.URL, filepath.Join(h.Folder(), "store.db")} {
		alter("REVOKE SELECT ON audit FROM postern")
		out := copyStore(h, source.URL, to).Says("audit", source.Name)
		out.Expect(out.Exit != 0, "a failure")
		h.Postern("workspace", "list", "--json", "--store", to).Prints("[]")
		alter("GRANT SELECT ON audit TO postern")
		copyStore(h, source.URL, to).Exits(0)
	}
}

func TestACopyDoesNotHoldTheStoreInMemory(t *testing.T) {
	const sizeMiB = 128
	h := harness.New(t)
	source, database := h.UseStore(), pgtest.Fresh(t)
	h.Exec("sh", "-c", fmt.Sprintf("mkdir dist; head -c %dM /dev/zero > dist/large", sizeMiB)).Exits(0)
	h.Install("files: dist")
	for _, stores := range [][2]string{{source, database.URL}, {database.URL, "back.db"}} {
		cmd := h.Command(harness.Lab.Postern, "store", "copy", "--store", stores[0], "--to", stores[1], "--as-operator")
		h.Must(cmd.Run())
		peakMiB := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
		if t.Logf("%d MiB", peakMiB); peakMiB > sizeMiB*3/4 {
			t.Errorf("a copy of %d MiB took %d MiB", sizeMiB, peakMiB)
		}
	}
}

// An SQLite store can hold such a name in the audit of a refusal, which nothing can remove.
func TestAnAuditWithBytesThatAreNotTextCanBeCopied(t *testing.T) {
	h := harness.New(t)
	source, target := h.UseStore(), pgtest.Fresh(t)
	h.Install("")
	edit := func(statements string) {
		h.Exec(harness.PythonArgv("import sqlite3; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])", source, statements)...).Exits(0)
	}
	edit(`CREATE TEMP TABLE entry AS SELECT * FROM audit LIMIT 1;
		UPDATE entry SET sequence = 4, actor = CAST(x'61ff0062' AS TEXT); INSERT INTO audit SELECT * FROM entry`)
	copyStore(h, source, target.URL).Exits(0)
	h.Postern("audit", "--json", "--store", target.URL).Says("a\uFFFD\uFFFDb")

	edit("INSERT INTO admins VALUES ('acme', CAST(x'ff' AS TEXT))")
	copyStore(h, source, pgtest.Fresh(t).URL).Exits(1).Says("INVALID_VALUE", "acme", "admins")
}
