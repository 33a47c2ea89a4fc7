//go:build integration

package integration

const tool = "acme/tool"

// useStore gives the test a store of its own.
func (h *host) useStore() string {
	store := h.folder() + "/store.db"
	if h.user != nil {
		store = h.path("store.db")
	}
	h.env = append(h.env, "POSTERN_STORE="+store)
	return store
}

// install sets up acme/tool, whose command is its call's, from the rest of a manifest.
func (h *host) install(manifest string, flags ...string) {
	h.Helper()
	h.postern("workspace", "add", "acme", "--admin", "admin", "--ceiling",
		h.write("ceiling.yaml", "network: {access: unrestricted, grants: ['other.example:*', 'git.example:*']}")).exits(0)
	file := h.write("package.yaml", "name: tool\ncommand: [/usr/bin/env]\nworkspaceAdminMayAllowUnrestricted: true\n"+manifest)
	ref := decode[struct{ Ref string }](h.postern("package", "add", file, "--reviewed", "--json").exits(0)).Ref
	h.admin(append([]string{"add", ref, "--workspace", "acme"}, flags...)...).exits(0)
}

func (h *host) admin(args ...string) outcome {
	h.Helper()
	return h.postern(append(append([]string{"installation"}, args...), "--actor", "admin", "--json")...)
}

func (h *host) call(script string) result { h.Helper(); return h.sh("--installation "+tool, script) }
