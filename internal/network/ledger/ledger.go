// Package ledger keeps the record of one run's flows and denials. The command
// chooses what goes into it, so its size is bounded.
package ledger

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const (
	// maxEntries bounds each of the two lists.
	maxEntries = 1000
	// maxOmitted bounds the fingerprints that tell omitted entries apart. Past
	// it, an omitted entry is counted each time that it occurs.
	maxOmitted = 1 << 16
)

// Flow sums up the connections to one destination.
type Flow struct {
	Host, Address            string
	Port                     int
	Protocol, Grant, Binary  string
	Connections              int
	BytesSent, BytesReceived int64
	Requests                 int
}

// Denial sums up the refusals of one destination for one reason.
type Denial struct {
	Host, Address            string
	Port                     int
	Protocol, Reason, Binary string
	Count                    int
	// Method and Path are set for a request, and Ref for a git push.
	Method, Path, Ref string
}

// Meter counts a flow's bytes without a lock. Sent falls again if some of them turn out not to have arrived.
type Meter struct {
	Sent, Received atomic.Int64
	// Requests counts those that were read and sent on.
	Requests atomic.Int64
}

type flowEntry struct {
	flow  Flow
	meter Meter
}

// Ledger is safe for concurrent use.
type Ledger struct {
	onAllowed func(Flow)
	onDenied  func(Denial)

	mu          sync.Mutex
	flows       []*flowEntry
	flowIndex   map[Flow]*flowEntry
	denials     []Denial
	denialIndex map[Denial]int
	refusals    int
	omitted     int
	seed        maphash.Seed
	seen        map[uint64]struct{}
}

// New returns an empty ledger. The callbacks may be nil. Each is called once
// for every distinct entry that is kept, by the goroutine that records it, so
// they must not block and must be safe for concurrent use.
func New(onAllowed func(Flow), onDenied func(Denial)) *Ledger {
	return &Ledger{
		onAllowed: onAllowed, onDenied: onDenied,
		flowIndex: map[Flow]*flowEntry{}, denialIndex: map[Denial]int{},
		seed: maphash.MakeSeed(), seen: map[uint64]struct{}{},
	}
}

// Allow records one connection, ignoring the counts in flow, and returns the
// meter for its bytes.
func (l *Ledger) Allow(flow Flow) *Meter {
	flow.Connections, flow.BytesSent, flow.BytesReceived = 0, 0, 0
	l.mu.Lock()
	entry, known := l.flowIndex[flow]
	if !known {
		if len(l.flows) == maxEntries {
			l.omit(maphash.Comparable(l.seed, flow))
			l.mu.Unlock()
			return new(Meter)
		}
		entry = &flowEntry{flow: flow}
		l.flowIndex[flow] = entry
		l.flows = append(l.flows, entry)
	}
	entry.flow.Connections++
	flow = entry.flow
	l.mu.Unlock()
	if !known && l.onAllowed != nil {
		l.onAllowed(flow)
	}
	return &entry.meter
}

// Deny records one refusal, ignoring the count in denial.
func (l *Ledger) Deny(denial Denial) {
	denial.Count = 0
	l.mu.Lock()
	l.refusals++
	i, known := l.denialIndex[denial]
	if !known {
		i = len(l.denials)
		if i == maxEntries {
			l.omit(maphash.Comparable(l.seed, denial))
			l.mu.Unlock()
			return
		}
		l.denialIndex[denial] = i
		l.denials = append(l.denials, denial)
	}
	l.denials[i].Count++
	denial = l.denials[i]
	l.mu.Unlock()
	if !known && l.onDenied != nil {
		l.onDenied(denial)
	}
}

func (l *Ledger) omit(fingerprint uint64) {
	if _, seen := l.seen[fingerprint]; seen {
		return
	}
	l.omitted++
	if len(l.seen) < maxOmitted {
		l.seen[fingerprint] = struct{}{}
	}
}

// Report returns both lists, never nil, in order of first occurrence, and the
// number of entries that did not fit.
func (l *Ledger) Report() (allowed []Flow, denied []Denial, omitted int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	allowed = make([]Flow, len(l.flows))
	for i, entry := range l.flows {
		allowed[i] = entry.flow
		allowed[i].BytesSent = entry.meter.Sent.Load()
		allowed[i].BytesReceived = entry.meter.Received.Load()
		allowed[i].Requests = int(entry.meter.Requests.Load())
	}
	return allowed, append([]Denial{}, l.denials...), l.omitted
}

// Denials returns the number of refusals so far, repeats and omitted ones
// included.
func (l *Ledger) Denials() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusals
}
