package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

const (
	accessRestricted   = "restricted"
	accessUnrestricted = "unrestricted"

	maxEntries  = 16384
	maxIDLength = 48
)

// placed is a valid entry and where it was written.
type placed struct {
	Entry
	at lazyPlace
	// inManifest exempts a grant from the ceilings.
	inManifest bool
}

func (r *reader) readNetwork(n *document.Node) {
	known := []string{"access", "grants", "deny"}
	if r.onlyGrants {
		known = []string{"grants"}
	}
	fields := r.Fields(n, known...)
	if r.Choice(fields["access"], accessRestricted, accessUnrestricted) == accessUnrestricted {
		r.unrestricted = new(r.lazyPlace(fields["access"]))
	}
	for _, list := range [...]string{"grants", "deny"} {
		items := document.Items(fields[list])
		if len(items) > maxEntries {
			r.check(fields[list], tooManyEntries())
			continue
		}
		if list == "grants" {
			r.grants = slices.Grow(r.grants, len(items))
		}
		for _, item := range items {
			r.readItem(item, list == "deny")
		}
	}
}

func tooManyEntries() *Problem {
	return &Problem{
		Code:    code.TooLarge,
		Message: fmt.Sprintf("the list has more than %d entries", maxEntries),
		Hint:    "use wildcards or CIDR ranges",
	}
}

// readEntry adds a grant or a deny entry, in either form, and returns it. It returns nil if it is not valid.
func (r *reader) readEntry(n *document.Node, deny bool) *placed {
	d, ok := r.readDestination(n, deny)
	if !ok {
		return nil
	}
	return r.add(d, n)
}

// add adds a valid entry that was written at n.
func (r *reader) add(d destination, n *document.Node) *placed {
	d.fillDefaults()
	list := &r.grants
	if d.deny {
		list = &r.deny
	}
	*list = append(*list, placed{Entry: d.Entry, at: r.lazyPlace(n)})
	return &(*list)[len(*list)-1]
}

// readDestination reads an entry in either form, and reports whether it is valid.
func (r *reader) readDestination(n *document.Node, deny bool) (destination, bool) {
	d, before := destination{Entry: Entry{deny: deny}}, len(r.Problems)
	host, ports := n, n
	if n.Kind == document.Map {
		host, ports = r.readLongForm(n, &d)
	} else if text, ok := r.Text(n); ok {
		r.check(n, d.parse(text))
	}
	valid := len(r.Problems) == before && r.checkPorts(n, ports, &d) && (deny || r.checkGuard(host, ports, &d))
	return d, valid
}

// readLongForm returns the nodes that gave the host and the ports.
func (r *reader) readLongForm(n *document.Node, d *destination) (host, ports *document.Node) {
	if c := n.Children; len(c) == 1 && c[0].Kind != document.Map && strings.ContainsAny(c[0].Key, ".:") {
		r.check(n, invalid("write HOST:PORT with no space, and put an IPv6 address in quotes",
			"YAML reads %s as the name of a field, because of the colon after it", document.Quote(c[0].Key)))
		return n, n
	}
	known := []string{"id", "host", "preset", "ports", "protocol", "http"} // readItem has taken a preset
	if !d.deny {
		known = append(known, "git", "binary")
	}
	fields := r.Fields(n, known...)
	host, ports = fields["host"], fields["ports"]

	// A pasted URL may bring a protocol or ports along, but not contradict the fields.
	if host == nil {
		r.Missing(n, "host", "give a name, a wildcard, an address or a CIDR range")
	} else if text, ok := r.Text(host); ok {
		r.check(host, d.parse(text))
	}
	if protocol := Protocol(r.Choice(fields["protocol"], "tcp", "udp", "icmp")); protocol != "" {
		if d.Protocol != "" && d.Protocol != protocol {
			r.check(fields["protocol"], invalid("leave out one of them",
				"the protocol is %s, but the host's scheme means %s", protocol, d.Protocol))
		}
		d.Protocol = protocol
	}
	switch {
	case ports == nil:
		ports = host
	case d.Ports != nil:
		r.check(ports, invalid("leave out one of them", "ports are given both here and in the host"))
	default:
		d.Ports = r.readPorts(ports)
	}
	d.ID = r.readID(fields["id"])
	d.Binary = r.readBinary(fields["binary"], d.Protocol)
	r.readRules(fields, d)
	return host, ports
}

func (r *reader) readID(n *document.Node) string {
	id, ok := r.Text(n)
	if !ok {
		return ""
	}
	stray := func(c rune) bool { return !isLower(c) && !isDigit(c) && c != '-' }
	if len(id) > maxIDLength || !isLower(rune(id[0])) || strings.ContainsFunc(id, stray) {
		r.check(n, invalid("use up to 48 lower-case letters, digits and hyphens, starting with a letter",
			"%s is not an id", document.Quote(id)))
	} else if first := r.ids[id]; first != nil {
		message := fmt.Sprintf("the id %q is already used", id)
		if first.Line > 0 {
			message += fmt.Sprintf(" on line %d", first.Line)
		}
		r.Fail(n, code.DuplicateID, message, "give each entry its own id")
	} else {
		r.ids[id] = n
	}
	return id
}

func (r *reader) readBinary(n *document.Node, protocol Protocol) string {
	binary, ok := r.Text(n)
	switch {
	case !ok:
	case protocol != "" && protocol != TCP:
		r.check(n, invalid("leave it out", "a binary can be enforced only for TCP, not for %s", protocol))
	case !path.IsAbs(binary) || binary == "/":
		r.check(n, invalid("write it like /usr/bin/git or /opt/tool/**",
			"the binary %s is not the absolute path of a file", document.Quote(binary)))
	case strings.Trim(binary, "/*") == "":
		r.check(n, invalid("leave it out to allow every program", "the pattern %s is too wide", document.Quote(binary)))
	case strings.Contains(binary, "*") && len(binary) > maxPatternLength:
		r.check(n, patternTooLong())
	case hasPartialDoubleStar(binary):
		r.check(n, partialDoubleStar(binary))
	case path.Clean(binary) != binary:
		r.check(n, invalid("write "+document.Quote(path.Clean(binary)),
			"the binary's path %s is not normalised", document.Quote(binary)))
	}
	return binary
}

func (r *reader) readPorts(n *document.Node) []PortRange {
	items := document.Items(n)
	if len(items) == 0 {
		r.Fail(n, code.MinItems, "the list of ports is empty", `name a port, write "*" for all, or leave the field out`)
	}
	var ranges []PortRange
	for _, item := range items {
		if item.Kind == document.Map {
			ranges = append(ranges, r.readRange(item))
		} else if text, ok := r.Text(item); ok {
			more, p := parsePorts(text)
			r.check(item, p)
			ranges = append(ranges, more...)
		}
	}
	return ranges
}

func (r *reader) readRange(n *document.Node) PortRange {
	fields := r.Fields(n, "from", "to")
	read := func(name string) uint16 {
		if fields[name] == nil {
			r.Missing(n, name, "write a range like {from: 9000, to: 9010}")
		} else if text, ok := r.Text(fields[name]); ok {
			if port, ok := parsePort(text); ok {
				return port
			}
			r.check(fields[name], notPort(text))
		}
		return 0
	}
	from, to := read("from"), read("to")
	if to != 0 && from > to {
		r.check(fields["to"], reversed(from, to))
	}
	return PortRange{from, to}
}

func (r *reader) checkPorts(entry, ports *document.Node, d *destination) bool {
	if d.Ports == nil {
		d.Ports = d.schemePorts
	}
	if d.Protocol == ICMP && d.Ports != nil {
		return r.check(ports, invalid("leave them out", "ICMP has no ports"))
	}
	if d.Protocol != UDP || d.Ports != nil || d.deny {
		return true
	}
	if entry.Kind == document.Map {
		r.Missing(entry, "ports", "UDP has no default ports")
	} else {
		r.Fail(entry, code.Required, "a UDP grant needs ports", "write it like udp://time.example:123")
	}
	return false
}

// checkGuard refuses a grant of addresses that cannot be reached that way.
func (r *reader) checkGuard(host, ports *document.Node, d *destination) bool {
	const hint = "write it like localhost:5432"
	isRange := func(p PortRange) bool { return p.From != p.To }
	switch g := guardOf(d.Prefix); {
	case g.class == unreachable:
		return r.check(host, invalid("", "%s cannot be granted: %s addresses are never reachable", d.host(), g.kind))
	case g.class != loopback:
		return true
	case !d.isLocalhost():
		return r.check(host, invalid(hint, "%s cannot be granted: of the host's loopback, only localhost can", d.host()))
	case d.Protocol != "" && d.Protocol != TCP:
		return r.check(host, invalid(hint, "localhost can be granted only for TCP"))
	case d.Ports == nil, !r.isCeiling && slices.ContainsFunc(d.Ports, isRange):
		return r.check(ports, invalid(hint, "a grant of localhost needs single ports, as each is then taken inside the sandbox"))
	}
	return true
}

func (d *destination) fillDefaults() {
	switch {
	case d.Ports != nil:
		d.Ports = merge(d.Ports)
	case d.Protocol == ICMP, d.deny && d.Protocol == "":
		d.Ports = noPorts()
		return
	case d.deny:
		d.Ports = everyPort()
	default:
		d.Ports = webPorts()
	}
	if d.Protocol == "" {
		d.Protocol = TCP
	}
}
