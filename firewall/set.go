package firewall

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
)

// maxComment is below the 128 bytes that nft reads back.
const maxComment = 96

// kind is what a set is for.
type kind int

const (
	deniedKind kind = iota
	resolvedKind
	resolvedRangesKind
	grantedKind
	guardedKind
)

// purpose is a kind's name, with the comment and the target of its rule.
type purpose struct{ name, comment, chain string }

func (k kind) about() purpose {
	return [...]purpose{
		deniedKind: {"denied", "a deny entry wins over every grant", denied},
		// The sets of resolved addresses keep their released names.
		resolvedKind:       {"learned", "address of a granted name", granted},
		resolvedRangesKind: {"learned_ranges", "address of a granted name", granted},
		grantedKind:        {"granted", "granted address", granted},
		guardedKind:        {"guarded", "not a public address", denied},
	}[k]
}

func resolvedKindFor(p policy.Protocol, ports policy.PortRange) kind {
	if p == policy.ICMP || ports.From == ports.To {
		return resolvedKind
	}
	return resolvedRangesKind
}

// setKey tells the sets of a ruleset apart. The protocol could be a field of the
// elements instead, but nft 1.0.6 compiles "meta l4proto" in a set of ranges to
// something that newer kernels refuse, so the printed ruleset would not load.
type setKey struct {
	kind     kind
	protocol policy.Protocol
	ipv6     bool
}

// set holds disjoint elements: address . port for TCP and UDP, else addresses.
type set struct {
	setKey
	elements []policy.Span
}

func (s set) name(generation int) string {
	name := s.kind.about().name
	if s.protocol != "" {
		name += "_" + string(s.protocol)
	}
	if s.ipv6 {
		name += "_ipv6"
	} else {
		name += "_ipv4"
	}
	if generation > 0 {
		name += "_update" + strconv.Itoa(generation)
	}
	return name
}

func (s set) hasPorts() bool { return s.protocol == policy.TCP || s.protocol == policy.UDP }

// hasRanges is false for the one kind that is a hash table. Adding to that is
// cheap, where the kernel copies a whole set of ranges for each transaction.
func (s set) hasRanges() bool { return s.kind != resolvedKind }

func (s set) keyType() nftables.SetDatatype {
	address := nftables.TypeIPAddr
	if s.ipv6 {
		address = nftables.TypeIP6Addr
	}
	if !s.hasPorts() {
		return address
	}
	return nftables.MustConcatSetType(address, nftables.TypeInetService)
}

// encode returns elements of s as the kernel takes them.
func (s set) encode(spans []policy.Span) []nftables.SetElement {
	elements := make([]nftables.SetElement, 0, len(spans))
	for _, span := range spans {
		element := nftables.SetElement{Key: s.key(span.First, span.Ports.From), Comment: comment(span.Entries)}
		if s.hasRanges() && s.hasPorts() {
			element.KeyEnd = s.key(span.Last, span.Ports.To)
		}
		elements = append(elements, element)
		// A range of addresses alone ends with an element for the first one past it.
		if past := span.Last.Next(); s.hasRanges() && !s.hasPorts() && past.IsValid() {
			elements = append(elements, nftables.SetElement{Key: past.AsSlice(), IntervalEnd: true})
		}
	}
	return elements
}

func (s set) key(addr netip.Addr, port uint16) []byte {
	if !s.hasPorts() {
		return addr.AsSlice()
	}
	// Each field fills whole registers of four bytes.
	return append(binary.BigEndian.AppendUint16(addr.AsSlice(), port), 0, 0)
}

// transport returns a protocol's number, and its name in nft.
func transport(p policy.Protocol, ipv6 bool) (byte, string) {
	switch {
	case p == policy.TCP:
		return unix.IPPROTO_TCP, "tcp"
	case p == policy.UDP:
		return unix.IPPROTO_UDP, "udp"
	case ipv6:
		return unix.IPPROTO_ICMPV6, "icmpv6"
	default:
		return unix.IPPROTO_ICMP, "icmp"
	}
}

// comment names the entries behind an element. nft has no escapes, so whatever
// could end the string or disturb a terminal is replaced.
func comment(entries []string) string {
	text := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || strings.ContainsRune(`"\$`, r) {
			return '?'
		}
		return r
	}, strings.Join(entries[:min(len(entries), maxComment)], ", "))
	if len(text) > maxComment {
		return text[:maxComment-3] + "..."
	}
	return text
}
