//go:build integration

package authority

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/internal/code"
)

// changeReaches saves additions, and checks that so many runs acknowledge them.
func (f fixture) changeReaches(additions string, runs int) {
	f.Helper()
	_, live, err := f.Set(id, Change{Actor: admin, Additions: source(additions)})
	must(0, err)
	ctx, cancel := context.WithTimeout(f.Context(), 30*time.Second)
	defer cancel()
	answers := AwaitReloads(ctx, live)
	if len(answers) != runs || slices.ContainsFunc(answers, func(r Reloaded) bool { return r.Report == nil || !r.Report.Valid }) {
		f.Fatalf("%+v", answers)
	}
}

func TestOneKeeperServesAllRunsOfAHost(t *testing.T) {
	near, far, cable := twoHosts(t, eligible, "15s")
	calls, stops := make([]*Session, 30), make([]func(), 30)
	for n := range calls {
		calls[n], stops[n] = far.running(fmt.Sprint("r", n))
	}
	near.refused(errorOf(near.Remove(id, Change{Actor: admin})), "FROZEN")
	before := cable.opened.Load()
	near.changeReaches("network: {grants: a.db.example}", 30)
	if opened := cable.opened.Load() - before; opened > 10 {
		t.Errorf("%d connections", opened)
	}
	var keeper int
	far.eventually("there is a keeper", func() bool {
		keeper = slices.IndexFunc(calls, func(c *Session) bool { l := c.hold.(*lease); return l.board.isKeeper(l.token) })
		return keeper >= 0
	})
	stops[keeper]()
	calls = slices.Delete(calls, keeper, keeper+1)
	for _, granted := range []bool{true, false} {
		if slices.ContainsFunc(calls, func(c *Session) bool { return reaches(c, "a.db.example") != granted }) {
			t.Errorf("not every run has granted = %v", granted)
		}
		near.changeReaches("", 29)
	}
}

func TestARunThatDoesNotReloadIsNotReportedAsChanged(t *testing.T) {
	near, far, _ := twoHosts(t, eligible, "15s")
	defer must(far.start()).Close()
	_, live, _ := near.Set(id, Change{Actor: admin, Additions: source("")})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if answers := AwaitReloads(ctx, live); len(answers) != 1 || answers[0].Report != nil {
		t.Errorf("%+v", answers)
	}
}

func TestAHostThatIsCutOffLosesItsNetworkAndItsTurn(t *testing.T) {
	t.Parallel()
	near, far, cable := twoHosts(t, withState, "3s")
	must(0, near.set(Change{Additions: source("network: {grants: a.db.example}")}))
	old, _ := far.running("old")
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second) // longer than a lease that is not renewed
	defer cancel()
	if _, err := near.Start(ctx, Request{Installation: id, Run: "early"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	must(0, old.SaveState([]byte("old")))

	cable.down.Store(true)
	must(0, near.set(Change{Additions: source("")}))
	if !reaches(old, "a.db.example") {
		t.Error("the run lost its grant before its lease")
	}
	next, stop := near.running("next")
	far.reloads(old, code.LeaseLost)
	must(0, next.SaveState(append(next.StateData, " next"...)))
	stop()

	cable.down.Store(false)
	far.eventually("the run has its network again", func() bool { return reaches(old, "web.example") })
	if reaches(old, "a.db.example") || !near.frozen() {
		t.Error("it missed a change, or freezes nothing")
	}
	if err := old.SaveState([]byte("stale")); !failedWith(err, code.LeaseLost) {
		t.Error(err)
	}
	if last, _ := near.running("last"); string(last.StateData) != "old next" {
		t.Errorf("%q", last.StateData)
	}
}

func TestALeaseIsNotGrantedAgainAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	near, far, cable := twoHosts(t, eligible, "2s")
	old, _ := far.running("old")
	cable.down.Store(true)
	near.eventually("the lease has expired", func() bool { return !near.frozen() })
	must(near.Upgrade(id, must(near.register(eligible+"# new", true)).Ref, Change{Actor: admin}))
	cable.down.Store(false)
	far.running("new")
	near.changeReaches("", 1)
	far.reloads(old, code.LeaseLost)
}

func TestAKilledRunIsFoundDead(t *testing.T) {
	near, far, _ := twoHosts(t, withState, "1h")
	killed := must(far.start())
	killed.hold.release(false)
	if far.frozen() || !near.frozen() {
		t.Error("only its own host can know at once")
	}
	_, stop := far.running("next")
	near.eventually("the keeper has ended the lease", func() bool {
		return slices.Equal(must(near.Installation(id)).FrozenBy, []string{"run next"})
	})
	stop()
	must(0, near.sweep())
	var lostCalls, leases int
	must(0, near.read(func(t tx) error {
		return t.row("SELECT count(*), (SELECT count(*) FROM leases) FROM calls WHERE lost = 1").Scan(&lostCalls, &leases)
	}))
	if lostCalls != 1 || leases != 0 {
		t.Errorf("%d lost calls, and %d leases", lostCalls, leases)
	}
}
