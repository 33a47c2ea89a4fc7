package firewall

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// The message keeps its released wording: "learned" means resolved and added.
var errFull = errors.New("the run has learned too many addresses (the limit is 65,536 set elements)")

// answer is one address of a name.
type answer struct {
	name string
	addr netip.Addr
}

// additions are the elements for resolved addresses, by the position of their set in the ruleset.
type additions map[int][]policy.Span

// with returns s with the elements for resolved addresses after its own.
func (s set) with(resolved []policy.Span) set {
	s.elements = slices.Concat(s.elements, resolved)
	return s
}

type destination struct {
	addr     netip.Addr
	protocol policy.Protocol
}

// openings is what some DNS answers add to a ruleset. A Firewall has one for all
// that it has added. New answers are worked out in another, which is merged into
// the first once the kernel has accepted its elements.
type openings struct {
	elements additions
	size     int
	open     map[destination][]policy.PortRange
}

func newOpenings() *openings {
	return &openings{elements: additions{}, open: map[destination][]policy.PortRange{}}
}

// add adds the elements that a opens under r and that neither o nor known has
// yet. Two names can share an address, and the kernel refuses overlaps.
func (o *openings) add(r *Ruleset, known *openings, a answer, own bool) error {
	for _, span := range r.network.Learn(a.name, a.addr, own) {
		to := destination{span.First, span.Protocol}
		missing := without(without([]policy.PortRange{span.Ports}, known.open[to]), o.open[to])
		for _, span.Ports = range missing {
			o.open[to] = append(o.open[to], span.Ports)
			o.place(r, span)
		}
		if known.size+o.size > wire.MaxResolved {
			return errFull
		}
	}
	return nil
}

// place puts span into its set.
func (o *openings) place(r *Ruleset, span policy.Span) {
	key := setKey{resolvedKindFor(span.Protocol, span.Ports), span.Protocol, span.First.Is6()}
	i := r.find(key)
	if i < 0 {
		// No grant has a single port: this is what was left of a range.
		key.kind = resolvedRangesKind
		i = r.find(key)
	}
	o.elements[i] = append(o.elements[i], span)
	o.size++
}

func (o *openings) merge(other *openings) {
	o.size += other.size
	for i, spans := range other.elements {
		o.elements[i] = append(o.elements[i], spans...)
	}
	for to, ports := range other.open {
		o.open[to] = append(o.open[to], ports...)
	}
}

// openAll returns what answers open under r.
func openAll(r *Ruleset, answers map[answer]struct{}) (*openings, error) {
	o, nothing := newOpenings(), newOpenings()
	for _, a := range sorted(answers) {
		if err := o.add(r, nothing, a, slices.Contains(r.own, policy.NormalizeAddr(a.addr))); err != nil {
			return nil, err
		}
	}
	return o, nil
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
