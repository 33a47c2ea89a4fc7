package policy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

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

// Entry is a grant or a deny entry, normalised.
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
	// Binary, if set, limits a grant to one executable and its descendants.
	Binary string

	// deny matters to the short form, where no ports has two meanings.
	deny bool
	// packaged marks a grant that a package gave itself.
	packaged bool
}

// Label names the entry in a result: its ID, or else its host.
func (e Entry) Label() string {
	if e.ID != "" {
		return e.ID
	}
	return e.host()
}

// String returns the short form, which has no room for ID and Binary.
func (e Entry) String() string {
	host := e.host()
	switch {
	case e.Protocol == ICMP:
		return "icmp://" + host
	case e.Protocol == "", e.Protocol == TCP && !e.deny && !e.isLocalhost() && slices.Equal(e.Ports, webPorts()):
		return host
	case e.Prefix.Addr().Is6():
		host = "[" + host + "]"
	}
	if e.Protocol == UDP {
		host = "udp://" + host
	}
	return host + ":" + strings.Join(e.portTexts(), ",")
}

func (e Entry) host() string {
	switch {
	case e.Name != "":
		return e.Name
	case e.isLocalhost():
		return localhostName
	case e.Prefix.IsSingleIP():
		return e.Prefix.Addr().String()
	}
	return e.Prefix.String()
}

func (e Entry) isLocalhost() bool { return e.Prefix == netip.PrefixFrom(localhost(), 32) }

func (e Entry) portTexts() []string {
	var texts []string
	for _, r := range e.Ports {
		from, to := int(r.From), int(r.To)
		switch {
		case from == to, e.isLocalhost() && !e.deny:
			// A grant of localhost takes no ranges, though its ports may have merged.
			for port := from; port <= to; port++ {
				texts = append(texts, strconv.Itoa(port))
			}
		case from <= 1 && to == maxPort:
			texts = append(texts, "*")
		default:
			texts = append(texts, strconv.Itoa(from)+"-"+strconv.Itoa(to))
		}
	}
	return texts
}

func (e Entry) carries(protocol Protocol) bool { return e.Protocol == "" || e.Protocol == protocol }
