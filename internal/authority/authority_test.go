package authority

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

const (
	admin    = "acme-admin"
	id       = "acme/tool"
	eligible = "name: tool\ncommand: [/bin/true]\nworkspaceAdminMayAllowUnrestricted: true\npolicy: {network: {grants: [web.example]}}\n"
	ceiling  = `network: {access: unrestricted, grants: ["*.db.example:*", "icmp://*.db.example", ` +
		`"[2001:db8::/32]:*"], deny: [bad.example]}`
)

// fixture is a store with the workspaces acme and other.
type fixture struct {
	*testing.T
	*Store
	dir string
}

func source(text string) *policy.Source { return &policy.Source{Name: "file", Data: []byte(text)} }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fileStore(t *testing.T) *Store { return At(filepath.Join(t.TempDir(), "a b?#", "store.db")) }

// emptyStore is on PostgreSQL under the build tag integration, so the same tests run on both backends.
var emptyStore = fileStore

func newFixture(t *testing.T) fixture { return fixtureOn(t, emptyStore(t)) }

// newFileFixture is for tests of what only SQLite has.
func newFileFixture(t *testing.T) fixture { return fixtureOn(t, fileStore(t)) }

func fixtureOn(t *testing.T, store *Store) fixture {
	f := fixture{t, store, t.TempDir()}
	must(f.AddWorkspace("root", "acme", []string{admin}, source(ceiling), nil))
	must(f.AddWorkspace("root", "other", []string{"other-admin"}, nil, nil))
	return f
}

func (f fixture) write(name, text string) string {
	name = filepath.Join(f.dir, name)
	must(0, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)))
	return name
}

func (f fixture) register(manifest string, reviewed bool) (Package, error) {
	return f.AddPackage("root", ReadPackage(policy.Source{Name: "package.yaml", Data: []byte(manifest), Dir: f.dir},
		account.Account{UID: os.Geteuid()}), reviewed)
}

func (f fixture) install(manifest string, c Change) View {
	c.Actor = admin
	return must(f.Install(must(f.register(manifest, true)).Ref, "acme", "", c))
}

func (f fixture) set(c Change) error {
	if c.Actor == "" {
		c.Actor = admin
	}
	_, _, err := f.Set(id, c)
	return err
}

func (f fixture) start(flags ...policy.Flag) (*Session, error) {
	return f.Start(f.Context(), Request{Actor: "controller", Invoker: account.Account{UID: os.Geteuid()}, Installation: id,
		Run: "r1", Flags: flags, Stdin: strings.NewReader("")})
}

func (f fixture) eventually(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("still waiting until " + what)
		}
	}
}

// refused checks for exactly these errors, each as "CODE" or "CODE path".
func (f fixture) refused(err error, want ...string) {
	f.Helper()
	refusal, _ := errors.AsType[Refusal](err)
	var got []string
	for _, problem := range refusal {
		got = append(got, strings.TrimSpace(problem.Code+" "+problem.Path))
	}
	if !slices.Equal(got, want) {
		f.Errorf("want %q, got %q (%v)", want, got, err)
	}
}

func (f fixture) sql(query string) error {
	if !f.isFile() {
		return f.transact(f.Context(), recording, func(t tx) error { return t.exec(query) })
	}
	db := must(sql.Open("sqlite3", f.path))
	defer db.Close()
	_, err := db.Exec(query)
	return err
}

func errorOf[T any](_ T, err error) error { return err }

func allows(p *policy.Policy, name, addr string) bool {
	return p.Network.Decide(policy.Request{Name: name, Addr: netip.MustParseAddr(addr), Protocol: policy.TCP, Port: 443}).Allowed
}

func TestAPackageCannotGiveItselfMore(t *testing.T) {
	f := newFixture(t)
	must(0, os.Symlink("/etc", filepath.Join(f.dir, "out")))
	for extra, want := range map[string]string{
		"policy: {network: {access: unrestricted}}":     "INVALID_VALUE /policy/network/access",
		"policy: {network: {grants: [203.0.113.1]}}":    "INVALID_VALUE /policy/network/grants/0",
		"policy: {network: {grants: ['localhost:80']}}": "INVALID_VALUE /policy/network/grants/0",
		"policy: {network: {grants: [intranet]}}":       "INVALID_VALUE /policy/network/grants/0",
		"policy: {filesystem: {read: [/srv]}}":          "UNKNOWN_FIELD /policy/filesystem",
		"policy: {env: [HOME]}":                         "UNKNOWN_FIELD /policy/env",
		"reviewed: true":                                "UNKNOWN_FIELD /reviewed",
		"files: ../up":                                  "INVALID_VALUE /files",
		"files: out":                                    "PATH_NOT_FOUND /files",
		"state: {path: /etc/x}":                         "INVALID_VALUE /state/path",
		"auth: [A]\nsettings: [A]":                      "INVALID_VALUE /settings/0",
		"input: {properties: {a: {requird: [b]}}}":      "INVALID_VALUE /input",
		"input: {$ref: '#'}":                            "INVALID_VALUE /input",
		"input: {items: {$ref: '#/$defs/a'}, $defs: {a: {anyOf: [{not: {$ref: '#/$defs/a'}}]}}}": "INVALID_VALUE /input",
		"input: {$ref: 'https://a.example/s.json'}":                                              "INVALID_VALUE /input",
	} {
		f.refused(errorOf(f.register("name: tool\ncommand: [/bin/true]\n"+extra, true)), want)
	}
	if packages := must(f.Packages()); len(packages) != 0 {
		t.Error(packages)
	}
}

func TestWhatAnInstallationReaches(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	must(0, f.set(Change{Additions: source("network: {grants: a.db.example}")}))
	restricted := must(f.Installation(id)).Policy
	must(0, f.set(Change{NetworkAccess: Unrestricted}))
	open := must(f.Installation(id)).Policy
	for _, c := range []struct {
		name, addr       string
		restricted, open bool
	}{
		{"web.example", "203.0.113.1", true, true},
		{"a.db.example", "203.0.113.1", true, true},
		{"any.example", "203.0.113.1", false, true},
		{"bad.example", "203.0.113.1", false, false},
		{"web.example", "10.0.0.1", false, false},  // a package's own name
		{"a.db.example", "10.0.0.1", false, false}, // the ceiling has only a wildcard
	} {
		if allows(restricted, c.name, c.addr) != c.restricted || allows(open, c.name, c.addr) != c.open {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestOnlyACurrentAdminChangesAnything(t *testing.T) {
	f := newFixture(t)
	ref := f.install(eligible, Change{}).Ref
	_, _, err := f.SetWorkspace(admin, "acme", []string{"successor"}, nil, nil)
	must(0, err)
	for _, actor := range []string{admin, "other-admin", "root", ""} {
		c := Change{Actor: actor, NetworkAccess: Unrestricted}
		_, _, setErr := f.Set(id, c)
		_, _, workspaceErr := f.SetWorkspace(actor, "acme", []string{"x"}, nil, nil)
		for _, err := range []error{setErr, workspaceErr, errorOf(f.Install(ref, "acme", "a", c)),
			errorOf(f.Upgrade(id, ref, c)), errorOf(f.Remove(id, c))} {
			f.refused(err, "NOT_ADMIN")
		}
	}
	f.refused(f.set(Change{Actor: "successor", NetworkAccess: Unrestricted}))
	f.refused(errorOf(f.AddWorkspace("root", "acme", []string{"root"}, nil, nil)), "NAME_IN_USE")
}

func TestUnrestrictedNeedsReviewEligibilityAndTheCeiling(t *testing.T) {
	f := newFixture(t)
	open := Change{Actor: admin, NetworkAccess: Unrestricted}
	custom, modest := must(f.register(eligible, false)).Ref, must(f.register("name: tool\ncommand: x", true)).Ref
	for _, ref := range []string{custom, modest} {
		f.refused(errorOf(f.Install(ref, "acme", "", open)), "NOT_ELIGIBLE /networkAccess")
	}
	must(f.Install(custom, "acme", "", Change{Actor: admin}))
	must(f.register(eligible, true))
	f.refused(f.set(open))
	_, _, err := f.SetWorkspace(admin, "acme", nil, source(""), nil)
	must(0, err)
	f.refused(errorOf(f.start()), "OUTSIDE_CEILING /networkAccess")
}

func TestPreviewSaveStartAndReloadShareOneAdmission(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	additions := source("network: {grants: [a.db.example, {id: pg, host: b.db.example, ports: [1-2, 5432]," +
		" binary: /bin/x}, 'icmp://a.db.example', '2001:db8:1::/48']}")
	must(0, f.set(Change{Additions: additions, DryRun: true}))
	if v := must(f.Installation(id)); v.Version != 1 || len(v.Additions) != 0 {
		t.Errorf("the preview was saved: %+v", v)
	}
	must(0, f.set(Change{Additions: additions, ExpectVersion: new(int64(1))}))
	if diff := cmp.Diff(must(additionsIn(*additions).MarshalJSON()), must(must(f.Installation(id)).Additions.MarshalJSON())); diff != "" {
		t.Error(diff)
	}
	f.refused(f.set(Change{Additions: additions, ExpectVersion: new(int64(1))}), "VERSION_CONFLICT")
	f.refused(f.set(Change{Additions: source("network: {access: unrestricted}\nenv: [A]")}), "UNKNOWN_FIELD /network/access",
		"UNKNOWN_FIELD /env")

	live := must(f.start())
	defer live.Close()
	_, runs, _ := f.SetWorkspace(admin, "acme", nil, source("network: {grants: ['a.db.example', 'icmp://a.db.example', '2001:db8::/32']}"), nil)
	f.eventually("the change has reached the run", func() bool { _, report := live.Reload(); return !report.Valid })
	f.reloads(live, "OUTSIDE_CEILING /network/grants/1")
	for _, err := range []error{f.set(Change{Additions: additions, DryRun: true}), f.set(Change{Additions: additions}),
		errorOf(f.start())} {
		f.refused(err, "OUTSIDE_CEILING /network/grants/1")
	}
	if v := must(f.Installation(id)); v.Version != 2 || v.Policy != nil || len(runs) != 1 {
		t.Errorf("%+v with %v", v, runs)
	}
}

func TestUpgradeKeepsAllButTheTrust(t *testing.T) {
	f := newFixture(t)
	const stateful = eligible + "state: {path: /state/s}\n"
	f.install(stateful+"settings: [OLD, KEPT]", Change{NetworkAccess: Unrestricted, Settings: map[string]string{"OLD": "1", "KEPT": "2"}})
	must(0, f.set(Change{Additions: source("network: {grants: a.db.example}")}))
	session := must(f.start())
	must(0, session.SaveState([]byte("cookies")))
	session.Close()

	ref := must(f.register(stateful+"settings: [KEPT]\nauth: [TOKEN]", true)).Ref
	f.refused(errorOf(f.Upgrade(id, ref, Change{Actor: admin})), "AUTH_MISMATCH /auth/TOKEN")
	auth := map[string]string{"TOKEN": "file:" + f.write("token", "s3cret-value\n")}
	v := must(f.Upgrade(id, ref, Change{Actor: admin, Auth: auth}))
	session = must(f.start())
	defer session.Close()
	got := fmt.Sprint(v.NetworkAccess, len(v.Additions), v.Settings, string(session.StateData), session.Environ)
	if want := "restricted1 map[KEPT:2]cookies[TOKEN=s3cret-value]"; got != want {
		t.Errorf("want %s, got %s", want, got)
	}
	whole := filepath.Join(f.dir, "backup")
	must(f.AsOperator().Backup(t.Context(), whole))
	if bytes.Contains(must(os.ReadFile(whole)), []byte("s3cret-value")) {
		t.Error("the credential is in the store")
	}
}

func TestFreezing(t *testing.T) {
	f := newFixture(t)
	ref := f.install(eligible, Change{}).Ref
	for holder, freeze := range map[string]func() (thaw func()){
		"run r1": func() func() { return must(f.start()).Close },
		"agent-run job": func() func() {
			must(f.StartAgentRun("controller", "job", []string{id}, 0))
			return func() { must(f.EndAgentRun("controller", "job")) }
		},
	} {
		thaw := freeze()
		c := Change{Actor: admin}
		for _, err := range []error{f.set(Change{NetworkAccess: Unrestricted}), errorOf(f.Upgrade(id, ref, c)), errorOf(f.Remove(id, c))} {
			f.refused(err, "FROZEN")
			if !strings.Contains(fmt.Sprint(err), holder) {
				t.Errorf("%v does not name %s", err, holder)
			}
		}
		f.refused(f.set(Change{NetworkAccess: Restricted, Additions: source("")}))
		thaw()
	}
	f.refused(errorOf(f.Start(f.Context(), Request{Installation: id, AgentRun: "job"})), "NOT_FOUND")
	f.refused(errorOf(f.Remove(id, Change{Actor: admin})))
}

func TestACallCanOnlyNarrow(t *testing.T) {
	f := newFixture(t)
	f.install("name: tool\ncommand: x\npolicy: {limits: {timeout: 1m}}", Change{})
	for flag, fits := range map[string]bool{
		"timeout=1s": true, "memory=1GiB": true, "deny=web.example": true,
		"timeout=2m": false, "scratch=2GiB": false, "grace=1h": false, "allow=a.example": false, "env=A=b": false, "secret=HOME": false,
	} {
		name, value, _ := strings.Cut(flag, "=")
		session, err := f.start(policy.Flag{Name: name, Value: value})
		if (err == nil) != fits {
			t.Errorf("%s: %v", flag, err)
		} else if fits {
			session.Close()
		}
	}
}

func TestInputIsChecked(t *testing.T) {
	f := newFixture(t)
	f.install(eligible+"input: {type: object, required: [q], properties: {q: {type: string, maxLength: 3}, tree: {$ref: '#'}}}", Change{})
	start := func(input string) (*Session, error) {
		return f.Start(f.Context(), Request{Installation: id, Run: "r", Stdin: strings.NewReader(input)})
	}
	for _, input := range []string{"", "q: a", "{}", `{"q": "long"}`, `{"q": 1, "q": "a"}`, `{"q": "a"} {}`,
		`{"q": "a"}` + strings.Repeat(" ", 8<<20)} {
		f.refused(errorOf(start(input)), "INVALID_INPUT")
	}
	must(start(`{"q": "a"}`)).Close()
}

func TestFilesAreCheckedBeforeEachCall(t *testing.T) {
	f := newFixture(t)
	f.write("dist/a/empty", "")
	must(0, os.Symlink("a/data", filepath.Join(f.dir, "dist/link")))
	data := f.write("dist/a/data", "original")
	ref := f.install(eligible+"files: dist", Change{}).Ref
	must(0, os.Chmod(data, 0o755))
	if must(f.register(eligible+"files: dist", true)).Ref == ref {
		t.Error("the execute bit is not in the digest")
	}
	for range 2 {
		session := must(f.start())
		session.Close()
		if text := must(os.ReadFile(session.Files + "/link")); string(text) != "original" {
			t.Errorf("%q", text)
		}
		must(0, os.WriteFile(session.Files+"/a/data", []byte("tampered"), 0o644))
	}
	must(0, f.sql("DELETE FROM file_pieces WHERE digest IN (SELECT digest FROM package_entries WHERE path = 'a/data')"))
	f.refused(errorOf(f.start()), "DIGEST_MISMATCH")
	must(0, f.sql("INSERT INTO file_pieces SELECT digest, 0, 'tampered' FROM package_entries WHERE path = 'a/data' AND ref = '"+ref+"'"))
	f.refused(errorOf(f.start()), "DIGEST_MISMATCH")
}

func TestAuditHasChangesAndRefusals(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	f.refused(f.set(Change{Actor: "other-admin", NetworkAccess: Unrestricted}), "NOT_ADMIN")
	must(0, f.set(Change{NetworkAccess: Unrestricted, DryRun: true}))
	must(0, f.set(Change{NetworkAccess: Unrestricted}))
	f.refused(errorOf(f.start(policy.Flag{Name: "learn"})), "INVALID_VALUE")
	var got []string
	for _, e := range all(f.Audit("acme", Window{})) {
		got = append(got, fmt.Sprintln(e.Actor, e.Action, e.Subject, e.Outcome,
			bytes.Contains(e.Before, []byte(`Access":"restricted"`)), bytes.Contains(e.After, []byte(`Access":"unrestricted"`))))
	}
	want := []string{
		"root workspace.add acme applied false false\n", "acme-admin installation.add acme/tool applied false false\n",
		"other-admin installation.set acme/tool refused true true\n", "acme-admin installation.set acme/tool applied true true\n",
		"controller run acme/tool refused false false\n",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheDatabaseItselfRefusesBadRows(t *testing.T) {
	f := newFixture(t)
	f.install("name: tool\ncommand: x", Change{})
	addition := func(protocol, program string, from, to int) string {
		return fmt.Sprintf("INSERT INTO additions VALUES ('acme/tool', 0, '', 'a.example', '%s', '%s', %d, %d, '')", protocol,
			program, from, to)
	}
	for _, query := range []string{
		"UPDATE installations SET network_access = 'open'", "UPDATE installations SET network_access = 'unrestricted'",
		"UPDATE installations SET network_access = 'unrestricted', eligible = 1", "UPDATE packages SET reviewed = 0, eligible = 1",
		"UPDATE packages SET manifest = (SELECT ceiling FROM workspaces WHERE name = 'acme')",
		"DELETE FROM audit", "UPDATE audit SET actor = 'x'",
		"INSERT INTO bindings VALUES ('acme/tool', 'A', 'auth', 'a value')",
		addition("tcp", "", 9, 1), addition("tcp", "", 0, 1), addition("tcp", "", 1, 70000), addition("sctp", "", 1, 1),
		addition("udp", "/bin/x", 1, 1),
	} {
		if err := f.sql(query); err == nil || !strings.Contains(err.Error(), "constraint") {
			t.Errorf("%s: %v", query, err)
		}
	}
	must(0, f.sql(addition("tcp", "/bin/x", 1, 9)))
}

func TestAStoreThatIsNotOursIsLeftUntouched(t *testing.T) {
	for query, want := range map[string]string{
		"UPDATE schema_version SET version = 99": "newer postern", "PRAGMA user_version = 99": "newer postern",
		"DROP TABLE schema_version": "other program",
	} {
		f := newFileFixture(t)
		if mode := must(os.Stat(f.path)).Mode(); mode != 0o600 {
			t.Errorf("mode %v", mode)
		}
		must(0, f.sql(query))
		before := must(os.ReadFile(f.path))
		for _, err := range []error{errorOf(f.Workspaces()), errorOf(f.AddWorkspace("root", "new", []string{"a"}, nil, nil)),
			errorOf(f.start())} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", query, err)
			}
		}
		if !bytes.Equal(before, must(os.ReadFile(f.path))) {
			t.Errorf("%s: the file changed", query)
		}
	}
}
