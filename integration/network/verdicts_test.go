//go:build integration

package network

import (
	"fmt"
	"math/rand/v2"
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

const attemptsEach = 100

func drawAttempts(random *rand.Rand) []attempt {
	attempts := make([]attempt, attemptsEach)
	for i := range attempts {
		// Addresses come first, as a look-up opens its name's address.
		attempts[i] = attempt{oneOf(random, places), i >= attemptsEach/2, oneOf(random, []string{"tcp", "udp"}), oneOf(random, verdictPorts)}
	}
	return attempts
}

// tally counts the verdicts of one caller's runs by their outcome.
type tally map[string]int

func (t tally) report(h *harness.Host) {
	h.Helper()
	total := 0
	for _, count := range t {
		total += count
	}
	h.Figure("%d verdicts: %v", total, t)
}

// expectEach checks that the random policies have led to every outcome.
func expectEach(t *testing.T, seen []tally, outcomes ...string) {
	t.Helper()
	for _, outcome := range outcomes {
		if !slices.ContainsFunc(seen, func(counts tally) bool { return counts[outcome] > 0 }) {
			t.Errorf("want %q among the outcomes, got %v", outcome, seen)
		}
	}
}

// forItsProgram is how a tally has a refusal that a binary decided.
const forItsProgram = "refused for its program"

func TestModelExplainAndKernelGiveOneVerdict(t *testing.T) {
	outer := harness.New(t)
	servePlaces(outer)
	random, explainer := outer.Random(), outer.Server("--prepare", "0")
	var seen []tally
	harness.EachCaller(t, func(h *harness.Host) {
		counts := tally{}
		for n := 0; n < harness.Size(8, 500) && !h.Failed(); n++ {
			policy, attempts := drawPolicy(random), drawAttempts(random)
			file := h.Write("policy.yaml", policy.String())
			var both sync.WaitGroup
			both.Go(func() { compareExplain(h, explainer, policy, attempts) })
			run := h.Start("-q -p "+file, harness.PythonArgv(attempter)...)
			compareKernel(h, run.ID, run.Ask, policy, attempts, counts)
			run.Wait().Exits(0)
			last := attempts[attemptsEach-1]
			h.Postern("explain", "-p", file, "--binary", client, "--resolves-to", last.address, last.String()).
				Exits(map[bool]int{true: 0, false: 1}[policy.outcome(last) == answered])
			if both.Wait(); h.Failed() {
				h.Logf("policy %d:\n%s", n, policy)
			}
		}
		counts.report(h)
		seen = append(seen, counts)
	})
	expectEach(t, seen, answered, refused, reset, unresolved, forItsProgram)
}

type explanation struct {
	Allowed bool
	Reason  string
}

// explain asks a server, as starting postern for each question would take most of the test's time.
func explain(s *harness.Server, policy fmt.Stringer, question harness.Object) (answer explanation) {
	s.H.Helper()
	question["policy"], question["binary"] = policy.String(), client
	s.Do("POST", "/v1/explain", question).Into(&answer)
	return answer
}

func compareExplain(h *harness.Host, s *harness.Server, policy randomPolicy, attempts []attempt) {
	for _, a := range attempts {
		question := harness.Object{"destination": a.String()}
		if a.byName {
			question["resolvesTo"] = a.address
		}
		if got, want := explain(s, policy, question), policy.outcome(a); got.Allowed != (want == answered) {
			h.Errorf("%s (%s): want %s, but explain says %+v", a, a.address, want, got)
		}
	}
}

// compareKernel has a live run of the attempter make each attempt.
func compareKernel(h *harness.Host, id string, ask func(line string) string, policy randomPolicy, attempts []attempt, counts tally) {
	ruleset, refusals := policy.forAnyProgram(), 0
	for _, a := range attempts {
		want := policy.outcome(a)
		if got := ask(fmt.Sprint(a.protocol, " ", a.host(), " ", a.port)); got != want {
			h.Errorf("%s (%s): want %s, got %s", a, a.address, want, got)
		}
		if ruleset.outcome(a) == refused {
			refusals++
		} else if want == refused {
			want = forItsProgram
		}
		counts[want]++
	}
	// The relay could refuse too, so the ruleset's counter has to show that the kernel did.
	type counter struct {
		Name    string
		Packets int
	}
	counters := harness.Decode[struct{ Counters []counter }](h.Postern("inspect", id, "--json").Exits(0)).Counters
	if !slices.Contains(counters, counter{"denied", refusals}) {
		h.Errorf("want %d packets denied by the ruleset, got %v", refusals, counters)
	}
}
