//go:build integration

package faults

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// ownAndNeighbour reads from one address and is refused by another. Then it prints the
// sandbox's three counts of discarded IPv6 packets, as a lost SYN-ACK stalls a connect
// for a second. Resent SYNs are not counted, since a busy machine causes them too.
const ownAndNeighbour = `cat </dev/tcp/$1/$3 && ! cat </dev/tcp/$2/$3 &&
	grep -E '^Ip6In(AddrErrors|NoRoutes|Discards)' /proc/net/snmp6 | cut -f2 | tr -d '\n'`

func TestManyRunsAtOnceKeepTheirOwnGrants(t *testing.T) {
	t.Run("with cgroups", func(t *testing.T) { manyRuns(t, "--pids 16") })
	// Joining a cgroup delays the command, which hides a link that is ready too late.
	t.Run("without", func(t *testing.T) { manyRuns(t, "") })
}

func manyRuns(t *testing.T, limits string) {
	const startingAtOnce = 200
	runs := harness.Size(startingAtOnce, 1000)
	h := harness.New(t)
	h.Patience = time.Duration(runs) * time.Second // The first run lasts until the last has started.
	h.Run("", "true").Exits(0)
	id := harness.NewID()
	before, network := h.Traces(id), h.NetworkState()

	// The server answers no run until each has connected, or has ended without.
	var arrived, ended sync.WaitGroup
	arrived.Add(runs)
	starting, arrive := make(chan struct{}, startingAtOnce), map[string]func(){}
	address := func(n int) string { return fmt.Sprintf("2001:db8:2::1:%x", 1+n%runs) }
	for n := range runs {
		arrive[address(n)] = sync.OnceFunc(func() { <-starting; arrived.Done() })
	}
	var reached sync.Map
	var connected atomic.Int64
	port := h.Serve(func(c net.Conn) {
		own := c.LocalAddr().(*net.TCPAddr).IP.String()
		if _, again := reached.LoadOrStore(own, true); again {
			t.Errorf("%s was dialled twice", own)
			return
		}
		connected.Add(1)
		arrive[own]()
		arrived.Wait()
		fmt.Fprintln(c, own)
	})
	for n := range runs {
		starting <- struct{}{}
		ended.Go(func() {
			own, neighbours := address(n), address(n+1)
			defer arrive[own]()
			flags := fmt.Sprintf("-a [%s]:%d %s --name %s-%d", own, port, limits, id, n)
			r := h.Run(flags, "bash", "-c", ownAndNeighbour, "bash", own, neighbours, fmt.Sprint(port))
			r.Denied(neighbours, "not-granted").Prints(own + "\n000")
		})
	}
	ended.Wait()
	h.Figure("%d of %d runs were connected at once", connected.Load(), runs)
	h.ExpectTraces(id, before)
	if h.NetworkState() != network {
		t.Error("the host's network has changed")
	}
}

// shortJob looks up, connects, and is denied.
const shortJob = `exec 2>/dev/null 3<>/dev/tcp/other.example/7 && echo x >&3 && read <&3 && ! : </dev/tcp/` + lab.Forbidden4 + `/7`

func TestRunsInARowLeaveNothing(t *testing.T) {
	h := harness.New(t)
	h.Run("", "true").Exits(0)
	id := harness.NewID()
	before := h.Traces(id)
	n := 0
	for ; n < harness.Size(120, 5000) && !t.Failed(); n++ {
		h.Run(fmt.Sprintf("-a other.example:7 --pids 16 --name %s-%d", id, n), "bash", "-c", shortJob).
			Denied(lab.Forbidden4, "not-granted").Exits(0)
	}
	h.Figure("%d runs", n)
	h.ExpectTraces(id, before)
	h.Exec("sh", "-c", "ls /run/postern/ended | wc -l").Prints("100")
}

func TestAProgramThatEmbedsRunnerStaysFlatOverManyRuns(t *testing.T) {
	h := harness.New(t)
	h.ExpectFlat(h.Embedded(harness.Size(100, 5000), "other.example:7", "bash", "-c", shortJob), 10, 1)
}

// floodRounds makes floods of every kind, and pauses after each round of them so that its memory is measured.
const floodRounds = `
import resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
def dial():
    s = socket.create_connection((sys.argv[2], 7), 30)
    s.send(b"\0")
    assert s.recv(1)
    return s
for wave in range(int(sys.argv[1])):
    held = [dial() for _ in range(2000)]
    for s in held:
        s.send(b"a")
    assert all(s.recv(1) == b"a" for s in held)
    for s in held:
        s.close()
    for n in range(2000):
        dial().close()
        socket.gethostbyname("other.example")
        try:
            sys.exit(socket.gethostbyname(f"n{n}.wave{wave}.example"))
        except socket.gaierror:
            pass
        with socket.socket() as s:
            assert s.connect_ex((sys.argv[3], 1024 + n + 2000 * (wave % 30)))
        sys.stdout.buffer.write(bytes(50000))
    os.write(2, b".")
    time.sleep(1)`

func TestOneRunStaysFlatUnderFloods(t *testing.T) {
	h := harness.New(t)
	// The record of denials fills in the 17th round, which only a soak reaches.
	rounds, settled := harness.Size(4, 40), harness.Size(1, 19)
	h.ExpectFlat(h.Embedded(1, "other.example "+lab.Other4+":7",
		harness.PythonArgv(floodRounds, rounds, lab.Other4, lab.Forbidden4)...), rounds, settled)
}

// requestRounds is floodRounds for a decrypted host. Each refused path is new.
const requestRounds = `
import http.client, ssl, time
context = ssl.create_default_context()
def ask(connection, path):
    connection.request("GET", path)
    answer = connection.getresponse()
    answer.read()
    return answer.status
for wave in range(int(sys.argv[1])):
    held = [http.client.HTTPSConnection("web.example", context=context) for _ in range(100)]
    for n in range(1000):
        assert ask(held[n % 100], "/bytes/20000") == 200
    for n in range(2000):
        assert ask(held[n % 100], f"/wave{wave}/{n}") == 403
    for connection in held:
        connection.request("GET", "/bytes/100000000")
        assert connection.getresponse().read(1)
        connection.close()
    os.write(2, b".")
    time.sleep(1)`

func TestOneRunStaysFlatUnderFloodsOfRequests(t *testing.T) {
	h := harness.New(t)
	// The record of denials fills in the 34th round, which only a soak reaches.
	rounds, settled := harness.Size(2, 60), harness.Size(0, 36)
	h.ExpectFlat(h.Embedded(1, "https://web.example/bytes/*", harness.PythonArgv(requestRounds, rounds)...), rounds, settled)
}
