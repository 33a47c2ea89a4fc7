package ledger

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEntriesAreSummed(t *testing.T) {
	var calls atomic.Int32
	l := New(func(Flow) { calls.Add(1) }, func(Denial) { calls.Add(1) })
	var writers sync.WaitGroup
	for range 50 {
		writers.Go(func() {
			meter := l.Allow(Flow{Host: "a.test", Port: 443})
			meter.Sent.Add(1)
			meter.Received.Add(2)
			l.Deny(Denial{Host: "b.test"})
		})
	}
	writers.Wait()
	allowed, denied, omitted := l.Report()
	want := []any{
		[]Flow{{Host: "a.test", Port: 443, Connections: 50, BytesSent: 50, BytesReceived: 100}},
		[]Denial{{Host: "b.test", Count: 50}},
		0, 50, int32(2),
	}
	if diff := cmp.Diff(want, []any{allowed, denied, omitted, l.Denials(), calls.Load()}); diff != "" {
		t.Error(diff)
	}
}

func TestListsAreBounded(t *testing.T) {
	calls := 0
	l := New(nil, func(Denial) { calls++ })
	for range 2 {
		for port := range maxEntries + 5 {
			l.Allow(Flow{Port: port}).Sent.Add(1)
			l.Deny(Denial{Port: port})
		}
	}
	allowed, denied, omitted := l.Report()
	got := []int{len(allowed), len(denied), calls, omitted, denied[0].Count}
	if diff := cmp.Diff([]int{maxEntries, maxEntries, maxEntries, 10, 2}, got); diff != "" {
		t.Error(diff)
	}
}
