//go:build integration

package network

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// denyPorts is refused at that many ports of an address, twice each.
const denyPorts = `
for port in 2 * list(range(1000, 1000 + int(sys.argv[2]))):
    assert socket.socket().connect_ex((sys.argv[1], port))`

func TestResultCountsConnectionsAndBytes(t *testing.T) {
	r := harness.New(t).Python("-a other.example:7001", `
address = socket.gethostbyname("other.example")
for _ in range(3):
    s = socket.create_connection((address, 7001))
    s.sendall(bytes(100000))
    s.shutdown(socket.SHUT_WR)
    s.makefile().read()
for _ in range(2):
    socket.socket().connect_ex((address, 22))`)
	allowed := []harness.Flow{{
		Host: "other.example", Address: lab.Other4, Port: lab.CountPort, Protocol: "tcp", Grant: "other.example",
		Connections: 3, BytesSent: 300000, BytesReceived: 3 * len("100000\n"),
	}}
	denied := []harness.Denial{{Host: "other.example", Address: lab.Other4, Port: 22, Protocol: "tcp",
		Reason: "port-not-granted", Count: 2}}
	diff := cmp.Diff(allowed, r.Network.Allowed) + cmp.Diff(denied, r.Network.Denied)
	r.Exits(0).Expect(diff == "", "no difference:\n%s", diff)
}

func TestFailOnDenial(t *testing.T) {
	h := harness.New(t)
	const flags = "--fail-on-denial -a web.example"
	h.Sh(flags, "curl -s web.example").Exits(0)
	h.Sh(flags, "curl -s other.example || :").Exits(123)
	h.Sh(flags, "curl -s other.example || exit 9").Exits(9)
	h.Python(flags, `socket.socket(type=socket.SOCK_DGRAM).sendto(b"", (sys.argv[1], 9)); os._exit(0)`, lab.Forbidden4).Exits(123)
}

func TestSuggestedFlagAllowsWhatWasDenied(t *testing.T) {
	curl := func(args ...string) []string { return append([]string{"curl", "-gfsS"}, args...) }
	echo := func(to string) []string { return harness.PythonArgv(datagram+"; sys.exit(1)", to, lab.EchoPort, 9) }
	h := harness.New(t)
	for name, c := range map[string]struct {
		flags string
		argv  []string
	}{
		"name":        {"", curl("https://web.example")},
		"port":        {"-a web.example", curl("web.example:8080")},
		"IPv4":        {"", curl(lab.Other4)},
		"IPv6":        {"", curl("[" + lab.Other6 + "]:8080")},
		"UDP by name": {"-a web.example", echo("web.example")},
		"UDP":         {"", echo(lab.Other6)},
		"ping":        {"", []string{"ping", "-nc1", lab.Other6}},
		"private":     {"-a *.cdn.example", curl("private.cdn.example")},
		"link-local":  {"--unrestricted", curl(lab.LinkLocal)},
		"other site":  {"-a web.example", curl("-H", "Host: neighbour.example", "web.example")},
		"no name":     {"-a web.example:7", harness.PythonArgv(endlessHead)},
		"binary":      {h.OnlyFor("/usr/bin/git"), curl("web.example")},
		"ceiling":     {"--ceiling " + h.Write("ceiling.yaml", "network: {grants: ['web.example:443']}"), curl("https://web.example")},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			out := h.Exec(harness.RunArgv(c.flags, c.argv)...).Fails().Says("postern: denied ", "--allow ")
			_, rest, _ := strings.Cut(out.Err, "--allow ")
			grant, _, _ := strings.Cut(rest, "\n")
			h.Run(c.flags+" --fail-on-denial --allow "+strings.Trim(grant, "'"), c.argv...).Exits(0)
		})
	}
}

func TestDenialLinesAreDistinctAndBounded(t *testing.T) {
	h := harness.New(t)
	for _, c := range []struct {
		flags        string
		ports, lines int
	}{{"", 3, 3}, {"", 50, 20}, {"--quiet", 3, 0}} {
		out := h.Exec(harness.RunArgv(c.flags, harness.PythonArgv(denyPorts, lab.Forbidden4, c.ports))...).Prints("")
		out.Expect(strings.Count(out.Err, "postern: denied ") == c.lines, "%d lines", c.lines)
		out.Expect(strings.Contains(out.Err, "further denials") == (c.ports > 20), "a note only when some are left out")
	}
}

// eventPipe makes a named pipe for --events, and returns it with its reading end.
func eventPipe(h *harness.Host) (string, *os.File) {
	path := h.Path("events")
	h.Must(syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	h.Must(err)
	h.Cleanup(func() { reader.Close() })
	return path, reader
}

func TestEventsComeAsThingsHappen(t *testing.T) {
	h := harness.New(t)
	path, reader := eventPipe(h)
	run := h.Start("-a web.example --events "+path, "sh", "-c", `echo ready; while read -r site; do curl -s "$site" || echo denied; done`)
	events := json.NewDecoder(reader)
	next := func(kind, host string) {
		var event struct{ Type, Time, ID, Host string }
		h.Must(events.Decode(&event))
		if event.Type != kind || event.Host != host || event.ID != run.ID || event.Time == "" {
			t.Errorf("got %+v, want %s %s", event, kind, host)
		}
	}
	next("started", "")
	run.Ask("web.example")
	next("allowed", "web.example")
	run.Ask("other.example")
	next("denied", "other.example")
	run.Wait().Exits(0)
	next("ended", "")
}

func TestStalledEventReaderDelaysNoVerdict(t *testing.T) {
	h := harness.New(t)
	path, reader := eventPipe(h)
	// These events are twice what a pipe holds, and none is read until the last verdict.
	run := h.Start("-q -a other.example:7 --events "+path,
		harness.PythonArgv(denyPorts+"\nsocket.create_connection(('other.example', 7))\nprint('ready')", lab.Forbidden4, 900)...)
	data, err := io.ReadAll(reader)
	h.Must(err)
	denials := strings.Count(string(data), `"type":"denied"`)
	run.Wait().Exits(0).Expect(denials == 900 && strings.Contains(string(data), `"type":"ended"`),
		"900 denials and the end, got %d", denials)
}

func TestChosenNamesAndPathsStayText(t *testing.T) {
	h := harness.New(t)
	const hostile = "x\x1b[2J\r\a\x7f\u009b\u202ey"
	h.Exec("cp", "/usr/bin/curl", hostile).Exits(0)
	run := h.Start(h.OnlyFor("/usr/bin/python3")+" --events "+h.Path("events"), "sh", "-c",
		`"./$0" -s web.example; "$@"; echo ready; cat`, hostile,
		"/usr/bin/python3", "-c", `
import socket, sys
name = b"x\x1b[2J\x07\x7f\xc2\x9b\xffy"
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0" + bytes([len(name) + 1]) + name + b"\n\7example\0\0\1\0\1", (sys.argv[1], 53))
s.recv(512)
s = socket.create_connection(("web.example", 80))
s.sendall(b"GET / HTTP/1.1\r\nHost: " + name + b"\r\n\r\n")
try:
    s.recv(1)
except OSError:
    pass`, lab.Resolver)
	var shown []string
	show := func() {
		for _, args := range [][]string{{"ps", "--all"}, {"inspect", run.ID}} {
			shown = append(shown, h.Postern(args...).Exits(0).Out, h.Postern(append(args, "--json")...).Exits(0).Out)
		}
	}
	show()
	r := run.Wait()
	show()
	r.Says(`x\x1b[2J`).Expect(len(r.Network.Denied) == 3, "three denials, got %+v", r.Network.Denied)
	for _, text := range slices.Concat(shown, []string{r.Err, h.Read(run.File), h.Read("events")}) {
		if at := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }); at >= 0 {
			t.Errorf("a control character at %d of %q", at, text)
		}
	}
}
