package importer

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// parseGrant reads a destination in the short form. One that is well formed but
// that postern does not grant is a warning, and not an error.
func (c *converter) parseGrant(n *document.Node, destination string) (policy.Entry, bool) {
	if !c.charge(n, destination) {
		return policy.Entry{}, false
	}
	grant, _, err := policy.ParseEntry(destination, false)
	p, refused := errors.AsType[policy.Problem](err)
	if !refused {
		_, report := grant.Normalize()
		for _, w := range report.Warnings {
			c.warn(n, w.Message, w.Hint)
		}
		return grant, true
	}
	host, _, _ := strings.Cut(destination, ":")
	if _, _, err := policy.ParseEntry(destination, true); err == nil || strings.Contains(host, "*") {
		c.warn(n, "left out: "+p.Message, p.Hint)
	} else {
		c.Fail(n, p.Code, p.Message, p.Hint)
	}
	return policy.Entry{}, false
}

func (c *converter) allow(n *document.Node, destination string) bool {
	e, ok := c.parseGrant(n, destination)
	if ok {
		c.addGrant(n, e)
	}
	return ok
}

// forbid fails on what it cannot translate: without it, the policy would be wider.
func (c *converter) forbid(n *document.Node, destination string) {
	if c.tooLarge {
		return
	}
	e, _, err := policy.ParseEntry(destination, true)
	if p, refused := errors.AsType[policy.Problem](err); refused {
		c.Fail(n, p.Code, p.Message, p.Hint)
	} else if c.isNew(n, "deny entries", len(c.deny), string(e.JSON())) {
		c.deny = append(c.deny, e)
	}
}

func (c *converter) addGrant(n *document.Node, e policy.Entry) {
	if c.isNew(n, "grants", len(c.grants), string(e.JSON())) {
		c.grants = append(c.grants, e)
	}
}

// isNew records an item that n led to, and reports whether it is new to a list
// of that length and fits in it. kind is what messages call the list's items.
func (c *converter) isNew(n *document.Node, kind string, length int, item string) bool {
	key := kind + " " + item
	if !c.charge(n, item) || c.seen[key] || c.exceeds(n, length+1, mostEntries, kind) {
		return false
	}
	c.seen[key] = true
	return true
}

// closeNetwork takes back every grant, and the warnings about the list that they came from.
func (c *converter) closeNetwork(list *document.Node) {
	c.unrestricted, c.grants = false, nil
	c.retract(list)
}

// checkField reports at n the problems of one field of a grant, whose other fields may be missing.
func (c *converter) checkField(n *document.Node, field string, grant policy.Entry) bool {
	before := len(c.Problems)
	_, report := grant.Normalize()
	for _, p := range report.Errors {
		if p.Path == "/"+field {
			c.Fail(n, p.Code, p.Message, p.Hint)
		}
	}
	return len(c.Problems) == before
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
