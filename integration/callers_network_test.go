//go:build integration

package integration

import (
	"fmt"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// readAll prints all that a server sends.
const readAll = `print(socket.create_connection((sys.argv[1], sys.argv[2])).makefile().read())`

func TestLocalhostGrant(t *testing.T) {
	eachCaller(t, func(h *host) {
		for _, service := range []string{"127.0.0.1", "::1"} {
			granted, other := h.serveOnHost(service), h.serveOnHost(service)
			flags := fmt.Sprint("-a localhost:", granted)
			for _, address := range []string{"localhost", "127.0.0.1", "::1"} {
				h.python(flags, readAll, address, granted).prints("the host")
			}
			h.python(flags, connect, service, other).prints("refused")
			h.python(fmt.Sprint("-a 127.0.0.1:", other), readAll, service, other).prints("the host")
			h.python("--unrestricted", connect, service, granted).prints("refused")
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
	eachCaller(t, func(h *host) {
		h.curl("-a web.example", "https://forbidden.example").denied("forbidden.example", "not-granted").
			fails().expect(!h.asked("forbidden.example"), "no server to hear the name")
		for _, to := range []struct{ name, address, literal string }{{"other.example", lab.Other4, lab.Other4}, {"v6.example", lab.Web6, "[" + lab.Web6 + "]"}} {
			for _, site := range []string{to.name, to.literal} {
				h.curl("-a "+site, "https://"+site).prints("hello from " + site)
			}
			h.curl("-a git.example", to.literal).denied(to.address, "not-granted").fails()
			h.curl("-a "+to.name, "-H", "Host: neighbour.example", to.name).denied("neighbour.example", "name-mismatch").fails()
			h.python("-a udp://"+to.name+":7", echoUDP, to.name).prints("echo")
			h.python("-a "+to.name+":7", echoUDP, to.name).denied(to.name, "port-not-granted").fails()
		}
		h.curl("-a "+lab.LinkLocal, lab.LinkLocal).exits(0)
		h.curl("--unrestricted", lab.LinkLocal).denied(lab.LinkLocal, "guarded-address").fails()
		h.sh(h.onlyFor("/usr/bin/git"), "git clone -q https://git.example/repo.git /tmp/repo").exits(0)
		h.curl(h.onlyFor("/usr/bin/git"), "git.example").deniedTo("/usr/bin/curl")
	})
}

func TestEveryCallerControlsALiveRun(t *testing.T) {
	eachCaller(t, func(h *host) {
		run := h.start("-a web.example:7", pythonArgv(connections)...)
		got := run.ask("web.example") + " " + run.ask("other.example")
		h.postern("update", run.id, "-p", h.write("next.yaml", "network: {grants: [other.example:7]}")).exits(0)
		got += " " + run.ask("web.example") + " " + run.ask("other.example")
		if want := "open gaierror ConnectionResetError open"; got != want {
			h.Errorf("want %s, got %s", want, got)
		}
		table := h.postern("ps")
		table.expect(table.cell("STATUS", run.id) == "running", "the run")
		h.postern("inspect", run.id).exits(0).says("table inet postern", lab.Other4+` . 7 comment "other.example"`)
		h.postern("stop", run.id).exits(0)
		run.result().ends("stopped", 143)
		h.postern("ps", "--json").prints("[]")
	})
}
