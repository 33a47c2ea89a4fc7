package harness

// Installation is the id of what Install sets up.
const Installation = "acme/tool"

// UseStore gives the test a store of its own.
func (h *Host) UseStore() string {
	store := h.Folder() + "/store.db"
	if h.User != nil {
		store = h.Path("store.db")
	}
	h.Env = append(h.Env, "POSTERN_STORE="+store)
	return store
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
