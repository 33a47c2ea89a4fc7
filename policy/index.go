package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// hostKey is an entry's host, cut so that a look-up needs no new string.
type hostKey struct{ stars, name string }

// index finds the entries that match a host, at a cost that depends on the
// host's labels or bits and not on the number of entries.
type index struct {
	entries  []Entry
	names    map[hostKey][]*Entry
	prefixes map[netip.Prefix][]*Entry
	lengths  []int // of the prefixes, longest first
}

func newIndex(entries []Entry) index {
	x := index{
		entries:  entries,
		names:    make(map[hostKey][]*Entry, len(entries)),
		prefixes: make(map[netip.Prefix][]*Entry),
	}
	for i := range entries {
		e := &entries[i]
		if e.Name != "" {
			stars, name := cutWildcard(e.Name)
			key := hostKey{stars, name}
			x.names[key] = append(x.names[key], e)
			continue
		}
		x.prefixes[e.Prefix] = append(x.prefixes[e.Prefix], e)
		if !slices.Contains(x.lengths, e.Prefix.Bits()) {
			x.lengths = append(x.lengths, e.Prefix.Bits())
		}
	}
	slices.Sort(x.lengths)
	slices.Reverse(x.lengths)
	return x
}

// matching returns the entries for addr and then those for name, each from the
// most specific to the least. Either may be missing.
func (x *index) matching(name string, addr netip.Addr) []*Entry {
	return x.covering(name, single(addr))
}

// covering is matching for a whole wildcard or prefix: it returns the entries
// that match all that these do.
func (x *index) covering(pattern string, p netip.Prefix) []*Entry {
	var found []*Entry
	for _, bits := range x.lengths {
		if bits <= p.Bits() {
			found = append(found, x.prefixes[netip.PrefixFrom(p.Addr(), bits).Masked()]...)
		}
	}
	stars, name := cutWildcard(pattern)
	if stars == "" {
		found = append(found, x.names[hostKey{"", name}]...)
		_, name, _ = strings.Cut(name, ".")
	}
	if stars != "**." {
		found = append(found, x.names[hostKey{"*.", name}]...)
	}
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		found = append(found, x.names[hostKey{"**.", name}]...)
	}
	return found
}
