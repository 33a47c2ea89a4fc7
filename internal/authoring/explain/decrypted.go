package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// Cause is one reason why a host's requests are read: a rule or a credential.
type Cause struct {
	Host string
	// Kind is "allow", "deny" or "credential", and Text the rule, or the credential's name and headers.
	Kind, Text string
}

// Decrypted lists the rules and credentials of p by host. A host that is not in the list is never decrypted.
func Decrypted(p *policy.Policy) (causes []Cause) {
	add := func(kind string, entries []policy.Entry) {
		for _, e := range entries {
			for _, rule := range ruleTexts(e) {
				causes = append(causes, Cause{destination(e), kind, rule})
			}
		}
	}
	add("allow", p.Network.Grants())
	add("deny", p.Network.Deny())
	for _, credential := range p.Credentials {
		headers := cmp.Or(strings.Join(credential.Headers, " or "), "Authorization or X-Api-Key")
		for _, host := range credential.Hosts {
			causes = append(causes, Cause{host, "credential", credential.Name + " in " + headers})
		}
	}
	slices.SortStableFunc(causes, func(a, b Cause) int { return cmp.Compare(a.Host, b.Host) })
	return causes
}

// destination is the short form of e without its rules.
func destination(e policy.Entry) string {
	e.HTTP, e.Git = nil, nil
	return e.String()
}

// ruleTexts words each rule of e.
func ruleTexts(e policy.Entry) (texts []string) {
	var program string
	if e.Binary != "" {
		program = ", for " + e.Binary
	}
	for _, rule := range e.HTTP {
		texts = append(texts, cmp.Or(strings.Join(rule.Methods, ","), "any method on")+" "+rule.Path+program)
	}
	for _, rule := range e.Git {
		text := "git fetch of " + rule.Repo
		if len(rule.Push) > 0 {
			verb := ", and push to "
			if rule.Delete {
				verb = ", and push to or delete "
			}
			text += verb + strings.Join(rule.Push, " ")
		}
		texts = append(texts, text+program)
	}
	return texts
}
