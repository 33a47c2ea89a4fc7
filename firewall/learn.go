package firewall

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern/postern/policy"
)

// maxLearned bounds the kernel memory that a command can claim through DNS.
const maxLearned = 65536

var errFull = errors.New("the run has learned too many addresses (the limit is 65,536 set elements)")

// answer is one address of a name.
type answer struct {
	name string
	addr netip.Addr
}

// additions are learned elements, by the position of their set in the ruleset.
type additions map[int][]policy.Span

// with returns s with learned elements after its own.
func (s set) with(learned []policy.Span) set {
	s.elements = slices.Concat(s.elements, learned)
	return s
}

type destination struct {
	addr     netip.Addr
	protocol policy.Protocol
}

// lesson is what some answers add to a ruleset. A live ruleset has one for all
// that it has learned. New answers are worked out in another, which is merged
// into the first once the kernel has taken it.
type lesson struct {
	elements additions
	size     int
	open     map[destination][]policy.PortRange
}

func newLesson() *lesson {
	return &lesson{elements: additions{}, open: map[destination][]policy.PortRange{}}
}

// study adds the elements that a opens under r and that neither l nor known has
// yet. Two names can share an address, and the kernel refuses overlaps.
func (l *lesson) study(r *Ruleset, known *lesson, a answer, own bool) error {
	for _, span := range r.network.Learn(a.name, a.addr, own) {
		to := destination{span.First, span.Protocol}
		missing := without(without([]policy.PortRange{span.Ports}, known.open[to]), l.open[to])
		for _, span.Ports = range missing {
			l.open[to] = append(l.open[to], span.Ports)
			l.place(r, span)
		}
		if known.size+l.size > maxLearned {
			return errFull
		}
	}
	return nil
}

// place puts span into its set.
func (l *lesson) place(r *Ruleset, span policy.Span) {
	key := setKey{learnedKindFor(span.Protocol, span.Ports), span.Protocol, span.First.Is6()}
	i := r.find(key)
	if i < 0 {
		// No grant has a single port: this is what was left of a range.
		key.kind = learnedRangesKind
		i = r.find(key)
	}
	l.elements[i] = append(l.elements[i], span)
	l.size++
}

func (l *lesson) merge(other *lesson) {
	l.size += other.size
	for i, spans := range other.elements {
		l.elements[i] = append(l.elements[i], spans...)
	}
	for to, ports := range other.open {
		l.open[to] = append(l.open[to], ports...)
	}
}

// relearn returns what answers open under r.
func relearn(r *Ruleset, answers map[answer]struct{}) (*lesson, error) {
	l, nothing := newLesson(), newLesson()
	for _, a := range sorted(answers) {
		if err := l.study(r, nothing, a, slices.Contains(r.own, policy.NormalizeAddr(a.addr))); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func sorted(answers map[answer]struct{}) []answer {
	return slices.SortedFunc(maps.Keys(answers), func(a, b answer) int {
		return cmp.Or(a.addr.Compare(b.addr), cmp.Compare(a.name, b.name))
	})
}

// without returns the parts of ranges that no hole covers.
func without(ranges, holes []policy.PortRange) []policy.PortRange {
	for _, hole := range holes {
		var rest []policy.PortRange
		for _, r := range ranges {
			if r.From < hole.From {
				rest = append(rest, policy.PortRange{From: r.From, To: min(r.To, hole.From-1)})
			}
			if r.To > hole.To {
				rest = append(rest, policy.PortRange{From: max(r.From, hole.To+1), To: r.To})
			}
		}
		ranges = rest
	}
	return ranges
}
