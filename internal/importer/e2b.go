package importer

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/document"
)

// e2b reads sandbox options. There allow beats deny and here deny wins, so the
// allowed ranges are cut out of the denied ones.
func (c *converter) e2b(root *document.Node) {
	top, others := c.fields(root, "allow_internet_access", "network", "timeout", "timeoutMs",
		"template", "templateID", "metadata", "envs", "envVars", "secure", "autoPause", "autoResume", "lifecycle", "mcp",
		"apiKey", "domain", "debug", "requestTimeoutMs", "volumeMounts")
	f, more := c.fields(top["network"], "allowOut", "denyOut", "allowPublicTraffic", "maskRequestHost", "egressProxy", "rules")
	c.e2bTimeout(top["timeout"], "s")
	c.e2bTimeout(top["timeoutMs"], "ms")

	var allowed []netip.Prefix
	for _, n := range document.Items(f["allowOut"]) {
		if p, ok := prefixOf(strings.TrimSpace(n.Text)); ok {
			allowed = append(allowed, p)
		}
	}
	everything := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	closed := c.Choice(top["allow_internet_access"], "true", "false") == "false"
	for _, n := range document.Items(f["denyOut"]) {
		p, _ := prefixOf(strings.TrimSpace(n.Text))
		closed = closed || p == everything
	}
	c.unrestricted = !closed || slices.Contains(allowed, everything)
	if closed && c.unrestricted {
		c.forbid(root, "::/0") // only IPv4 was allowed again
	}
	for _, n := range document.Items(f["denyOut"]) {
		c.e2bDeny(n, allowed)
	}
	for _, n := range document.Items(f["allowOut"]) {
		c.e2bAllow(n)
	}

	if n := f["allowPublicTraffic"]; given(n) {
		c.warn(n, "allowPublicTraffic has no effect: nothing can connect in", "")
	}
	if n := f["rules"]; given(n) {
		c.warn(n, "rules are not applied: postern does not rewrite headers", "pass credentials with --secret")
	}
	if n := f["egressProxy"]; given(n) {
		c.warn(n, "every destination is left out: a policy cannot send traffic through egressProxy", "remove it, import again and run with --upstream-proxy")
		c.closeNetwork()
	}
	// The default is open, so even at the top a misspelt field could widen.
	if c.unknown(append(others, more...), "every destination is left out") {
		c.closeNetwork()
	}
}

func (c *converter) e2bTimeout(n *document.Node, unit string) {
	if text, ok := c.Text(n); ok {
		if admitted, _ := admitFlag("timeout", text+unit); admitted != nil && n.Kind == document.Number {
			c.timeout = admitted.Limits.Timeout.String()
		} else {
			c.Fail(n, document.InvalidValue, "the timeout is not a positive number", "")
		}
	}
}

func (c *converter) e2bDeny(n *document.Node, allowed []netip.Prefix) {
	text, ok := c.Text(n)
	p, isAddress := prefixOf(text)
	if ok && !isAddress {
		c.Fail(n, document.InvalidValue, document.Quote(text)+" is not an address or a CIDR range", "denyOut takes no names")
	} else if ok && c.unrestricted {
		for _, rest := range without(p, allowed) {
			c.forbid(n, rest.String())
		}
	}
}

func (c *converter) e2bAllow(n *document.Node) {
	host, ok := c.Text(n)
	if !ok || c.foreignWildcard(n, host) {
		return
	}
	p, isAddress := prefixOf(host)
	switch host, ok = c.host(n, host); {
	case !ok, isAddress && c.unrestricted && p.Bits() == 0:
	case isAddress:
		if c.allow(n, host+":*") {
			c.allow(n, "udp://"+host+":*")
			c.allow(n, "icmp://"+host)
		}
	case c.allow(n, anyDepth(host)) && len(c.deny) > 0:
		c.warn(n, document.Quote(host)+" stays denied where it resolves into denyOut: here deny wins", "add its addresses to allowOut")
	}
}

// without returns the parts of p that lie in none of holes.
func without(p netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	var inside []netip.Prefix
	for _, hole := range holes {
		if !hole.Overlaps(p) {
			continue
		}
		if hole.Bits() <= p.Bits() {
			return nil
		}
		inside = append(inside, hole)
	}
	if inside == nil {
		return []netip.Prefix{p}
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return append(without(netip.PrefixFrom(p.Addr(), p.Bits()+1), inside), without(netip.PrefixFrom(upper, p.Bits()+1), inside)...)
}
