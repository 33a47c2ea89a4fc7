//go:build integration

package network

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

const (
	proxyAddress  = harness.ProxyAddress
	proxyPassword = harness.ProxyPassword
	viaProxy      = "--upstream-proxy http://ci:" + proxyPassword + "@" + proxyAddress + ":8888"
)

// behindProxy leaves the host with no name server, and tinyproxy as its only way
// out. The result reads the proxy's log.
func behindProxy(t *testing.T) (log func() string) {
	h := harness.New(t)
	_, log = h.UpstreamProxy()
	h.Replace("/etc/resolv.conf", "")
	h.Exec("nft", "-f", h.Write("closed.nft", `table inet closed {
		chain leaving {
			type filter hook output priority filter
			ip daddr `+proxyAddress+` accept
			oifname uplink meta l4proto { tcp, udp } reject
		}
	}
`)).Exits(0)
	t.Cleanup(func() { h.Exec("nft", "delete", "table", "inet", "closed").Exits(0) })
	return log
}

func TestUpstreamProxyCarriesOnlyWhatIsGranted(t *testing.T) {
	log := behindProxy(t)
	harness.EachCaller(t, func(h *harness.Host) {
		h.Curl("-a web.example", "https://web.example").Fails()
		for _, site := range []string{"web.example", "v6.example", lab.Other4} {
			h.Curl(viaProxy+" -a "+site, "https://"+site).Prints("hello from " + site)
		}
		h.Curl(viaProxy+" -a *.cdn.example", "a.cdn.example").Warns("NOT_ENFORCED", "guard").Prints("hello from a.cdn.example")
		h.Python(viaProxy+" -a web.example:2525", `print(socket.create_connection(("web.example", 2525)).makefile().readline())`).
			Prints(lab.Banner)

		const flags = viaProxy + " -a web.example"
		h.Curl(flags, "https://forbidden.example").Denied("forbidden.example", "not-granted").Fails()
		h.Curl(flags, lab.Forbidden4).Denied(lab.Forbidden4, "not-granted").Fails()
		h.Curl(flags, "web.example:8080").Denied("web.example", "port-not-granted").Fails()
		h.Curl(flags, "-H", "Host: neighbour.example", "web.example").Denied("neighbour.example", "name-mismatch").Fails()
		h.Curl(flags, "-x", proxyAddress+":8888", "web.example").Denied(proxyAddress, "not-granted").Fails()
		h.Curl(viaProxy+" --unrestricted", lab.ForbiddenLinkLocal).Denied(lab.ForbiddenLinkLocal, "guarded-address").Fails()
		h.Run(viaProxy+" -a udp://web.example:7", "true").Refused("HOST_UNSUPPORTED")
	})
	if text := log(); !strings.Contains(text, "CONNECT web.example:443") || strings.Contains(text, "forbidden") ||
		strings.Contains(text, ":8080") {
		t.Errorf("want the proxy to hear only of what was granted, by name:\n%s", text)
	}
}

func TestUpstreamProxyFailuresAreExplained(t *testing.T) {
	behindProxy(t)
	h := harness.New(t)
	h.Replace("/etc/hosts", proxyAddress+" proxy.example\n")
	through := func(proxy string) harness.Result {
		return h.Curl("-a web.example --upstream-proxy http://"+proxy, "https://web.example")
	}
	through("ci:" + proxyPassword + "@proxy.example:8888").Prints("hello from web.example")
	for proxy, cause := range map[string]string{
		"ci:mistyped@proxy.example:8888":  "status 40",
		"proxy.example:8888":              "status 407",
		"ci:mistyped@proxy.example:7002":  "refused",
		"ci:mistyped@absent.example:8888": "does not resolve",
	} {
		r := through(proxy).Warns("HOST_UNSUPPORTED", cause)
		r.Exits(7).Expect(!strings.Contains(fmt.Sprint(r.Warnings, r.Err), "mistyped"), "no password")
	}
	h.Exec(harness.RunArgv("-a web.example --upstream-proxy http://"+proxyAddress+":8888", []string{"curl", "web.example"})...).
		Exits(7).Says("cannot see what a name resolves to", "status 407")
}

func TestUpstreamProxyCredentialsAreShownNowhere(t *testing.T) {
	behindProxy(t)
	harness.EachCaller(t, func(h *harness.Host) {
		run := h.Start(viaProxy+" -a web.example --events events --write inside", "sh", "-c", "cd "+h.Dir+`
			{ curl -v https://web.example https://forbidden.example
			find /proc/[0-9]*/cmdline /proc/[0-9]*/environ /run /tmp /etc/hosts /etc/resolv.conf \
				-name inside -prune -o -type f -exec cat {} +
			} >inside/seen 2>&1; echo ready; cat`)
		shown := map[string]string{"the sandbox": h.Read("inside/seen")}
		for _, command := range []string{"ps", "ps --json", "inspect " + run.ID, "inspect --json " + run.ID} {
			shown[command] = h.Postern(strings.Fields(command)...).Exits(0).Says(run.ID).Out
		}
		r := run.Wait()
		r.Exits(0).Expect(strings.Contains(shown["the sandbox"], "hello from web.example") &&
			strings.Contains(shown["the sandbox"], "PATH="), "the page and an environment")
		shown["stderr"], shown["the result"], shown["the events"] = r.Err, h.Read(run.File), h.Read("events")
		shown["the ended run"] = h.Postern("inspect", "--json", run.ID).Exits(0).Out
		for place, text := range shown {
			if text == "" || strings.Contains(text, proxyPassword) ||
				strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("ci:"+proxyPassword))) {
				h.Errorf("%s is empty or has the password:\n%.2000s", place, text)
			}
		}
	})
}

func TestLocalhostGoesAroundTheUpstreamProxy(t *testing.T) {
	behindProxy(t)
	h := harness.New(t)
	port := serveOnHost(h, "127.0.0.1")
	h.Python(fmt.Sprint(viaProxy, " -a localhost:", port), readAll, "localhost", port).Prints("the host")
}

func TestProxyGrantedByNameReachesGrantedTargets(t *testing.T) {
	behindProxy(t)
	h := harness.New(t)
	h.Replace("/etc/hosts", proxyAddress+" proxy.example\n")
	fetch := []string{"-x", "ci:" + proxyPassword + "@proxy.example:8888", "https://web.example"}
	h.Curl("-a proxy.example:8888 -a web.example", fetch...).Prints("hello from web.example")
	h.Curl("-a "+proxyAddress+":8888 -a proxy.example:8888 --deny web.example:443", fetch...).
		Denied("web.example", "deny-rule").Fails()
	h.Curl("-a proxy.example:8888 -a web.example:8888", fetch...).Prints("hello from web.example")
	h.Exec(harness.RunArgv("-a proxy.example:8888 -a web.example:80", append([]string{"curl"}, fetch...))...).
		Fails().Says("denied web.example:443")
}

func TestSilentAddressOfTheUpstreamProxyHidesNoOther(t *testing.T) {
	behindProxy(t)
	h := harness.New(t)
	h.Silence()
	h.Exec("nft", "insert rule inet closed leaving ip daddr "+harness.Silent4+" accept").Exits(0)
	h.Replace("/etc/hosts", harness.Silent4+" proxy.example\n"+proxyAddress+" proxy.example\n")
	h.Curl("-a web.example --upstream-proxy http://ci:"+proxyPassword+"@proxy.example:8888", "https://web.example").
		Prints("hello from web.example")
}
