package importer

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// admitFlag asks admission about one value.
func admitFlag(name, value string) (*policy.Policy, policy.Report) {
	return policy.Admit(policy.Input{Flags: []policy.Flag{{Name: name, Value: value}}})
}

// admitGrant returns a destination in the short form, normalised. One that is
// well formed but that postern does not grant is a warning, and not an error.
func (c *converter) admitGrant(n *document.Node, destination string) (policy.Entry, bool) {
	if !c.charge(n, destination) {
		return policy.Entry{}, false
	}
	admitted, report := admitFlag("allow", destination)
	if admitted != nil {
		for _, w := range report.Warnings {
			c.warn(n, w.Message, w.Hint)
		}
		return admitted.Network.Grants()[0], true
	}
	p := report.Errors[0]
	host, _, _ := strings.Cut(destination, ":")
	if wellFormed, _ := admitFlag("deny", destination); wellFormed != nil || strings.Contains(host, "*") {
		c.warn(n, "left out: "+p.Message, p.Hint)
	} else {
		c.Fail(n, p.Code, p.Message, p.Hint)
	}
	return policy.Entry{}, false
}

func (c *converter) allow(n *document.Node, destination string) bool {
	e, ok := c.admitGrant(n, destination)
	if ok {
		c.add(n, &c.grants, "grants", scalar(e.String()))
	}
	return ok
}

// forbid fails on what it cannot translate: without it, the policy would be wider.
func (c *converter) forbid(n *document.Node, destination string) {
	if c.tooLarge {
		return
	}
	admitted, report := admitFlag("deny", destination)
	if admitted == nil {
		c.Fail(n, report.Errors[0].Code, report.Errors[0].Message, report.Errors[0].Hint)
		return
	}
	c.add(n, &c.deny, "deny entries", scalar(admitted.Network.Deny()[0].String()))
}

// add appends an item that n led to, unless the list has it. kind is what messages call the list's items.
func (c *converter) add(n *document.Node, list *[]string, kind, item string) {
	key := kind + " " + item
	if c.charge(n, item) && !c.seen[key] && !c.exceeds(n, len(*list)+1, mostEntries, kind) {
		*list, c.seen[key] = append(*list, item), true
	}
}

func (c *converter) closeNetwork() { c.unrestricted, c.grants = false, nil }

// longForm writes a TCP grant. The id and the binary may be empty.
func longForm(e policy.Entry, id, binary string) string {
	if id == "" && binary == "" {
		return scalar(e.String())
	}
	var ports []string
	for _, r := range e.Ports {
		if r.From == r.To {
			ports = append(ports, strconv.Itoa(int(r.From)))
		} else {
			ports = append(ports, fmt.Sprintf("%d-%d", r.From, r.To))
		}
	}
	text := "host: " + scalar(cmp.Or(e.Name, e.Label())) + ", ports: [" + strings.Join(ports, ", ") + "]"
	if id != "" {
		text = "id: " + scalar(id) + ", " + text
	}
	if binary != "" {
		text += ", binary: " + scalar(binary)
	}
	return "{" + text + "}"
}

// checkField asks admission about one field of a grant's long form.
func (c *converter) checkField(n *document.Node, field, value string) bool {
	text := fmt.Sprintf("network: {grants: [{host: a.example, %s: %s}]}", field, scalar(value))
	_, report := policy.Admit(policy.Input{File: &policy.Source{Data: []byte(text)}})
	for _, p := range report.Errors {
		c.Fail(n, p.Code, p.Message, p.Hint)
	}
	return report.Valid
}

// host returns a bare host, ready for ports to follow. Our schemes and port
// lists mean nothing in the source, so they must not come to grant anything.
func (c *converter) host(n *document.Node, text string) (string, bool) {
	if p, ok := prefixOf(text); ok {
		return bracket(p), true
	}
	if strings.ContainsAny(text, ":/") {
		c.Fail(n, code.InvalidValue, "expected a host name or an address, with no scheme or path", "write it like example.com")
		return "", false
	}
	return text, true
}

func (c *converter) port(n *document.Node, text string) (int, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		c.Fail(n, code.InvalidValue, document.Quote(text)+" is not a port", "ports go from 1 to 65535")
		return 0, false
	}
	return int(port), true
}

// prefixOf reads an address or a CIDR range.
func prefixOf(text string) (netip.Prefix, bool) {
	text = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	p, err := netip.ParsePrefix(text)
	return p.Masked(), err == nil
}

func bracket(p netip.Prefix) string {
	if p.Addr().Is6() {
		return "[" + p.String() + "]"
	}
	return p.String()
}

// anyDepth translates a wildcard of a format in which *.d has any number of labels.
func anyDepth(host string) string {
	if strings.HasPrefix(host, "*.") {
		return "*" + host
	}
	return host
}

// foreignWildcard reports our **.d in a format that gives it no meaning.
func (c *converter) foreignWildcard(n *document.Node, host string) bool {
	foreign := strings.HasPrefix(host, "**")
	if foreign {
		c.Fail(n, code.InvalidValue, "this format has no ** wildcard", `write it like "*.d.example"`)
	}
	return foreign
}

// ownLoopback reports a container's loopback, which as a grant would open the host's.
func (c *converter) ownLoopback(n *document.Node, e policy.Entry) bool {
	loopback := e.Prefix.Addr().IsLoopback()
	if loopback {
		c.warn(n, "loopback is left out: the sandbox has its own, which needs no grant", "for the host's: --allow "+e.String())
	}
	return loopback
}
