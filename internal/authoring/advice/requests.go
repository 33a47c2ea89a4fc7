package advice

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

func (d Denial) recorded() ledger.Denial {
	return ledger.Denial{
		Host: d.Host, Address: d.Address, Port: d.Port, Protocol: string(d.Protocol), Binary: d.Binary,
		Reason: string(d.Reason), Method: d.Method, Path: d.Path, Ref: d.Ref,
	}
}

// requestRemedy is [Denial.Remedy] inside a connection whose requests are read.
func (d Denial) requestRemedy(terms Terms) string {
	refused := d.recorded()
	if fixed := remedy.Fixed(refused); fixed != "" {
		return fixed
	}
	grant, unfit := remedy.Grant(refused)
	if unfit != "" {
		return unfit.Advice()
	}
	request := d.request(terms)
	request.Runs = func(string) bool { return true }
	if terms.Network != nil && d.Reason != policy.BinaryNotGranted && terms.Network.Decide(request).Allowed {
		// The request was refused for something that a denial does not record.
		switch _, endpoint := remedy.GitEndpoint(refused); {
		case d.Ref != "":
			grant.Git[0].Delete = true
		case credential.Echoes(d.Method):
			return "no rule can allow it on a host that has a credential, as the server would send the secret back"
		case endpoint == remedy.Discovery && grant.Git != nil:
			if len(terms.Ceilings) > 0 {
				return "to allow a push: add push to the repository's git rule, with refs that the ceilings grant"
			}
			grant.Git[0].Push = []string{remedy.SomeBranch}
		default:
			return "its method and path are granted, so a header or the body is the cause: the answer to the client says which"
		}
	}
	if !d.allowedBy(grant, Terms{Own: terms.Own}) {
		return "no name reaches such an address: grant the address itself"
	}
	if !d.allowedBy(grant, terms) {
		return "a ceiling forbids the grant that would allow it, " + remedy.Spell(refused, grant)
	}
	request.Runs, request.HTTP = nil, nil
	if d.Reason == policy.BinaryNotGranted || terms.Network != nil && terms.Network.Decide(request).Reason == policy.BinaryNotGranted {
		return remedy.Allow(refused, grant) + " (for every program, unless you add it to the grant that has a binary)"
	}
	return remedy.Allow(refused, grant)
}

// ruleRemedy returns the remedy for a look-up or a connection if its host has rules
// or is to get them, which a grant of a whole port would make pointless. Otherwise it returns "".
func (d Denial) ruleRemedy(terms Terms) string {
	if d.Protocol == policy.DNS && terms.LearnsRequests != nil && terms.LearnsRequests(d.Host) {
		return "to allow it: grant any request to this host"
	}
	addr, _ := netip.ParseAddr(d.Address)
	if terms.Network == nil || len(WithRules(terms.Network.Grants(), d.Host, addr)) == 0 {
		return ""
	}
	switch {
	case d.Reason == policy.BinaryNotGranted:
		return printable.Line("to allow it: a grant with the host's rules and binary: " + cmp.Or(d.Binary, "PATH"))
	case d.Reason != policy.PortNotGranted, d.Protocol == policy.ICMP:
		return ""
	case d.Protocol != policy.TCP:
		return "this host has rules, which cannot be checked over UDP: use TCP, as a QUIC client does next"
	}
	example := policy.Entry{HTTP: []policy.HTTPRule{{Methods: []string{"METHOD"}, Path: "/PATH"}}}
	return "this host has rules, and a grant of the whole port would bypass them: for HTTP, --allow " +
		remedy.Spell(d.recorded(), example)
}

// ceilingsRule returns a grant with rules that a ceiling has for the host and that all ceilings admit, or "".
func (d Denial) ceilingsRule(terms Terms) string {
	addr, _ := netip.ParseAddr(d.Address)
	for _, source := range terms.Ceilings {
		ceiling, _ := policy.Admit(policy.Input{File: &source})
		if ceiling == nil {
			continue
		}
		for _, grant := range WithRules(ceiling.Network.Grants(), d.Host, addr) {
			if d.allowedBy(grant, terms) {
				return printable.Line(string(grant.JSON()))
			}
		}
	}
	return ""
}

// WithRules returns the entries that have rules and that match a name or an address. Either may be missing.
func WithRules(entries []policy.Entry, name string, addr netip.Addr) []policy.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e policy.Entry) bool {
		matchesName := name != "" && policy.Credential{Hosts: []string{e.Name}}.Covers(name)
		return len(e.HTTP)+len(e.Git) == 0 || !matchesName && !e.Prefix.Contains(policy.NormalizeAddr(addr))
	})
}
