//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestHTTPSToolsForEveryCaller(t *testing.T) {
	const site, hello = "https://git.example", "hello from git.example"
	eachCaller(t, func(h *host) {
		for _, tool := range []struct {
			output string
			argv   []string
		}{
			{hello, []string{"curl", "-fsS", site}},
			{lab.Readme, []string{"sh", "-ec", "git clone -q " + site + "/repo.git; cat repo/README"}},
			{hello, pythonArgv(`import urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())`, site)},
			{hello, []string{"node", "-e", `fetch(process.argv[1]).then(r => r.text()).then(console.log)`, site}},
		} {
			h.run(nodeTrust+" -a git.example", tool.argv...).prints(tool.output)
			h.run(nodeTrust+" -a web.example", tool.argv...).denied("git.example", "not-granted").fails()
		}
	})
}

// nodeTrust is needed since Node may carry its own list of authorities.
const nodeTrust = "-e NODE_EXTRA_CA_CERTS=" + lab.CABundle

func TestChromiumForEveryCaller(t *testing.T) {
	undo, err := world.Web.TrustInChromium()
	if err != nil {
		t.Fatal(err)
	}
	eachCaller(t, func(h *host) {
		// Its own sandbox needs a user namespace, which postern's refuses.
		browser := []string{"chromium", "--headless", "--no-sandbox", "--dump-dom", "https://other.example"}
		h.run("-a other.example", browser...).exits(0).says("hello from other.example")
		r := h.run("-a web.example", browser...).denied("other.example", "not-granted")
		r.expect(!strings.Contains(r.stdout, "hello from"), "no page")
	})
	if err := undo(); err != nil {
		t.Error(err)
	}
}

func TestPsqlAgainstPostgreSQL(t *testing.T) {
	h := newHost(t)
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is valid
	if len(programs) == 0 {
		t.Fatal("this test needs Debian's postgresql package")
	}
	bin := filepath.Dir(programs[0])
	asPostgres := func(argv ...string) []string {
		return append([]string{"setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"}, argv...)
	}
	h.exec("chown", "postgres", ".").exits(0)
	h.exec(asPostgres(bin+"/initdb", "--no-sync", "--no-locale", "--pwfile", h.write("password", "sesame"), "data")...).exits(0)
	log := h.daemon(lab.Other4+":5432", nil, asPostgres(bin+"/postgres", "-D", h.path("data"), "-h", lab.Other4, "-k", "", "-F",
		"-c", "dynamic_shared_memory_type=mmap", "-c", "hba_file="+h.write("hba.conf", "host all all all scram-sha-256\n"))...)
	h.eventually(func() error {
		if !strings.Contains(log(), "ready to accept connections") {
			return fmt.Errorf("PostgreSQL is not ready:\n%s", log())
		}
		return nil
	})

	psql := []string{"psql", "-h", "other.example", "-U", "postgres", "-Atc", "select inet_client_addr()"}
	eachCaller(t, func(h *host) {
		h.env = append(h.env, "PGPASSWORD=sesame")
		for _, variables := range []string{"", wrongProxies} {
			h.run("--secret PGPASSWORD -a other.example:5432"+variables, psql...).prints(lab.Host4)
			h.run("--secret PGPASSWORD -a other.example"+variables, psql...).denied("other.example", "port-not-granted").fails().says("refused")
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
	eachCaller(t, func(h *host) {
		// A secret puts postern between the server and its client, where it must hold no line back.
		h.env = append(h.env, "TOKEN=a-servers-token")
		server := h.start(nodeTrust+" --secret TOKEN -a web.example", "node", "-e", stdioServer)
		id := 0
		call := func(url, want string) {
			h.Helper()
			id++
			line := server.ask(fmt.Sprintf(`{"jsonrpc": "2.0", "id": %d, "method": "fetch", "params": {"url": %q}}`, id, url))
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
		h.postern("update", server.id, "-p", h.write("next.yaml", "network: {grants: [other.example]}")).exits(0)
		call("https://other.example", "hello from other.example\n")
		r := server.wait().denied("other.example", "not-granted")
		r.prints("").says("denied other.example")
	})
}
