package harness

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/authority/pgtest"
)

// Installation is the id of what Install sets up.
const Installation = "acme/tool"

// UseStore gives the test a store of its own.
func (h *Host) UseStore() string {
	store := h.Folder() + "/store.db"
	if h.User != nil {
		store = h.Path("store.db")
	}
	return h.SetStore(store)
}

// SetStore makes the next programs use the store at this path or URL, and returns it.
func (h *Host) SetStore(store string) string {
	h.Store, h.Env = store, append(h.Env, "POSTERN_STORE="+store)
	return store
}

// UsePostgreSQL gives the test an empty database as its store.
func (h *Host) UsePostgreSQL() pgtest.Database {
	h.Helper()
	database := pgtest.Fresh(h)
	h.SetStore(database.URL)
	return database
}

// OnPostgreSQL reports whether the test's store is a database of that server.
func (h *Host) OnPostgreSQL() bool { return strings.HasPrefix(h.Store, "postgres://") }

// EachStore runs test with an empty store of its own, on SQLite and on PostgreSQL.
func EachStore(t *testing.T, test func(h *Host)) {
	t.Run("sqlite", func(t *testing.T) {
		h := New(t)
		h.UseStore()
		test(h)
	})
	t.Run("postgres", func(t *testing.T) {
		h := New(t)
		h.UsePostgreSQL()
		test(h)
	})
}

// Install sets up an installation that runs whatever command a call gives. manifest is added to its package's.
func (h *Host) Install(manifest string, flags ...string) {
	h.Helper()
	h.Postern("workspace", "add", "acme", "--admin", "admin", "--ceiling",
		h.Write("ceiling.yaml", "network: {access: unrestricted, grants: ['other.example:*', 'git.example:*']}")).Exits(0)
	file := h.Write("package.yaml", "name: tool\ncommand: [/usr/bin/env]\nworkspaceAdminMayAllowUnrestricted: true\n"+manifest)
	ref := Decode[struct{ Ref string }](h.Postern("package", "add", file, "--reviewed", "--json").Exits(0)).Ref
	h.Admin(append([]string{"add", ref, "--workspace", "acme"}, flags...)...).Exits(0)
}

// Admin runs `postern installation ARGS --json` as the workspace's admin.
func (h *Host) Admin(args ...string) Outcome {
	h.Helper()
	return h.Postern(append(append([]string{"installation"}, args...), "--actor", "admin", "--json")...)
}

// Call runs a shell script as a call of the installation.
func (h *Host) Call(script string) Result {
	h.Helper()
	return h.Sh("--installation "+Installation, script)
}
