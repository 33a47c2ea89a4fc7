package harness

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

// Install sets up acme/tool, whose command is its call's, from the rest of a manifest.
func (h *Host) Install(manifest string, flags ...string) {
	h.Helper()
	h.Postern("workspace", "add", "acme", "--admin", "admin", "--ceiling",
		h.Write("ceiling.yaml", "network: {access: unrestricted, grants: ['other.example:*', 'git.example:*']}")).Exits(0)
	file := h.Write("package.yaml", "name: tool\ncommand: [/usr/bin/env]\nworkspaceAdminMayAllowUnrestricted: true\n"+manifest)
	ref := Decode[struct{ Ref string }](h.Postern("package", "add", file, "--reviewed", "--json").Exits(0)).Ref
	h.Admin(append([]string{"add", ref, "--workspace", "acme"}, flags...)...).Exits(0)
}

func (h *Host) Admin(args ...string) Outcome {
	h.Helper()
	return h.Postern(append(append([]string{"installation"}, args...), "--actor", "admin", "--json")...)
}

func (h *Host) Call(script string) Result {
	h.Helper()
	return h.Sh("--installation "+Installation, script)
}
