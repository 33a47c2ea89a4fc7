//go:build integration

package requests

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestRulesAndCredentialsThroughAnUpstreamProxy(t *testing.T) {
	root := harness.New(t)
	proxy, log := root.UpstreamProxy()
	root.Replace("/etc/resolv.conf", "")
	harness.EachCaller(t, func(h *harness.Host) {
		m := newMirror(h)
		file := h.Write("p.yaml", "network: {grants: [{host: "+m.name+", http: [GET /ok, GET /status, GET /bytewise]}]}")
		// The server closes its connection after /status, so postern has to ask the proxy for another.
		r := h.Sh("--upstream-proxy "+proxy+" --env URL --secret TOKEN@"+m.name+" -p "+file, `
			curl -s --http1.1 -w '%{http_code} ' -H "Authorization: $TOKEN" $URL/ok $URL/ok
			curl -s -o /dev/null -w '%{http_code} ' $URL/no
			curl -s -o /dev/null -w '%{http_code} ' -H "Host: web.example" $URL/ok
			curl -s --http1.1 -w '%{http_code} ' $URL/status $URL/ok
			test "$(curl -sf $URL/bytewise)" = $TOKEN`)
		r.Denied(m.name, "request-not-granted").Denied("web.example", "name-mismatch").Prints("200 200 403 403 200 200")
		m.got(realToken, realToken, "", "", "")
		tunnels := strings.Count(log(), "CONNECT "+m.name+":443")
		r.Expect(tunnels == 6 && !strings.Contains(log(), realToken), "6 tunnels, and no token in the proxy's log:\n%s", log())
	})
}
