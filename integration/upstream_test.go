//go:build integration

package integration

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

const (
	proxyAddress  = "203.0.113.88"
	proxyPassword = "opens-the-proxy"
	viaProxy      = "--upstream-proxy http://ci:" + proxyPassword + "@" + proxyAddress + ":8888"
)

// behindProxy leaves the host with no name server, and tinyproxy as its only way
// out. The result reads the proxy's log.
func behindProxy(t *testing.T) (log func() string) {
	h := newHost(t)
	config := h.write("tinyproxy.conf", "Listen "+proxyAddress+"\nPort 8888\nMaxClients 50\nTimeout 60\nLogLevel Connect\nBasicAuth ci "+proxyPassword+"\n")
	log = h.daemon(proxyAddress+":8888", map[string]string{"/etc/resolv.conf": h.read("/etc/resolv.conf")}, "stdbuf", "-oL", "tinyproxy", "-d", "-c", config)
	h.replace("/etc/resolv.conf", "")
	h.exec("nft", "-f", h.write("closed.nft", `table inet closed {
		chain leaving {
			type filter hook output priority filter
			ip daddr `+proxyAddress+` accept
			oifname uplink meta l4proto { tcp, udp } reject
		}
	}
`)).exits(0)
	t.Cleanup(func() { h.exec("nft", "delete", "table", "inet", "closed").exits(0) })
	return log
}

func TestUpstreamProxyCarriesOnlyWhatIsGranted(t *testing.T) {
	log := behindProxy(t)
	eachCaller(t, func(h *host) {
		h.curl("-a web.example", "https://web.example").fails()
		for _, site := range []string{"web.example", "v6.example", lab.Other4} {
			h.curl(viaProxy+" -a "+site, "https://"+site).prints("hello from " + site)
		}
		h.curl(viaProxy+" -a *.cdn.example", "a.cdn.example").warns("NOT_ENFORCED", "guard").prints("hello from a.cdn.example")
		h.python(viaProxy+" -a web.example:2525", `print(socket.create_connection(("web.example", 2525)).makefile().readline())`).prints(lab.Greeting)

		const flags = viaProxy + " -a web.example"
		h.curl(flags, "https://forbidden.example").denied("forbidden.example", "not-granted").fails()
		h.curl(flags, lab.Forbidden4).denied(lab.Forbidden4, "not-granted").fails()
		h.curl(flags, "web.example:8080").denied("web.example", "port-not-granted").fails()
		h.curl(flags, "-H", "Host: neighbour.example", "web.example").denied("neighbour.example", "name-mismatch").fails()
		h.curl(flags, "-x", proxyAddress+":8888", "web.example").denied(proxyAddress, "not-granted").fails()
		h.curl(viaProxy+" --unrestricted", lab.ForbiddenLinkLocal).denied(lab.ForbiddenLinkLocal, "guarded-address").fails()
		h.run(viaProxy+" -a udp://web.example:7", "true").refused("HOST_UNSUPPORTED")
	})
	if text := log(); !strings.Contains(text, "CONNECT web.example:443") || strings.Contains(text, "forbidden") || strings.Contains(text, ":8080") {
		t.Errorf("want the proxy to hear only of what was granted, by name:\n%s", text)
	}
}

func TestUpstreamProxyFailuresAreExplained(t *testing.T) {
	behindProxy(t)
	h := newHost(t)
	h.replace("/etc/hosts", proxyAddress+" proxy.example\n")
	through := func(proxy string) result {
		return h.curl("-a web.example --upstream-proxy http://"+proxy, "https://web.example")
	}
	through("ci:" + proxyPassword + "@proxy.example:8888").prints("hello from web.example")
	for proxy, cause := range map[string]string{
		"ci:mistyped@proxy.example:8888":  "status 40",
		"proxy.example:8888":              "status 407",
		"ci:mistyped@proxy.example:7002":  "refused",
		"ci:mistyped@absent.example:8888": "does not resolve",
	} {
		r := through(proxy).warns("HOST_UNSUPPORTED", cause)
		r.exits(7).expect(!strings.Contains(fmt.Sprint(r.Warnings, r.stderr), "mistyped"), "no password")
	}
	h.exec(runArgv("-a web.example --upstream-proxy http://"+proxyAddress+":8888", []string{"curl", "web.example"})...).
		exits(7).says("cannot see what a name resolves to", "status 407")
}

func TestUpstreamProxyCredentialsAreShownNowhere(t *testing.T) {
	behindProxy(t)
	eachCaller(t, func(h *host) {
		run := h.start(viaProxy+" -a web.example --events events --write inside", "sh", "-c", "cd "+h.dir+`
			{ curl -v https://web.example https://forbidden.example
			find /proc/[0-9]*/cmdline /proc/[0-9]*/environ /run /tmp /etc/hosts /etc/resolv.conf -name inside -prune -o -type f -exec cat {} +
			} >inside/seen 2>&1; echo ready; cat`)
		shown := map[string]string{"the sandbox": h.read("inside/seen")}
		for _, command := range []string{"ps", "ps --json", "inspect " + run.id, "inspect --json " + run.id} {
			shown[command] = h.postern(strings.Fields(command)...).exits(0).says(run.id).stdout
		}
		r := run.wait()
		r.exits(0).expect(strings.Contains(shown["the sandbox"], "hello from web.example") && strings.Contains(shown["the sandbox"], "PATH="), "the page and an environment")
		shown["stderr"], shown["the result"], shown["the events"] = r.stderr, h.read(run.file), h.read("events")
		shown["the ended run"] = h.postern("inspect", "--json", run.id).exits(0).stdout
		for place, text := range shown {
			if text == "" || strings.Contains(text, proxyPassword) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("ci:"+proxyPassword))) {
				h.Errorf("%s is empty or has the password:\n%.2000s", place, text)
			}
		}
	})
}

func TestLocalhostGoesAroundTheUpstreamProxy(t *testing.T) {
	behindProxy(t)
	h := newHost(t)
	port := h.serveOnHost("127.0.0.1")
	h.python(fmt.Sprint(viaProxy, " -a localhost:", port), readAll, "localhost", port).prints("the host")
}

func TestProxyGrantedByNameReachesGrantedTargets(t *testing.T) {
	behindProxy(t)
	h := newHost(t)
	h.replace("/etc/hosts", proxyAddress+" proxy.example\n")
	fetch := []string{"-x", "ci:" + proxyPassword + "@proxy.example:8888", "https://web.example"}
	h.curl("-a proxy.example:8888 -a web.example", fetch...).prints("hello from web.example")
	h.curl("-a "+proxyAddress+":8888 -a proxy.example:8888 --deny web.example:443", fetch...).
		denied("web.example", "deny-rule").fails()
	h.curl("-a proxy.example:8888 -a web.example:8888", fetch...).prints("hello from web.example")
	h.exec(runArgv("-a proxy.example:8888 -a web.example:80", append([]string{"curl"}, fetch...))...).
		fails().says("denied web.example:443")
}

func TestSilentAddressOfTheUpstreamProxyHidesNoOther(t *testing.T) {
	behindProxy(t)
	h := newHost(t)
	h.silence()
	h.exec("nft", "insert rule inet closed leaving ip daddr "+silent4+" accept").exits(0)
	h.replace("/etc/hosts", silent4+" proxy.example\n"+proxyAddress+" proxy.example\n")
	h.curl("-a web.example --upstream-proxy http://ci:"+proxyPassword+"@proxy.example:8888", "https://web.example").
		prints("hello from web.example")
}
