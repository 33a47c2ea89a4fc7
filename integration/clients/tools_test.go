//go:build integration

package clients

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/internal/authority/pgtest"
)

func TestHTTPSToolsForEveryCaller(t *testing.T) {
	const site, hello = "https://git.example", "hello from git.example"
	harness.EachCaller(t, func(h *harness.Host) {
		for _, tool := range []struct {
			output string
			argv   []string
		}{
			{hello, []string{"curl", "-fsS", site}},
			{lab.Readme, []string{"sh", "-ec", "git clone -q " + site + "/repo.git; cat repo/README"}},
			{hello, harness.PythonArgv(`import urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())`, site)},
			{hello, []string{"node", "-e", `fetch(process.argv[1]).then(r => r.text()).then(console.log)`, site}},
		} {
			h.Run(nodeTrust+" -a git.example", tool.argv...).Prints(tool.output)
			h.Run(nodeTrust+" -a web.example", tool.argv...).Denied("git.example", "not-granted").Fails()
		}
	})
}

// nodeTrust is needed since Node may carry its own list of authorities.
const nodeTrust = "-e NODE_EXTRA_CA_CERTS=" + lab.CABundle

func TestChromiumForEveryCaller(t *testing.T) {
	undo, err := harness.Lab.Web.TrustInChromium()
	if err != nil {
		t.Fatal(err)
	}
	harness.EachCaller(t, func(h *harness.Host) {
		// Its own sandbox needs a user namespace, which postern's refuses.
		browser := []string{"chromium", "--headless", "--no-sandbox", "--dump-dom", "https://other.example"}
		h.Run("-a other.example", browser...).Exits(0).Says("hello from other.example")
		r := h.Run("-a web.example", browser...).Denied("other.example", "not-granted")
		r.Expect(!strings.Contains(r.Out, "hello from"), "no page")
	})
	if err := undo(); err != nil {
		t.Error(err)
	}
}

func TestPsqlAgainstPostgreSQL(t *testing.T) {
	h := harness.New(t)
	server, err := pgtest.NewIn(lab.InInternet, lab.Other4)
	h.Must(err)
	defer server.Close()

	psql := []string{"psql", "-h", "other.example", "-p", server.Port, "-U", "postern", "-Atc", "select inet_client_addr()", "postgres"}
	harness.EachCaller(t, func(h *harness.Host) {
		h.Env = append(h.Env, "PGPASSWORD="+pgtest.Password)
		for _, variables := range []string{"", wrongProxies} {
			h.Run("--secret PGPASSWORD -a other.example:"+server.Port+variables, psql...).Prints(lab.Host4)
			h.Run("--secret PGPASSWORD -a other.example"+variables, psql...).Denied("other.example", "port-not-granted").Fails().
				Says("refused")
		}
	})
}

// stdioServer answers each JSON-RPC line with the page that it names.
const stdioServer = `
console.log("ready");
require("readline").createInterface({input: process.stdin}).on("line", async line => {
	const {id, params} = JSON.parse(line);
	const reply = await fetch(params.url).then(r => r.text()).then(result => ({result}), e => ({error: {message: e.cause.code}}));
	console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});`

func TestStdioServerAnswersLineByLine(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		// A secret puts postern between the server and its client, where it must hold no line back.
		h.Env = append(h.Env, "TOKEN=a-servers-token")
		server := h.Start(nodeTrust+" --secret TOKEN -a web.example", "node", "-e", stdioServer)
		id := 0
		call := func(url, want string) {
			h.Helper()
			id++
			line := server.Ask(fmt.Sprintf(`{"jsonrpc": "2.0", "id": %d, "method": "fetch", "params": {"url": %q}}`, id, url))
			var reply struct {
				ID     int
				Result string
				Error  struct{ Message string }
			}
			if err := json.Unmarshal([]byte(line), &reply); err != nil || reply.ID != id || reply.Result+reply.Error.Message != want {
				h.Errorf("%s: want %.40q in reply %d, got %.200s (%v)", url, want, id, line, err)
			}
		}
		call("https://web.example", "hello from web.example\n")
		call("https://other.example", "ENOTFOUND")
		call("https://web.example/bytes/100000", strings.Repeat("\x00", 100000))
		h.Postern("update", server.ID, "-p", h.Write("next.yaml", "network: {grants: [other.example]}")).Exits(0)
		call("https://other.example", "hello from other.example\n")
		r := server.Wait().Denied("other.example", "not-granted")
		r.Prints("").Says("denied other.example")
	})
}
