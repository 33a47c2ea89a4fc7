package policy

import (
	"fmt"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// warnRules points out rules that restrict nothing, and secrets that are never sent.
func (d *draft) warnRules() {
	hasRules := func(e placed) bool { return e.hasRules() }
	if len(d.secretHosts) == 0 && !slices.ContainsFunc(d.grants, hasRules) {
		return
	}
	grants := newIndex(entriesOf(d.grants))
	for i := range grants.entries {
		if message, hint := d.overridden(&grants.entries[i], &grants); message != "" {
			d.addWarning(d.grants[i].at, code.NotEnforced, message, hint)
		}
	}
	for _, host := range d.secretHosts {
		if d.unrestricted == nil && d.learn == nil && !grants.reachesAny(host.Entry) {
			d.addWarning(host.at, code.NotEnforced,
				"no grant reaches "+host.host()+", so the secret is never sent there",
				"grant it too: a secret's hosts grant nothing")
		}
		if suffix, found := publicSuffixIn(host.Name); found {
			d.addWarning(host.at, code.PublicSuffix,
				fmt.Sprintf("%s sends the secret to other people's sites: anyone can get a name under %s", host.Name, suffix),
				"name the hosts that the secret is for")
		}
	}
}

// reachesAny reports whether a TCP grant matches any host that the entry does.
func (x *index) reachesAny(host Entry) bool {
	isTCP := func(e *Entry) bool { return e.Protocol == TCP }
	isInside := func(e Entry) bool { return isTCP(&e) && nameCovers(host.Name, e.Name) }
	stars, _ := cutWildcard(host.Name)
	return slices.ContainsFunc(x.covering(host.Name, host.Prefix), isTCP) ||
		stars != "" && slices.ContainsFunc(x.entries, isInside)
}

// overridden says what makes a rule of the grant e pointless, if anything does.
func (d *draft) overridden(e *Entry, grants *index) (message, hint string) {
	const remedy = "grants add up, so narrow the wider one, or use a deny entry"
	class := guardOf(e.Prefix).class
	switch {
	case !e.hasRules():
		return "", ""
	case d.unrestricted != nil && class == public:
		return "access is unrestricted, so every request can reach the public addresses of " + e.host(),
			"use restricted access, or a deny entry"
	}
	bounds := slices.DeleteFunc(grants.covering(e.Name, e.Prefix), func(b *Entry) bool {
		sharesPort := !slices.Equal(subtract(e.Ports, b.Ports), e.Ports)
		return b.Protocol != TCP || !sharesPort || !b.coversBinary(e) || !b.reaches(class)
	})
	for _, b := range bounds {
		if !b.hasRules() {
			return fmt.Sprintf("the rules for %s are not enforced where the grant %s allows every request", e.host(), b), remedy
		}
	}
	for _, rule := range e.Git {
		for _, push := range rule.asHTTP(gitPush) {
			covers := func(b *Entry) bool { return b.covers(need{http: &push}) }
			if push.Methods[0] == methodPost && slices.ContainsFunc(bounds, covers) {
				return fmt.Sprintf("the git rule for %s is not enforced: an HTTP rule for %s allows every push",
					document.Quote(rule.Repo), e.host()), remedy
			}
		}
	}
	for _, rule := range e.HTTP {
		if wider, found := widerRule(rule, e, bounds); found {
			return fmt.Sprintf("the rule %s for %s restricts nothing, as %s is granted too",
				document.Quote(rule.String()), e.host(), document.Quote(wider.String())), remedy
		}
	}
	return "", ""
}

// widerRule finds, in another grant with all the ports of e, a rule that allows all that rule does and more.
func widerRule(rule HTTPRule, e *Entry, bounds []*Entry) (HTTPRule, bool) {
	for _, b := range bounds {
		for _, wider := range b.HTTP {
			if b != e && rule.fitsIn(wider) && !wider.fitsIn(rule) && len(subtract(e.Ports, b.Ports)) == 0 {
				return wider, true
			}
		}
	}
	return HTTPRule{}, false
}
