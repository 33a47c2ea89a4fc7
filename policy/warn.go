package policy

import (
	"fmt"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/publicsuffix"
)

// warn points out grants that are valid but do not do what they seem to.
func (d *draft) warn() {
	for _, e := range d.grants {
		if message, hint := d.unenforced(e.Entry); message != "" {
			d.addWarning(e.at, code.NotEnforced, message, hint)
		}
		if suffix, found := publicSuffixIn(e.Name); found {
			d.addWarning(e.at, code.PublicSuffix,
				fmt.Sprintf("%s grants other people's sites: anyone can get a name under %s", e.Name, suffix),
				"grant the names that the command needs, or a wildcard under a domain that you trust")
		}
	}
	d.warnRules()
	d.warnUnmatched(d.grants, true)
	d.warnUnmatched(d.deny, false)
}

func (d *draft) addWarning(at lazyPlace, code, message, hint string) {
	d.report.Warnings = append(d.report.Warnings, Problem{at.place(), code, message, hint})
}

func (d *draft) unenforced(e Entry) (message, hint string) {
	switch g := guardOf(e.Prefix); {
	case slices.Equal(e.Ports, reserved(e.Protocol)):
		return e.String() + " opens nothing: postern's resolver answers on port 53, whatever the address",
			"grant the names that the command looks up"
	case g.class == sensitive && !e.Prefix.IsSingleIP():
		return fmt.Sprintf("%s opens nothing: a range never reaches %s addresses", e.host(), g.kind),
			"grant each address by itself"
	case isEcosystem(e.Name) && slices.Equal(e.Ports, webPorts()):
		return e.Name + " is taken as the name of a host, and grants no package registry",
			"name the hosts, or a preset such as preset:pypi"
	case e.Binary != "" && d.unrestricted != nil && g.class == public:
		return "access is unrestricted, so any binary can reach the public addresses of " + e.host(),
			"use restricted access"
	}
	return "", ""
}

// isEcosystem reports whether name is a word that other tools take for a set of package registries.
func isEcosystem(name string) bool {
	words := []string{"defaults", "python", "node", "go", "rust", "java", "ruby", "npm", "pypi", "crates", "maven", "github"}
	return slices.Contains(words, name)
}

// publicSuffixIn returns a public suffix whose names a wildcard matches.
func publicSuffixIn(pattern string) (string, bool) {
	switch stars, domain := cutWildcard(pattern); {
	case stars != "" && publicsuffix.Is(domain):
		return domain, true
	case stars == "**.":
		return publicsuffix.Below(domain)
	}
	return "", false
}
