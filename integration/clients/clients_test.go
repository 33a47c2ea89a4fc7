//go:build integration

package clients

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// goClient is the argument that makes the test binary a client with Go's own resolver.
const goClient = "fetch-with-go"

func init() {
	if len(os.Args) != 3 || os.Args[1] != goClient {
		return
	}
	net.DefaultResolver.PreferGo = true
	client := http.Client{Transport: &http.Transport{}}
	url := os.Args[2]
	if !strings.Contains(url, "://") {
		url = "http://" + url
	}
	response, err := client.Get(url)
	if err == nil {
		_, err = io.Copy(os.Stdout, response.Body)
		response.Body.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// fetcher builds a client in the current folder. Given one more argument, HOST,
// it prints the body of http://HOST/. Those of Go and Java also take a URL.
func fetcher(h *harness.Host, kind string) []string {
	h.Helper()
	source := func(name string) string {
		text, err := os.ReadFile("testdata/" + name)
		h.Must(err)
		return h.Write(name, string(text))
	}
	switch kind {
	case "glibc":
		h.Exec("gcc", "-o", kind, source("fetch.c")).Exits(0)
	case "musl":
		h.Exec("musl-gcc", "-static", "-o", kind, source("fetch.c")).Exits(0)
	case "go":
		h.Exec("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), kind).Exits(0)
		return []string{h.Path(kind), goClient}
	case "java":
		h.Exec("javac", source("Fetch.java")).Exits(0)
		return []string{"java", "-cp", h.Dir, "Fetch"}
	case "node":
		return []string{"node", "-e", `require("http").get("http://" + process.argv[1], body => body.pipe(process.stdout))`}
	}
	return []string{h.Path(kind)}
}

const wrongProxies = " -e http_proxy=http://" + lab.Forbidden4 + ":8080 -e ALL_PROXY=socks5://" + lab.Forbidden4 +
	" -e NO_PROXY=other.example"

func TestEveryRuntimeGetsTheSameVerdict(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go", "node", "java"} {
		t.Run(kind, func(t *testing.T) {
			h := harness.New(t)
			client := fetcher(h, kind)
			fetch := func(flags, site string) harness.Result { return h.Run("--read . "+flags, append(client, site)...) }
			for _, variables := range []string{"", wrongProxies} {
				fetch("-a other.example"+variables, "other.example").Prints("hello from other.example")
				fetch("-a web.example"+variables, "other.example").Denied("other.example", "not-granted").Fails()
			}
			fetch("-a v6.example", "v6.example").Prints("hello from v6.example")
			fetch("-a web.example", lab.Other4).Denied(lab.Other4, "not-granted").Fails()
		})
	}
}

func TestSearchDomains(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go"} {
		t.Run(kind, func(t *testing.T) {
			h := harness.New(t)
			client := fetcher(h, kind)
			h.Replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch team.svc.example svc.example\noptions ndots:5\n")
			h.Records("db.svc.example A " + lab.Other4)
			for _, c := range []struct{ grant, site string }{
				{"web.example", "web.example"},
				{"db.svc.example", "db.svc.example"},
				{"db.svc.example", "db"},
				{"db", "db"},
			} {
				r := h.Run("--read . -a "+c.grant, append(client, c.site)...)
				r.Prints("hello from "+c.site).Expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
			}
			r := h.Run("--read . -a web.example", append(client, "other.example")...)
			r.Fails().Expect(!h.Asked("other.example") && !h.Asked("postern"), "no server to hear another name")
			r.Expect(slices.Equal(r.DeniedHosts(), []string{"other.example"}), "one denial, got %+v", r.Network.Denied)
		})
	}
}

func TestEveryClientSearchesInTheHostsOrder(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go"} {
		t.Run(kind, func(t *testing.T) {
			h := harness.New(t)
			client := append(fetcher(h, kind), "api.dev")
			h.SearchIn("search svc.example\noptions ndots:5")
			h.Records("api.dev A "+lab.Forbidden4, "api.dev.svc.example A "+lab.Private4)
			h.Run("--read . --fail-on-denial -a api.dev", client...).Exits(0).Prints("hello from api.dev")
			// The guard stops the service's address, and the public name must not take its place.
			h.Run("--read . --unrestricted", client...).Denied("api.dev", "guarded-address").Fails()
		})
	}
}
