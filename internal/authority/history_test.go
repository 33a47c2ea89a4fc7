package authority

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/runner"
)

func all[T any](rows iter.Seq2[T, error]) (list []T) {
	for row, err := range rows {
		list = append(list, must(row, err))
	}
	return list
}

func firstError[T any](rows iter.Seq2[T, error]) error {
	for _, err := range rows {
		return err
	}
	return nil
}

func resultWith(denied ...runner.Denial) runner.Result {
	result := runner.Refusal("r1")
	result.Status, result.ExitCode, result.Network.Denied = runner.Exited, 0, denied
	return result
}

// call records one call that was denied these.
func (f fixture) call(denied ...runner.Denial) {
	session := must(f.start())
	defer session.Close()
	must(0, session.Record(resultWith(denied...)))
}

func (f fixture) callIDs(w Window) (ids []int64) {
	for _, call := range all(f.Calls("", "", w)) {
		ids = append(ids, call.ID)
	}
	return ids
}

func TestACallIsRecordedOnceAndWithoutItsOutput(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{NetworkAccess: Unrestricted})
	session := must(f.start())
	defer session.Close()
	result := resultWith(lookup("a.db.example"))
	result.Stdout.Text, result.Stdout.Bytes = "private", 7
	must(0, session.Record(result))
	must(0, session.Record(result))

	var rows []struct {
		ID                 int64
		Run, NetworkAccess string
		Stdout             map[string]any
	}
	must(0, json.Unmarshal(must(json.Marshal(all(f.Calls("acme", id, Window{})))), &rows))
	if got := fmt.Sprint(rows); got != "[{1 r1 unrestricted map[bytes:7 truncated:false]}]" {
		t.Error(got)
	}
	if denials := must(f.Denials(id)); len(denials) != 1 || denials[0].Count != 1 {
		t.Error(denials)
	}
}

func TestFiltersOfCalls(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	f.call()
	must(f.Remove(id, Change{Actor: admin}))
	if len(all(f.Calls("", id, Window{}))) != 1 || len(all(f.Calls("other", "", Window{}))) != 0 {
		t.Error("a call belongs to its installation, even after that is removed, and to no other workspace")
	}
	f.refused(firstError(f.Calls("", id, Window{After: 1})))
	for _, filter := range [][2]string{{"acne", ""}, {"", "acme/toll"}, {"other", id}, {"\x00\xff", ""}} {
		f.refused(firstError(f.Calls(filter[0], filter[1], Window{})), "NOT_FOUND")
	}
}

func TestAResultReplacesALostRecordButNotTheOtherWay(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	session := must(f.start())
	defer session.Close()
	note := string(must(json.Marshal(session.history.note)))
	findDead := func() {
		must(0, f.transact(t.Context(), recording, func(t tx) error { return t.recordLost(note) }))
	}
	findDead()
	findDead()
	first := all(f.Calls("", "", Window{}))
	must(0, session.Record(resultWith()))
	findDead()
	last := all(f.Calls("", "", Window{}))
	if len(first) != 1 || len(last) != 1 || first[0].Summary().Status != lost || last[0].Summary().Status != "exited" || last[0].ID <= first[0].ID {
		t.Error(first, last)
	}
}

func TestANewWorkspaceDoesNotGetARemovedOnesHistory(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	f.call()
	killed := must(f.start())
	killed.abandoned = true
	killed.Close()
	must(f.Remove(id, Change{Actor: admin}))
	must(f.AsOperator().RemoveWorkspace("root", "acme"))
	time.Sleep(2 * time.Millisecond) // the store's times have milliseconds
	must(f.AddWorkspace("root", "acme", []string{"next"}, nil, nil))
	if calls, audit := all(f.Calls("acme", "", Window{})), all(f.Audit("acme", Window{})); len(calls) != 0 || len(audit) != 1 {
		t.Error(calls, audit)
	}
	if ids := f.callIDs(Window{}); len(ids) != 2 {
		t.Error(ids)
	}
}

func TestWindowsAcrossPages(t *testing.T) {
	f := newFixture(t)
	const rows = 2*pageSize + 2
	must(0, f.transact(context.Background(), writing, func(t tx) error {
		for n := range rows {
			must(0, t.insertCall(callNote{Token: fmt.Sprint(n)}, `{"run":"r"}`))
		}
		return t.exec("UPDATE calls SET at = '2001-01-01T00:00:00.000Z' WHERE id < 8")
	}))
	for w, want := range map[Window][2]int64{
		{}:                              {1, rows},
		{Limit: pageSize}:               {1, pageSize},
		{After: 2}:                      {3, rows},
		{After: 5, Limit: pageSize + 1}: {6, pageSize + 6},
		{Since: time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC), Limit: 1}: {1, 1},
		{Since: time.Date(2001, 1, 1, 0, 0, 1, 0, time.UTC), Limit: 3}: {8, 10},
	} {
		ids := f.callIDs(w)
		if got := [2]int64{ids[0], ids[len(ids)-1]}; got != want || int64(len(ids)) != want[1]-want[0]+1 {
			t.Errorf("%+v: %d rows, %v; want %v", w, len(ids), got, want)
		}
	}
}

func TestAReaderThatResumesMissesNothing(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	const writers, each = 8, 4
	var work sync.WaitGroup
	for range writers {
		work.Go(func() {
			for range each {
				f.call(lookup("a.db.example"))
				must(0, f.Refused(t.Context(), Request{Actor: "a\xff\x00", Installation: id}, refuse("X", "", "no")))
			}
		})
	}
	done := make(chan struct{})
	go func() { work.Wait(); close(done) }()
	var lastCall, lastEntry int64
	for finished := false; !finished; {
		select {
		case <-done:
			finished = true
		default:
		}
		for _, next := range f.callIDs(Window{After: lastCall}) {
			if lastCall++; next != lastCall {
				t.Fatalf("call %d came when %d was due", next, lastCall)
			}
		}
		for _, entry := range all(f.Audit("", Window{After: lastEntry})) {
			if lastEntry++; entry.ID != lastEntry {
				t.Fatalf("entry %d came when %d was due", entry.ID, lastEntry)
			}
		}
	}
	if count := must(f.Denials(id))[0].Count; lastCall != writers*each || count != writers*each || lastEntry != writers*each+4 {
		t.Errorf("%d calls, %d attempts, %d entries", lastCall, count, lastEntry)
	}
}

func TestPruneKeepsTheAuditAndUsesNoIDAgain(t *testing.T) {
	f := newFixture(t)
	f.install(eligible, Change{})
	f.call(lookup("a.db.example"))
	f.call()
	before, later := all(f.Audit("", Window{})), time.Now().Add(time.Hour)
	f.refused(errorOf(f.Prune(admin, later)), "NOT_OPERATOR")
	if p := must(f.AsOperator().Prune("root", time.Now().Add(-time.Hour))); p.Calls+p.Denials != 0 {
		t.Error("recent rows were pruned:", p)
	}
	if p := must(f.AsOperator().Prune("root", later)); p.Calls != 2 || p.Denials != 1 || len(must(f.Denials(id))) != 0 {
		t.Error(p)
	}
	f.call()
	if ids := f.callIDs(Window{}); !slices.Equal(ids, []int64{3}) {
		t.Error(ids)
	}
	after := all(f.Audit("", Window{}))
	if diff := cmp.Diff(before, after[:len(after)-3]); diff != "" || after[len(after)-1].Action != "store.prune" {
		t.Error(diff, after[len(after)-1])
	}
}
