//go:build integration

package platform

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/integration/internal/harness"
)

type followedEntry struct {
	ID      int64
	Outcome string
	After   struct{ Settings any } // a package has a list here
}

// followAudit exports the audit as a log shipper would, a page at a time, until the result is asked for.
func followAudit(m *harness.Machine) (result func() []followedEntry) {
	var entries []followedEntry
	var finishing atomic.Bool
	var following sync.WaitGroup
	following.Go(func() {
		for after := int64(0); ; time.Sleep(50 * time.Millisecond) {
			last := finishing.Load()
			out := m.Postern("audit", "--json", "--limit", "25", "--after", fmt.Sprint(after))
			if out.Exit != 0 && !last && strings.Contains(out.Out+out.Err, "STORE_UNAVAILABLE") {
				continue
			}
			page := harness.Decode[[]followedEntry](out.Exits(0))
			if entries = append(entries, page...); len(page) > 0 {
				after = page[len(page)-1].ID
			} else if last {
				return
			}
		}
	})
	return func() []followedEntry {
		finishing.Store(true)
		following.Wait()
		return entries
	}
}

// writeAtOnce has 100 writers on three hosts each save its number, and checks the store against what they
// were told. Once some have succeeded, disturb is called. It returns how many were told that they failed.
func writeAtOnce(f fleet, disturb func()) (failed int) {
	const writers = 100
	version := func() int {
		return harness.Decode[struct{ Version int }](f.Admin("show", harness.Installation).Exits(0)).Version
	}
	before, audit := version(), followAudit(f.c)
	outcomes := make([]harness.Outcome, writers)
	var ended atomic.Int32
	var all sync.WaitGroup
	for n := range writers {
		all.Go(func() {
			outcomes[n] = f.machines()[n%3].Admin("set", harness.Installation, "--setting", fmt.Sprint("N=", n))
			if ended.Add(1) == 10 {
				disturb()
			}
		})
	}
	all.Wait()

	saves, applied := map[string]int{}, 0
	for n, entry := range audit() {
		if entry.ID != int64(n+1) {
			f.Fatalf("the reader's entry %d has the id %d", n+1, entry.ID)
		}
		settings, _ := entry.After.Settings.(map[string]any)
		if number, _ := settings["N"].(string); number != "" && entry.Outcome == "applied" {
			saves[number]++
			applied++
		}
	}
	for n, out := range outcomes {
		count := saves[fmt.Sprint(n)]
		switch keepsPassword(out); {
		case out.Exit == 0:
			out.Expect(count == 1, "one save, got %d", count)
		case strings.Contains(out.Out+out.Err, "OUTCOME_UNKNOWN"):
			out.Expect(count <= 1, "at most one save, got %d", count)
			failed++
		default:
			out.Says("STORE_UNAVAILABLE").Expect(count == 0, "no save, got %d", count)
			failed++
		}
	}
	if after := version(); after != before+applied {
		f.Errorf("%d saves took the version from %d to %d", applied, before, after)
	}
	return failed
}

func TestAHundredWritersOnThreeHostsLoseNothing(t *testing.T) {
	if failed := writeAtOnce(newFleet(t), func() {}); failed > 0 {
		t.Errorf("%d writers failed", failed)
	}
}

func TestWritersAreToldTheTruthAcrossARestartOfTheDatabase(t *testing.T) {
	f := newFleet(t)
	failed := writeAtOnce(f, func() {
		f.database.Server.Stop()
		if err := f.database.Server.Start(); err != nil {
			t.Error(err)
		}
	})
	t.Logf("%d writers were told that they failed", failed)
}

func TestCallsOnThreeHostsTakeTurnsAtTheState(t *testing.T) {
	f := newFleet(t)
	var want []string
	var all sync.WaitGroup
	for n := range 15 {
		want = append(want, fmt.Sprintf("%02d", n))
		all.Go(func() {
			r := f.machines()[n%3].Call(fmt.Sprintf("printf '%%02d\\n' %d >> /state/s; cat /package/data", n))
			r.Prints("packaged").Expect(len(r.Warnings) == 0, "no warning, got %v", r.Warnings)
		})
	}
	all.Wait()
	if got := strings.Fields(f.Call("sort /state/s").Exits(0).Out); !slices.Equal(got, want) {
		t.Errorf("want each call's line once, got %q", got)
	}
	if calls := harness.Decode[[]any](f.Postern("calls", "--json").Exits(0)); len(calls) != len(want)+1 {
		t.Errorf("want %d calls on record, got %d", len(want)+1, len(calls))
	}
}
