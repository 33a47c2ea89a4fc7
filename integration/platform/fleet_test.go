//go:build integration

package platform

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/internal/authority/pgtest"
)

// fleetLease takes the place of the usual lease, to keep the waits short.
const fleetLease = 3 * time.Second

// fleet is three machines that share a database on the lab's own host.
type fleet struct {
	*harness.Host
	a, b, c  *harness.Machine
	database pgtest.Database
}

// newFleet installs a package with files and a state file, and one with neither as acme/plain.
func newFleet(t *testing.T) fleet {
	h := harness.New(t)
	server, err := pgtest.New(lab.Host4)
	h.Must(err)
	h.Cleanup(server.Close)
	database, err := server.NewDatabase()
	h.Must(err)
	_, err = database.SQL(fmt.Sprintf("ALTER DATABASE %s SET postern.lease = '%s'", database.Name, fleetLease))
	h.Must(err)
	h.SetStore(database.URL + "&connect_timeout=2")
	f := fleet{h, h.NewMachine("a"), h.NewMachine("b"), h.NewMachine("c"), database}

	h.Write("dist/data", "packaged")
	h.Install("files: dist\nstate: {path: /state/s}\nsettings: [N]", "--setting", "N=")
	plain := h.Write("plain.yaml", "name: plain\ncommand: [/usr/bin/env]\npolicy: {network: {grants: web.example:7}}")
	ref := harness.Decode[struct{ Ref string }](h.Postern("package", "add", plain, "--json").Exits(0)).Ref
	h.Admin("add", ref, "--workspace", "acme").Exits(0)
	return f
}

const plainID = "acme/plain"

func (f fleet) machines() []*harness.Machine { return []*harness.Machine{f.a, f.b, f.c} }

// startConnections starts a call of acme/plain that says of each host whether it reaches it.
func startConnections(m *harness.Machine) *harness.Live {
	m.Helper()
	return m.Start("--installation "+plainID, harness.PythonArgv(harness.ConnectionsScript)...)
}

// startWriter starts a call that has the state, and adds a line to it when its stdin ends.
func startWriter(m *harness.Machine, line string) *harness.Live {
	m.Helper()
	return m.Start("--installation "+harness.Installation, "sh", "-c", "echo ready; cat; echo "+line+" >> /state/s")
}

func awaitReach(l *harness.Live, host string, want bool) {
	l.H.Helper()
	l.H.Eventually(func() error {
		if answer := l.Ask(host); (answer == "open") != want {
			return fmt.Errorf("run %s and %s: %q", l.ID, host, answer)
		}
		return nil
	})
}

func (f fleet) frozenBy(id string) []string {
	return harness.Decode[struct{ FrozenBy []string }](f.Admin("show", id).Exits(0)).FrozenBy
}

func keepsPassword(o harness.Outcome) harness.Outcome {
	o.T.Helper()
	return o.Expect(!strings.Contains(o.Out+o.Err, pgtest.Password), "no password")
}

func TestAChangeReachesLiveRunsOnEveryHost(t *testing.T) {
	f := newFleet(t)
	// On a host with two, one run watches the store for both.
	runs := []*harness.Live{startConnections(f.a), startConnections(f.b), startConnections(f.c), startConnections(f.c)}
	change := func(by *harness.Machine, flag string, reached bool) {
		out := by.Admin("set", plainID, flag, "other.example:7").Exits(0)
		for _, run := range runs {
			out.Says(run.ID)
			awaitReach(run, "other.example", reached)
			awaitReach(run, "web.example", true)
		}
	}
	change(f.a, "--add", true)
	runs[2].Wait().Exits(0)
	runs = slices.Delete(runs, 2, 3)
	change(f.b, "--remove", false)

	f.c.Admin("remove", plainID).Exits(1).Says("FROZEN", runs[0].ID, runs[1].ID)
	f.c.Admin("disable", plainID).Exits(0)
	for _, run := range runs {
		r := run.Result()
		r.Expect(r.Exit != 0, "the run to be ended")
	}
	f.c.Admin("remove", plainID).Exits(0)
}

func TestAKilledHostFreesItsFreezeAndItsTurn(t *testing.T) {
	f := newFleet(t)
	f.a.Call("cat /package/data; echo first >> /state/s").Prints("packaged")
	killed := startWriter(f.a, "killed")
	// A lease that is renewed outlasts its length.
	time.Sleep(fleetLease + time.Second)
	f.b.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(1).Says("FROZEN", killed.ID)
	f.a.Kill()
	killed.End()
	f.b.Call("echo second >> /state/s; cat /state/s /package/data").Prints("first\nsecond\npackaged")
	f.c.Admin("set", harness.Installation, "--network-access", "unrestricted").Exits(0)
}

func TestAHostThatLostItsLeaseLosesItsNetworkAndCannotSave(t *testing.T) {
	f := newFleet(t)
	f.a.Admin("set", plainID, "--add", "other.example:7").Exits(0)
	stale, cutOff, unaffected := startWriter(f.a, "stale"), startConnections(f.a), startConnections(f.b)
	awaitReach(cutOff, "other.example", true)
	heal := f.a.Partition()
	keepsPassword(f.a.Call("true").Refused("STORE_UNAVAILABLE").Outcome)

	// This call gets the turn once the lease has run out.
	f.b.Call("echo fresh >> /state/s").Exits(0)
	awaitReach(cutOff, "web.example", false)
	awaitReach(unaffected, "other.example", true)
	f.c.Admin("set", plainID, "--remove", "other.example:7").Exits(0)

	heal()
	awaitReach(cutOff, "web.example", true)
	if answer := cutOff.Ask("other.example"); answer == "open" {
		t.Error("the run got back a grant that was removed while it was cut off")
	}
	r := stale.Wait()
	r.Expect(strings.Contains(fmt.Sprint(r.Warnings), "LEASE_LOST"), "a warning that the lease was lost, got %v", r.Warnings)
	f.c.Call("cat /state/s").Prints("fresh")
}

func TestWhileTheDatabaseIsAwayCallsAreRefusedAndRunsAreCut(t *testing.T) {
	f := newFleet(t)
	f.a.Call("echo kept > /state/s").Exits(0)
	runs := []*harness.Live{startConnections(f.a), startConnections(f.b)}
	f.database.Server.Stop()
	for _, run := range runs {
		if answer := run.Ask("web.example"); answer != "open" {
			t.Errorf("the run lost its grant at once: %s", answer)
		}
	}
	keepsPassword(f.c.Sh("--installation "+plainID+" --log log --events events", "true").Refused("STORE_UNAVAILABLE").Outcome)
	keepsPassword(f.c.Admin("set", plainID, "--add", "other.example:7").Says("STORE_UNAVAILABLE"))
	keepsPassword(f.c.Postern("store", "backup", "backup.db", "--as-operator", "--json").Says("STORE_UNAVAILABLE"))
	for _, run := range runs {
		awaitReach(run, "web.example", false)
	}

	f.Must(f.database.Server.Start())
	for _, run := range runs {
		awaitReach(run, "web.example", true)
		if !strings.Contains(fmt.Sprint(f.frozenBy(plainID)), run.ID) {
			t.Errorf("%s has its network back, and freezes nothing", run.ID)
		}
	}
	for _, run := range runs {
		keepsPassword(run.Wait().Exits(0))
	}
	f.c.Call("cat /state/s").Prints("kept")
	keepsPassword(f.Postern("audit", "--json").Exits(0))
	keepsPassword(f.Postern("calls", "--json").Exits(0))
	keepsPassword(f.Exec("cat", "log", "events", runs[0].File, runs[1].File).Says("STORE_UNAVAILABLE"))
}
