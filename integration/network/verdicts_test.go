//go:build integration

package network

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// attempter makes the attempt on each line of its input, and prints the outcome.
const attempter = `
print("ready")
for line in sys.stdin:
    protocol, host, port = line.split()
    try:
        family, kind, _, _, to = socket.getaddrinfo(host, port, type={"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}[protocol])[0]
        with socket.socket(family, kind) as s:
            s.settimeout(10)
            s.connect(to)
            s.send(b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % (f"[{host}]" if ":" in host else host).encode())
            print("answered" if s.recv(99) else "closed")
    except OSError as e:
        print({socket.gaierror: "unresolved", ConnectionRefusedError: "refused", ConnectionResetError: "reset"}.get(type(e), repr(e)))`

// servePlaces makes every place answer on every port that is tried.
func servePlaces(h *harness.Host) {
	for _, at := range places {
		inside := lab.InInternet
		if at.address == lab.Host4 || at.address == lab.Host6 {
			inside = func(f func() error) error { return f() }
		} else {
			address := []string{"ip", "-netns", lab.Internet, "address", "add", at.address, "dev", "lo", "nodad"}
			h.Exec(address...).Exits(0)
			address[4] = "del"
			h.Cleanup(func() { h.Exec(address[:8]...).Exits(0) })
		}
		h.Records(at.name + map[bool]string{true: " AAAA ", false: " A "}[strings.Contains(at.address, ":")] + at.address)
		for _, port := range verdictPorts {
			h.Must(inside(func() error { return answerAt(h, net.JoinHostPort(at.address, strconv.Itoa(port))) }))
		}
	}
}

func answerAt(h *harness.Host, address string) error {
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	h.Cleanup(func() { datagrams.Close() })
	go lab.EchoPackets(datagrams) //nolint:errcheck // it ends when closed
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	h.Cleanup(func() { listener.Close() })
	go lab.Accept(listener, lab.Echo)
	return nil
}

func (a attempt) host() string {
	if a.byName {
		return a.name
	}
	return a.address
}

func (a attempt) String() string {
	return a.protocol + "://" + net.JoinHostPort(a.host(), strconv.Itoa(a.port))
}

func TestModelExplainAndKernelGiveOneVerdict(t *testing.T) {
	const attemptsEach = 100
	h := harness.New(t)
	servePlaces(h)
	random, seen := h.Random(), map[string]int{}
	for n := 0; n < harness.Size(10, 1000) && !t.Failed(); n++ {
		policy, attempts := drawPolicy(random), make([]attempt, attemptsEach)
		for i := range attempts {
			// Addresses come first, as a look-up opens its name's address.
			attempts[i] = attempt{oneOf(random, places), i >= attemptsEach/2, oneOf(random, []string{"tcp", "udp"}),
				oneOf(random, verdictPorts)}
			seen[policy.outcome(attempts[i])]++
		}
		file := h.Write("policy.yaml", policy.String())
		var both sync.WaitGroup
		both.Go(func() { compareExplain(h, file, policy, attempts[:attemptsEach/2]) })
		compareKernel(h, file, policy, attempts)
		compareExplain(h, file, policy, attempts[attemptsEach/2:])
		both.Wait()
		if t.Failed() {
			t.Logf("policy %d:\n%s", n, policy)
		}
	}
	t.Log(seen)
	if outcomes := slices.Sorted(maps.Keys(seen)); !slices.Equal(outcomes, []string{answered, refused, reset, unresolved}) {
		t.Errorf("want every outcome to occur, got %v", outcomes)
	}
}

func compareExplain(h *harness.Host, file string, policy randomPolicy, attempts []attempt) {
	for _, a := range attempts {
		args := []string{"explain", "-p", file, a.String()}
		if a.byName {
			args = append(args, "--resolves-to", a.address)
		}
		h.Postern(args...).Exits(map[bool]int{true: 0, false: 1}[policy.outcome(a) == answered])
	}
}

func compareKernel(h *harness.Host, file string, policy randomPolicy, attempts []attempt) {
	run, refusals := h.Start("-q -p "+file, harness.PythonArgv(attempter)...), 0
	for _, a := range attempts {
		want := policy.outcome(a)
		if got := run.Ask(fmt.Sprint(a.protocol, " ", a.host(), " ", a.port)); got != want {
			h.Errorf("%s (%s): want %s, got %s", a, a.address, want, got)
		} else if got == refused {
			refusals++
		}
	}
	expectRulesetRefused(h, run.ID, refusals)
	run.Wait().Exits(0)
}

// expectRulesetRefused reads the ruleset's counter, as the relay could refuse too.
func expectRulesetRefused(h *harness.Host, id string, refusals int) {
	h.Exec("ip", "netns", "exec", "postern-"+id, "nft", "list", "counter", "inet", "postern", "denied").
		Says(fmt.Sprintf("packets %d ", refusals))
}
