package policy

import "net/netip"

// Protocol is a way to reach a destination.
type Protocol string

// The protocols that can be granted, and DNS, which is a look-up of a name and
// appears only in a [Request].
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	ICMP Protocol = "icmp"
	DNS  Protocol = "dns"
)

func protocols() [3]Protocol { return [...]Protocol{TCP, UDP, ICMP} }

// Entry is a grant or a deny entry. Those that this package returns are
// normalised, as the fields describe. One that is built by hand is a grant, and
// [Entry.Normalize] checks it.
type Entry struct {
	// ID is as it was written, and may be empty.
	ID string
	// Name is "a.example", "*.d.example" or "**.d.example", or empty in an
	// address entry.
	Name string
	// Prefix is valid in an address entry. IPv4 inside IPv6 is stored as IPv4,
	// and localhost as 127.0.0.1/32.
	Prefix netip.Prefix
	// Protocol is empty in a deny entry that covers every port and protocol.
	Protocol Protocol
	// Ports is sorted and merged. It is 0-65535 for ICMP and for no protocol.
	Ports []PortRange
	// Binary, if set, limits a grant to one executable, or those that a pattern matches, and their descendants.
	Binary string
	// HTTP and Git, if either is set, limit the entry to the requests that one of their rules picks.
	// Only a grant can have Git.
	HTTP []HTTPRule
	Git  []GitRule

	// deny marks a deny entry, whose default is every port and not 80 and 443.
	deny bool
	// packaged marks a grant from a package's manifest, which reaches only public addresses.
	packaged bool
}

// Label names the entry in a result: its ID, or else its host.
func (e Entry) Label() string {
	if e.ID != "" {
		return e.ID
	}
	return e.host()
}

func (e Entry) host() string {
	switch {
	case e.Name != "", !e.Prefix.IsValid():
		return e.Name
	case e.isLocalhost():
		return localhostName
	case e.Prefix.IsSingleIP():
		return e.Prefix.Addr().String()
	}
	return e.Prefix.String()
}

func (e Entry) isLocalhost() bool { return e.Prefix == netip.PrefixFrom(localhost(), 32) }

func (e Entry) appliesTo(protocol Protocol) bool { return e.Protocol == "" || e.Protocol == protocol }
