//go:build integration

package network

import (
	"fmt"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// readAll prints all that a server sends.
const readAll = `print(socket.create_connection((sys.argv[1], sys.argv[2])).makefile().read())`

func TestLocalhostGrant(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		for _, service := range []string{"127.0.0.1", "::1"} {
			granted, other := serveOnHost(h, service), serveOnHost(h, service)
			flags := fmt.Sprint("-a localhost:", granted)
			for _, address := range []string{"localhost", "127.0.0.1", "::1"} {
				h.Python(flags, readAll, address, granted).Prints("the host")
			}
			h.Python(flags, harness.ConnectScript, service, other).Prints("refused")
			h.Python(fmt.Sprint("-a 127.0.0.1:", other), readAll, service, other).Prints("the host")
			h.Python("--unrestricted", harness.ConnectScript, service, granted).Prints("refused")
		}
	})
}

func TestEveryCallerHasTheSameBoundary(t *testing.T) {
	const echoUDP = `
family, kind, _, _, address = socket.getaddrinfo(sys.argv[1], 7, type=socket.SOCK_DGRAM)[0]
s = socket.socket(family, kind)
s.connect(address)
s.send(b"echo")
print(s.recv(9).decode())`
	harness.EachCaller(t, func(h *harness.Host) {
		h.Curl("-a web.example", "https://forbidden.example").Denied("forbidden.example", "not-granted").
			Fails().Expect(!h.Asked("forbidden.example"), "no server to hear the name")
		for _, to := range []struct{ name, address, literal string }{{"other.example", lab.Other4, lab.Other4},
			{"v6.example", lab.Web6, "[" + lab.Web6 + "]"}} {
			for _, site := range []string{to.name, to.literal} {
				h.Curl("-a "+site, "https://"+site).Prints("hello from " + site)
			}
			h.Curl("-a git.example", to.literal).Denied(to.address, "not-granted").Fails()
			h.Curl("-a "+to.name, "-H", "Host: neighbour.example", to.name).Denied("neighbour.example", "name-mismatch").Fails()
			h.Python("-a udp://"+to.name+":7", echoUDP, to.name).Prints("echo")
			h.Python("-a "+to.name+":7", echoUDP, to.name).Denied(to.name, "port-not-granted").Fails()
		}
		h.Curl("-a "+lab.LinkLocal, lab.LinkLocal).Exits(0)
		h.Curl("--unrestricted", lab.LinkLocal).Denied(lab.LinkLocal, "guarded-address").Fails()
		h.Sh(h.OnlyFor("/usr/bin/git"), "git clone -q https://git.example/repo.git /tmp/repo").Exits(0)
		expectDeniedTo(h.Curl(h.OnlyFor("/usr/bin/git"), "git.example"), "/usr/bin/curl")
	})
}

func TestEveryCallerControlsALiveRun(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		run := h.Start("-a web.example:7", harness.PythonArgv(harness.ConnectionsScript)...)
		got := run.Ask("web.example") + " " + run.Ask("other.example")
		h.Postern("update", run.ID, "-p", h.Write("next.yaml", "network: {grants: [other.example:7]}")).Exits(0)
		got += " " + run.Ask("web.example") + " " + run.Ask("other.example")
		if want := "open gaierror ConnectionResetError open"; got != want {
			h.Errorf("want %s, got %s", want, got)
		}
		table := h.Postern("ps")
		table.Expect(table.Cell("STATUS", run.ID) == "running", "the run")
		h.Postern("inspect", run.ID).Exits(0).Says("table inet postern", lab.Other4+` . 7 comment "other.example"`)
		h.Postern("stop", run.ID).Exits(0)
		run.Result().Ends("stopped", 143)
		h.Postern("ps", "--json").Prints("[]")
	})
}
