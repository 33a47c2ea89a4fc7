//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"testing"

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
	response, err := client.Get("http://" + os.Args[2])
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
// it prints the body of http://HOST/.
func (h *host) fetcher(kind string) []string {
	h.Helper()
	source := func(name string) string {
		text, err := os.ReadFile("testdata/clients/" + name)
		h.must(err)
		return h.write(name, string(text))
	}
	switch kind {
	case "glibc":
		h.exec("gcc", "-o", kind, source("fetch.c")).exits(0)
	case "musl":
		h.exec("musl-gcc", "-static", "-o", kind, source("fetch.c")).exits(0)
	case "go":
		h.exec("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), kind).exits(0)
		return []string{h.path(kind), goClient}
	case "java":
		h.exec("javac", source("Fetch.java")).exits(0)
		return []string{"java", "-cp", h.dir, "Fetch"}
	case "node":
		return []string{"node", "-e", `require("http").get("http://" + process.argv[1], body => body.pipe(process.stdout))`}
	}
	return []string{h.path(kind)}
}

const wrongProxies = " -e http_proxy=http://" + lab.Forbidden4 + ":8080 -e ALL_PROXY=socks5://" + lab.Forbidden4 + " -e NO_PROXY=other.example"

func TestEveryRuntimeGetsTheSameVerdict(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go", "node", "java"} {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t)
			client := h.fetcher(kind)
			fetch := func(flags, site string) result { return h.run("--read . "+flags, append(client, site)...) }
			for _, variables := range []string{"", wrongProxies} {
				fetch("-a other.example"+variables, "other.example").prints("hello from other.example")
				fetch("-a web.example"+variables, "other.example").denied("other.example", "not-granted").fails()
			}
			fetch("-a v6.example", "v6.example").prints("hello from v6.example")
			fetch("-a web.example", lab.Other4).denied(lab.Other4, "not-granted").fails()
		})
	}
}

func TestSearchDomains(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go"} {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t)
			client := h.fetcher(kind)
			h.replace("/etc/resolv.conf", "nameserver "+lab.Resolver+"\nsearch team.svc.example svc.example\noptions ndots:5\n")
			h.records("db.svc.example A " + lab.Other4)
			for _, c := range []struct{ grant, site string }{
				{"web.example", "web.example"},
				{"db.svc.example", "db.svc.example"},
				{"db.svc.example", "db"},
				{"db", "db"},
			} {
				r := h.run("--read . -a "+c.grant, append(client, c.site)...)
				r.prints("hello from "+c.site).expect(len(r.Network.Denied) == 0, "no denial, got %+v", r.Network.Denied)
			}
			r := h.run("--read . -a web.example", append(client, "other.example")...)
			r.fails().expect(!h.asked("other.example") && !h.asked("postern"), "no server to hear another name")
			r.expect(slices.Equal(r.deniedHosts(), []string{"other.example"}), "one denial, got %+v", r.Network.Denied)
		})
	}
}

func TestEveryClientSearchesInTheHostsOrder(t *testing.T) {
	for _, kind := range []string{"glibc", "musl", "go"} {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t)
			client := append(h.fetcher(kind), "api.dev")
			h.searchIn("search svc.example\noptions ndots:5")
			h.records("api.dev A "+lab.Forbidden4, "api.dev.svc.example A "+lab.Private4)
			h.run("--read . --fail-on-denial -a api.dev", client...).exits(0).prints("hello from api.dev")
			// The guard stops the service's address, and the public name must not take its place.
			h.run("--read . --unrestricted", client...).denied("api.dev", "guarded-address").fails()
		})
	}
}
