package policy

import (
	"iter"
	"net/netip"
	"slices"
	"sort"
)

// Span is a box of addresses and ports, as a packet filter wants it.
type Span struct {
	First, Last netip.Addr
	Protocol    Protocol
	Ports       PortRange
	// Entries holds the labels of the entries behind the span. Where entries
	// overlap, the widest host and then the first written gets the credit.
	Entries []string
}

// Spans returns the address entries as two lists of disjoint boxes, with the
// NAT64 and 6to4 forms of the IPv4 ones. A filter must try denied first.
//
// The granted list has the guard applied, given the host's own addresses. It
// leaves out loopback and port 53, and ignores binaries. A filter sees no
// requests, so a grant with rules opens its ports and a deny entry with rules closes none.
func (n *Network) Spans(own []netip.Addr) (denied, granted []Span) {
	closing := n.deny.entries
	if n.hasRules {
		closing = slices.DeleteFunc(slices.Clone(closing), Entry.hasRules)
	}
	if entries := addresses(withLocalNAT64(closing, n.grants.entries)); len(entries) > 0 {
		denied = clip(boxes(entries), divide(nil, func(netip.Addr) guard { return guard{} }), public)
	}
	entries := addresses(n.filteredGrants())
	if len(entries) == 0 {
		return denied, nil
	}
	// A wide grant hides a narrow one only where the guard lets it through, so
	// each class is laid out by itself.
	all := regions(own)
	for _, c := range [...]class{public, private} {
		reaching := slices.DeleteFunc(slices.Clone(entries), func(e *Entry) bool { return !e.reaches(c) })
		granted = append(granted, clip(boxes(reaching), all, c)...)
	}
	var singles []*Entry
	for i, e := range entries {
		addr := e.Prefix.Addr()
		if e.Prefix.IsSingleIP() && (i == 0 || entries[i-1].Prefix != e.Prefix) && from(all, addr)[0].class == sensitive {
			singles = append(singles, n.reaching(target{addr: addr, class: sensitive})...)
		}
	}
	return denied, append(granted, clip(boxes(singles), all, sensitive)...)
}

// Learn returns the disjoint boxes that name grants open when name resolves to
// addr. Deny entries and the guard are applied, and binaries and rules are ignored.
// Despite its name, it has nothing to do with the learn flag.
func (n *Network) Learn(name string, addr netip.Addr, own bool) []Span {
	if !addr.IsValid() {
		return nil
	}
	t := newTarget(name, addr, own)
	if n.standIns.Contains(addr) {
		t = target{name: name}
	}
	grants := slices.DeleteFunc(n.reaching(t), func(e *Entry) bool { return e.Name == "" })
	deny := slices.DeleteFunc(n.denying(t), (*Entry).hasRules)
	addr = addr.Unmap().WithZone("")

	var spans []Span
	for _, protocol := range protocols() {
		taken := reserved(protocol)
		for _, e := range slices.Concat(deny, grants) {
			if !e.appliesTo(protocol) {
				continue
			}
			for _, ports := range subtract(e.Ports, taken) {
				taken = include(taken, ports)
				if !e.deny {
					spans = append(spans, Span{addr, addr, protocol, ports, []string{e.Label()}})
				}
			}
		}
	}
	return spans
}

// Guarded returns the disjoint ranges of both families that are not public,
// given the host's own addresses. Each has only First, Last and, as its one
// entry, the kind of address.
func Guarded(own []netip.Addr) []Span {
	var spans []Span
	for _, r := range regions(own) {
		if r.class != public {
			spans = appendForms(spans, Span{First: r.first, Last: r.last, Entries: []string{r.kind}})
		}
	}
	slices.SortFunc(spans, func(a, b Span) int { return a.First.Compare(b.First) })
	return spans
}

// addresses returns the address entries, each after those that contain it.
func addresses(all []Entry) []*Entry {
	var entries []*Entry
	for i := range all {
		if all[i].Name == "" {
			entries = append(entries, &all[i])
		}
	}
	slices.SortStableFunc(entries, func(a, b *Entry) int { return a.Prefix.Compare(b.Prefix) })
	return entries
}

// boxes makes sorted address entries disjoint. Prefixes either nest or are
// apart, so each keeps its addresses whole and gives up only the ports that the
// entries around it have taken.
func boxes(entries []*Entry) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for _, protocol := range protocols() {
			var around nest
			for _, e := range entries {
				if !e.appliesTo(protocol) {
					continue
				}
				ports := e.Ports
				if !e.deny {
					ports = subtract(ports, reserved(protocol))
				}
				last, labels := lastOf(e.Prefix), []string{e.Label()}
				for _, free := range around.claim(e.Prefix, ports) {
					if !yield(Span{e.Prefix.Addr(), last, protocol, free, labels}) {
						return
					}
				}
			}
		}
	}
}

// nest is a chain of prefixes, the widest first, with the ports of each.
type nest []layer

type layer struct {
	prefix netip.Prefix
	taken  []PortRange
}

// claim moves to p, takes ports there, and returns those that were still free.
func (n *nest) claim(p netip.Prefix, ports []PortRange) []PortRange {
	layers := slices.DeleteFunc(*n, func(l layer) bool { return !within(p, l.prefix) })
	if len(layers) == 0 || layers[len(layers)-1].prefix != p {
		layers = append(layers, layer{prefix: p})
	}
	*n = layers
	free := ports
	for _, l := range slices.Backward(layers) {
		free = subtract(free, l.taken)
	}
	innermost := &layers[len(layers)-1]
	for _, r := range ports {
		innermost.taken = include(innermost.taken, r)
	}
	return free
}

// from returns the regions that do not end before addr.
func from(all []region, addr netip.Addr) []region {
	return all[sort.Search(len(all), func(i int) bool { return !all[i].last.Less(addr) }):]
}

// clip returns the parts of boxes that lie in regions of class c.
func clip(boxes iter.Seq[Span], all []region, c class) []Span {
	var spans []Span
	for box := range boxes {
		for _, r := range from(all, box.First) {
			if box.Last.Less(r.first) {
				break
			}
			if r.class != c {
				continue
			}
			part := box
			if part.First.Less(r.first) {
				part.First = r.first
			}
			if r.last.Less(part.Last) {
				part.Last = r.last
			}
			spans = appendForms(spans, part)
		}
	}
	return spans
}

// appendForms appends s and, if it is IPv4, its forms inside IPv6.
func appendForms(spans []Span, s Span) []Span {
	spans = append(spans, s)
	if s.First.Is4() {
		for _, embedding := range embeddings() {
			form := s
			form.First, form.Last = embed(embedding, s.First).Addr(), lastOf(embed(embedding, s.Last))
			spans = append(spans, form)
		}
	}
	return spans
}
