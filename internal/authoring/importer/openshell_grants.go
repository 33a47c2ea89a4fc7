package importer

import (
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// grantEndpoints makes the grants and deny entries. In OpenShell an endpoint with
// enforced rules has the whole connection inspected, so it binds the others for its host.
func (c *converter) grantEndpoints(all []endpoint) {
	binding := slices.DeleteFunc(slices.Clone(all), func(e endpoint) bool { return !e.filtered && e.path == "" })
	for _, e := range all {
		if e.leftOut {
			continue
		}
		var others []endpoint
		for _, other := range binding {
			if !c.compare(e.node) {
				return
			}
			if e.overlaps(other) {
				others = append(others, other)
			}
		}
		c.grantEndpoint(e, others)
	}
	c.dropCoveredRules()
	c.nameDecrypted(all)
}

// nameDecrypted warns once for each host that has a rule in the policy.
func (c *converter) nameDecrypted(all []endpoint) {
	decrypted := map[string]bool{}
	for _, e := range slices.Concat(c.grants, c.deny) {
		decrypted[e.Label()] = decrypted[e.Label()] || len(e.HTTP) > 0
	}
	for _, e := range all {
		if decrypted[e.Label()] && (e.filtered || e.path != "") {
			delete(decrypted, e.Label())
			c.warn(e.node, e.Label()+" will be decrypted, to apply its request rules", "")
		}
	}
}

// grantEndpoint takes the endpoints with rules that overlap e, which may include e.
func (c *converter) grantEndpoint(e endpoint, others []endpoint) {
	// Once a connection is inspected, the rules of endpoints in audit mode apply to it as well.
	inspected := e.enforced || slices.ContainsFunc(others, func(other endpoint) bool { return other.enforced })
	unknowable := func(other endpoint) bool {
		unplaced := other.Ports == nil || other.hostless && other.node != e.node
		return other.unreadable != "" && (other.path == "" || unplaced) || len(other.deny) > 0 && unplaced
	}
	switch {
	case e.unreadable != "" && (inspected || e.unreadable == "mcp" || e.path != ""):
		c.warn(e.node, e.String()+" is left out: postern cannot apply rules for "+e.unreadable, knowingly(e.Entry))
		return
	case inspected && slices.ContainsFunc(others, unknowable):
		c.warn(e.node, e.String()+" is left out: another endpoint's rules, which postern cannot apply, may cover it",
			knowingly(e.Entry))
		return
	}
	var granted, limited bool
	for _, binary := range e.binaries {
		grant := e.Entry
		grant.Binary = binary
		byRules := e.path != "" || !e.full && (e.enforced && e.filtered || c.binds(others, binary))
		if byRules {
			grant.HTTP = e.allow
		}
		switch {
		case c.tooLarge:
			return
		case byRules && len(e.allow) == 0 && (e.filtered || e.path != ""):
			c.warn(e.node, e.String()+" is left out: postern can apply none of its rules", knowingly(e.Entry))
		case byRules && len(e.allow) == 0:
			c.warn(e.node, "this endpoint adds nothing for "+binaryName(binary)+": the rules of another apply to "+e.String(),
				knowingly(e.Entry))
		default:
			c.addGrant(e.node, grant)
			granted, limited = true, limited || byRules
		}
	}
	if !granted {
		return
	}
	c.warnAll(e.remarks)
	if limited {
		c.warnAll(e.notes)
	}
	if inspected {
		c.denyRequests(others)
	} else if e.filtered && !limited {
		c.warn(e.node, "every request to "+e.String()+" passes, as in the source, but access and rules are not audited", "")
	}
}

// binds reports whether one of the endpoints enforces its rules on binary.
func (c *converter) binds(endpoints []endpoint, binary string) bool {
	return slices.ContainsFunc(endpoints, func(e endpoint) bool {
		// Without binaries, it had only ones that could not be translated.
		return !c.compare(e.node) || e.enforced && (len(e.binaries) == 0 ||
			slices.ContainsFunc(e.binaries, func(other string) bool { return !c.compare(e.node) || sameBinary(binary, other) }))
	})
}

func binaryName(binary string) string {
	if binary == "" {
		return "any binary"
	}
	return binary
}

// denyRequests adds the endpoints' deny rules. Here they hold for every binary.
func (c *converter) denyRequests(endpoints []endpoint) {
	for _, e := range endpoints {
		denial := e.Entry
		denial.HTTP = e.deny
		if e.unreadable != "" { // Only its own rules decide about its path.
			denial.HTTP = []policy.HTTPRule{{Path: widePattern(e.path)}}
		}
		if len(denial.HTTP) > 0 && e.Ports != nil && c.isNew(e.node, "deny entries", len(c.deny), string(denial.JSON())) {
			c.deny = append(c.deny, denial)
			c.warnAll(e.notes)
		}
	}
}

func (c *converter) warnAll(notes []note) {
	for _, n := range notes {
		c.warn(n.node, n.message, n.hint)
	}
}

// dropCoveredRules removes each grant with rules whose binary also has the whole port.
func (c *converter) dropCoveredRules() {
	key := func(e policy.Entry, binary string) string {
		e.HTTP, e.Binary = nil, binary
		return "grants " + string(e.JSON())
	}
	c.grants = slices.DeleteFunc(c.grants, func(e policy.Entry) bool {
		return len(e.HTTP) > 0 && (c.seen[key(e, e.Binary)] || c.seen[key(e, "")])
	})
}

// overlaps errs towards yes: it takes every wildcard to have any depth.
func (e endpoint) overlaps(other endpoint) bool {
	covers := func(a, b string) bool {
		suffix := strings.TrimLeft(a, "*")
		return a != "" && (a == b || suffix != a && strings.HasSuffix(b, suffix))
	}
	if other.Ports == nil { // Its destination could not be read, so only the text after its last * is known.
		return strings.HasSuffix(e.Name, other.suffix) || e.Name != "" && covers(e.Name, other.suffix)
	}
	return (other.hostless || covers(e.Name, other.Name) || covers(other.Name, e.Name) || e.Prefix.Overlaps(other.Prefix)) &&
		sharePort(e.Ports, other.Ports)
}
