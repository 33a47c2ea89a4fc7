package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
)

// Fits reports whether a normalised grant lies inside each of n's ceilings.
func (n *Network) Fits(grant Entry) bool {
	return !slices.ContainsFunc(n.ceilings, func(ceiling *Network) bool { return ceiling.gap(&grant) != "" })
}

// fit reads a ceiling and reports what in the draft lies outside it. It returns
// nil if the ceiling itself is not valid.
func (d *draft) fit(source Source) *Network {
	before := len(d.report.Errors)
	c := newDraft(d.report)
	c.isCeiling = true
	c.readFile(source, "version", "network")
	if len(d.report.Errors) > before || !c.checkRuleCount() {
		return nil
	}
	c.joinGrants()
	ceiling, name := c.network(nil), strings.TrimSpace("the ceiling "+source.Name)

	for _, at := range [...]*lazyPlace{d.unrestricted, d.learn} {
		if at != nil && !ceiling.unrestricted {
			d.refuse(*at, code.OutsideCeiling, name+" does not allow unrestricted access",
				"grant single destinations, or have the ceiling's owner set access: unrestricted")
		}
	}
	for _, e := range d.grants {
		if gap := ceiling.gap(&e.Entry); gap != "" && !e.inManifest {
			d.refuse(e.at, code.OutsideCeiling, fmt.Sprintf("%s is outside %s, which %s", e.Label(), name, gap),
				"narrow or remove the grant, or have the ceiling's owner add it")
		}
	}
	return ceiling
}

// joinGrants makes one grant of those that differ only in their ports, so that
// fitting a long policy into a long ceiling does not take quadratic time.
func (d *draft) joinGrants() {
	type key struct {
		name     string
		prefix   netip.Prefix
		protocol Protocol
		binary   string
	}
	position := make(map[key]int)
	var joined []placed
	for _, e := range d.grants {
		k := key{e.Name, e.Prefix, e.Protocol, e.Binary}
		if e.hasRules() {
			joined = append(joined, e)
		} else if i, ok := position[k]; ok {
			joined[i].Ports = append(joined[i].Ports, e.Ports...)
		} else {
			position[k], joined = len(joined), append(joined, e)
		}
	}
	for i := range joined {
		joined[i].Ports = merge(joined[i].Ports)
	}
	d.grants = joined
}

// gap says what the ceiling n lacks to cover e, or returns "".
func (n *Network) gap(e *Entry) string {
	bounds := n.grants.covering(e.Name, e.Prefix)
	if len(bounds) == 0 {
		return "has no entry that covers " + e.host()
	}
	if g := guardOf(e.Prefix); e.reaches(g.class) {
		bounds = slices.DeleteFunc(bounds, func(b *Entry) bool { return !b.reaches(g.class) })
		if len(bounds) == 0 {
			return fmt.Sprintf("has only a wider range, and that does not reach %s addresses", g.kind)
		}
	}
	missing := Entry{Ports: uncovered(e, bounds)}
	if len(missing.Ports) == 0 {
		return ""
	}
	what := "ICMP"
	if e.Protocol != ICMP {
		const shown = 8
		missing.Ports = missing.Ports[:min(shown, len(missing.Ports))]
		what = strings.ToUpper(string(e.Protocol)) + " port " + strings.Join(missing.portTexts(), ",")
	}
	if slices.ContainsFunc(bounds, func(b *Entry) bool { return !b.coversBinary(e) }) {
		what += " for every binary that the grant allows"
	}
	if slices.ContainsFunc(bounds, (*Entry).hasRules) {
		what += " with " + firstUncovered(e, bounds)
	}
	return "does not cover " + what
}
