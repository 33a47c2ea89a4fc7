//go:build integration

package server

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// TestTheAgentsPage follows each recipe as an ordinary user. The platform group has the MCP server for one more.
func TestTheAgentsPage(t *testing.T) {
	page := harness.New(t).Examples("docs/agents.md")
	for _, recipe := range []struct {
		name   string
		blocks int
		follow func(*harness.Host, []harness.Example)
	}{
		{"shell", 3, followShell},
		{"mcp", 1, nil}, // TestTheAgentsPageWrapsAnMCPServer
		{"home", 1, followHome},
		{"dev server", 2, followDevServer},
		{"python", 1, followPython},
	} {
		blocks := page[:recipe.blocks]
		page = page[recipe.blocks:]
		if recipe.follow == nil {
			continue
		}
		t.Run(recipe.name, func(t *testing.T) {
			h := harness.New(t)
			h.WithoutRoot()
			h.Env = append(h.Env, "PATH="+filepath.Dir(harness.Lab.Postern)+":/usr/bin:/bin")
			recipe.follow(h, blocks)
		})
	}
	if len(page) > 0 {
		t.Errorf("no test runs %s", page[0].Place)
	}
}

func followPython(h *harness.Host, blocks []harness.Example) {
	h.Env = append(h.Env, "PYTHONPATH="+copyPythonClient(h))
	h.Exec(python, "-c", blocks[0].Text).Prints("exited 0 b'hello from web.example\\n'\nstopped")
}

// serveForge serves the repositories in root as forge.example, to whoever has the token.
func serveForge(h *harness.Host, root, token string) {
	backend := &cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{
		"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent",
	}}
	h.Records("forge.example A " + lab.Git4)
	harness.Lab.Web.HandleFunc("forge.example/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
}

func followShell(h *harness.Host, blocks []harness.Example) {
	const token = "ghp_TheTokenThatTheAgentNeverHolds000001"
	forge := harness.New(h.T)
	forge.Exec("git", "init", "-q", "--bare", "acme/app.git").Exits(0)
	serveForge(h, forge.Dir, token)
	h.Exec("sh", "-ec", "git init -q -b main app; git -C app remote add origin https://forge.example/acme/app.git").Exits(0)
	h.Write("agent.yaml", blocks[0].Text)
	h.Env = append(h.Env, "GH_TOKEN="+token)

	h.Stdin = `set -e
		echo "$GH_TOKEN" > seen; git add seen; git commit -qm Fix; touch .git/hooks/pre-commit
		git push -q origin HEAD:refs/heads/agent/fix
		git push -q origin HEAD:refs/heads/main || echo main was refused`
	h.Exec("sh", "-ec", blocks[1].Text).Prints("main was refused").Expect(!h.Exists("app/seen"), "the checkout as it was")
	forge.Exec("git", "-C", "acme/app.git", "for-each-ref", "--format=%(refname)").Prints("refs/heads/agent/fix")

	out := h.Exec("sh", "-ec", blocks[2].Text).Exits(0).Says("+ghp_", "left out")
	out.Expect(!strings.Contains(h.Read("app/seen"), token) && !h.Exists("app/.git/hooks/pre-commit"), "no token and no hook")
}

func followHome(h *harness.Host, blocks []harness.Example) {
	h.Exec("sh", "-ec", blocks[0].Text).Prints("Agent").Expect(h.Exists("agent-home/.gitconfig"), "the setting in the folder")
	h.Run("", "git", "config", "--global", "user.name").Fails()
}

func followDevServer(h *harness.Host, blocks []harness.Example) {
	h.Write("site/index.html", "work in progress")
	server := h.Command("sh", "-ec", blocks[0].Text)
	h.Must(server.Start())
	h.ReapAtEnd(server)
	h.Eventually(func() error {
		if !h.Exists("sockets/dev.sock") {
			return fmt.Errorf("%s made no socket", blocks[0].Place)
		}
		return nil
	})
	h.Exec("sh", "-ec", blocks[1].Text).Prints("work in progress")
}
