package policy

import (
	"cmp"
	"slices"
	"sort"
)

// PortRange includes both its ends.
type PortRange struct{ From, To uint16 }

const (
	dnsPort = 53
	maxPort = 65535
)

func webPorts() []PortRange  { return []PortRange{{80, 80}, {443, 443}} }
func everyPort() []PortRange { return []PortRange{{1, maxPort}} }

// noPorts is the Ports of an entry for which ports have no meaning. It matches any number.
func noPorts() []PortRange { return []PortRange{{0, maxPort}} }

// merge sorts ranges and joins those that touch, in place. The other functions
// here take and return lists in this form.
func merge(ranges []PortRange) []PortRange {
	slices.SortFunc(ranges, func(a, b PortRange) int { return cmp.Compare(a.From, b.From) })
	merged := ranges[:0]
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && int(r.From) <= int(merged[last].To)+1 {
			merged[last].To = max(merged[last].To, r.To)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// seek returns the index of the first range that does not end before port.
func seek(ranges []PortRange, port int) int {
	return sort.Search(len(ranges), func(i int) bool { return int(ranges[i].To) >= port })
}

func hasPort(ranges []PortRange, port uint16) bool {
	i := seek(ranges, int(port))
	return i < len(ranges) && ranges[i].From <= port
}

// include adds r to ranges, in place.
func include(ranges []PortRange, r PortRange) []PortRange {
	first := seek(ranges, int(r.From)-1)
	end := first
	for ; end < len(ranges) && int(ranges[end].From) <= int(r.To)+1; end++ {
		r = PortRange{min(r.From, ranges[end].From), max(r.To, ranges[end].To)}
	}
	return slices.Replace(ranges, first, end, r)
}

// subtract returns the ports of ranges that are not in holes.
func subtract(ranges, holes []PortRange) []PortRange {
	if len(holes) == 0 {
		return ranges
	}
	var left []PortRange
	for _, r := range ranges {
		next := int(r.From)
		for i := seek(holes, next); i < len(holes) && holes[i].From <= r.To; i++ {
			if int(holes[i].From) > next {
				left = append(left, PortRange{uint16(next), holes[i].From - 1})
			}
			next = int(holes[i].To) + 1
		}
		if next <= int(r.To) {
			left = append(left, PortRange{uint16(next), r.To})
		}
	}
	return left
}

// reserved returns the ports that no grant opens: the resolver answers on them
// whatever the address.
func reserved(protocol Protocol) []PortRange {
	if protocol == ICMP {
		return nil
	}
	return []PortRange{{dnsPort, dnsPort}}
}
