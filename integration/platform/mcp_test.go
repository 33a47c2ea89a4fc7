//go:build integration

package platform

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// mcpExample returns a copy of examples/mcp-filesystem, with the modules that `make test-packages` has installed.
func mcpExample(h *harness.Host) string {
	cache, _ := os.UserCacheDir()
	installed := cmp.Or(os.Getenv("MCP_HOME"), cache+"/postern/mcp-filesystem")
	example, dir := h.Checkout("examples/mcp-filesystem"), h.Folder()
	if lock, _ := os.ReadFile(installed + "/installed"); string(lock) != h.Read(example+"/package-lock.json") {
		h.Fatalf("%s lacks the example's modules: run make test-packages GROUP=platform", installed)
	}
	h.Exec("cp", "-R", installed+"/node_modules", example+"/package.yaml", example+"/client.mjs", dir).Exits(0)
	return dir
}

func TestARealMCPServerWorksOnABoundFolder(t *testing.T) {
	example := mcpExample(harness.New(t))
	harness.EachStore(t, func(h *harness.Host) {
		h.Env = append(h.Env, "POSTERN="+harness.Lab.Postern)
		h.Postern("workspace", "add", "acme", "--admin", "admin").Exits(0)
		ref := harness.Decode[struct{ Ref string }](h.Postern("package", "add", example+"/package.yaml", "--json").Exits(0)).Ref
		h.Admin("add", ref, "--workspace", "acme").Exits(0)
		h.Write("one/notes.txt", "first draft")
		h.Write("two/notes.txt", "another project")
		client := func(args ...string) harness.Outcome {
			return h.Exec(append([]string{"node", example + "/client.mjs", "acme/mcp-filesystem"}, args...)...).Exits(0)
		}

		out := client("one",
			"read_text_file", `{"path": "/workspace/notes.txt"}`,
			"edit_file", `{"path": "/workspace/notes.txt", "edits": [{"oldText": "first", "newText": "second"}]}`,
			"write_file", `{"path": "new.txt", "content": "from the server"}`,
			"list_directory", `{"path": "/workspace"}`,
		).Says(`"text":"first draft"`, `[FILE] new.txt\n[FILE] notes.txt`)
		out.Expect(strings.Count(out.Out, `"failed":false`) == 4, "four answers")
		out.Expect(h.Read("one/notes.txt") == "second draft" && h.Read("one/new.txt") == "from the server", "the changes on the host")

		client("two", "read_text_file", `{"path": "notes.txt"}`, "read_text_file", `{"path": "new.txt"}`).
			Says(`"text":"another project"`, `"failed":true,"text":"ENOENT`)
		// A server that was left running would keep its installation frozen.
		h.Admin("remove", "acme/mcp-filesystem").Exits(0)
	})
}

func TestTheAgentsPageWrapsAnMCPServer(t *testing.T) {
	const client = `
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport(JSON.parse(process.argv[1]).mcpServers.files));
await client.callTool({ name: "write_file", arguments: { path: "new.txt", content: "from the server" } });
await client.close();`
	h := harness.New(t)
	project := h.Dir
	h.Dir = mcpExample(h)
	page := h.Examples("docs/agents.md")
	recipe := page[slices.IndexFunc(page, func(e harness.Example) bool { return e.Language == "json" })].Text
	recipe = strings.NewReplacer("/home/ann/mcp", h.Dir, "/home/ann/project", project).Replace(recipe)
	h.Env = append(h.Env, "PATH="+filepath.Dir(harness.Lab.Postern)+":"+os.Getenv("PATH"))
	call := func(config string) harness.Outcome {
		return h.Exec("node", "--input-type=module", "-e", client, config).Exits(0)
	}
	call(strings.Replace(recipe, "--write", "--read", 1)).Expect(!h.Exists(project+"/new.txt"), "no file without --write")
	call(recipe).Expect(h.Read(project+"/new.txt") == "from the server", "the file on the host")
}
