package importer

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// E2B drops traffic to these ranges before it reads allowOut.
const (
	e2bPrivate = "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7"
	e2bBlocked = e2bPrivate + " 0.0.0.0/8 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 ::1/128 fe80::/10"
)

// e2b reads sandbox options. There allow beats deny and here deny wins, so the
// allowed ranges are cut out of the denied ones.
func (c *converter) e2b(root *document.Node) {
	top, others := c.fields(root, "allow_internet_access", "network", "timeout", "timeoutMs",
		"template", "templateID", "metadata", "envs", "envVars", "secure", "autoPause", "autoResume", "lifecycle", "mcp",
		"apiKey", "domain", "debug", "requestTimeoutMs", "volumeMounts", "autoPauseMemory", "iam")
	network := top["network"]
	// The network object is also kept by itself, as E2B's call to update a sandbox takes it.
	if network == nil && (len(top) == 0 || len(top) == 1 && top["allow_internet_access"] != nil) && len(others) > 0 {
		network, others = root, nil
	}
	f, more := c.fields(network, "allowOut", "denyOut", "allowPublicTraffic", "maskRequestHost", "egressProxy", "rules")
	more = slices.DeleteFunc(more, func(n *document.Node) bool { return n == top["allow_internet_access"] })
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
	holes := outermost(allowed)
	for _, n := range document.Items(f["denyOut"]) {
		c.e2bDeny(n, holes)
	}
	c.e2bAllow(document.Items(f["allowOut"]))

	if n := top["iam"]; given(n) {
		c.warn(n, "iam is not applied: postern issues no identity tokens", "pass credentials with --secret")
	}
	if n := f["allowPublicTraffic"]; given(n) {
		c.warn(n, "allowPublicTraffic has no effect: nothing can connect in", "")
	}
	if n := f["rules"]; given(n) {
		c.warn(n, "rules are not applied: postern does not rewrite headers", "pass credentials with --secret")
	}
	if n := f["egressProxy"]; given(n) {
		c.warn(n, "every destination is left out: a policy cannot send traffic through egressProxy",
			"remove it, import again and run with --upstream-proxy")
		c.closeNetwork(f["allowOut"])
	}
	// The default is open, so even at the top a misspelt field could widen.
	if c.unknown(append(others, more...), "every destination is left out") {
		c.closeNetwork(f["allowOut"])
	}
}

func (c *converter) e2bTimeout(n *document.Node, unit string) {
	text, ok := c.Text(n)
	number, err := strconv.ParseFloat(text, 64)
	timeout, _ := time.ParseDuration(text + unit)
	switch {
	case !ok:
	case err == nil && number == 0:
		c.warn(n, "a timeout of 0 is not applied, so a run has none", "set limits.timeout")
	case err == nil && timeout > 0:
		c.timeout = timeout.String()
	default:
		c.Fail(n, code.InvalidValue, "the timeout is not a positive number", "")
	}
}

func (c *converter) e2bDeny(n *document.Node, allowed []netip.Prefix) {
	text, ok := c.Text(n)
	p, isAddress := prefixOf(text)
	if ok && !isAddress {
		c.Fail(n, code.InvalidValue, document.Quote(text)+" is not an address or a CIDR range", "denyOut takes no names")
	} else if key := "denyOut " + p.String(); ok && c.unrestricted && !c.seen[key] {
		c.seen[key] = true
		without(p, allowed, func(rest netip.Prefix) bool {
			c.forbid(n, rest.String())
			return !c.tooLarge
		})
	}
}

func (c *converter) e2bAllow(items []*document.Node) {
	blocked := prefixes(e2bBlocked)
	var exactName *document.Node
	for _, n := range items {
		host, ok := c.Text(n)
		if !ok || c.foreignWildcard(n, host) {
			continue
		}
		p, isAddress := prefixOf(host)
		host, ok = c.host(n, host)
		switch {
		case !ok, isAddress && c.unrestricted && p.Bits() == 0:
		case isAddress:
			c.e2bAllowRange(n, host, blocked)
		case c.allow(n, anyDepth(host)):
			if len(c.deny) > 0 {
				c.warn(n, document.Quote(host)+" stays denied where it resolves into denyOut: here deny wins",
					"add its addresses to allowOut")
			}
			if !strings.HasPrefix(host, "*") {
				exactName = n
			}
		}
	}
	// The guard lets an exact name lead to a private address, and E2B does not.
	if exactName != nil {
		for text := range strings.FieldsSeq(e2bPrivate) {
			c.forbid(exactName, text)
		}
	}
}

// e2bAllowRange keeps a range that is wider than a blocked one, as the guard closes that part of it.
func (c *converter) e2bAllowRange(n *document.Node, host string, blocked []netip.Prefix) {
	e, ok := c.parseGrant(n, host+":*")
	switch {
	case !ok:
	case slices.ContainsFunc(blocked, func(b netip.Prefix) bool { return contains(b, e.Prefix) }):
		c.warn(n, e.Label()+" is left out: E2B blocks private, link-local and metadata addresses whatever allowOut says",
			"if the command needs it here, grant it yourself")
	default:
		for _, destination := range []string{host + ":*", "udp://" + host + ":*", "icmp://" + host} {
			c.allow(n, destination)
		}
	}
}
