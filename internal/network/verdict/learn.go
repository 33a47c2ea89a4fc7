package verdict

import "github.com/postern/postern/policy"

// WouldDeny returns the denials that --learn records for a connection: those
// that the policy as written would give. Without --learn there are none.
func WouldDeny(rules *Rules, f *Facts) []Decision { return wouldDeny(rules.written, f, false) }

// WouldDenyHosts returns what the hosts add to an earlier [WouldDeny] that was called without them.
func WouldDenyHosts(rules *Rules, f *Facts) []Decision { return wouldDeny(rules.written, f, true) }

// wouldDeny does not stop where [Connection] would. It also lists a host that would
// be denied once the address's name is granted, so that one run finds every grant that is needed.
func wouldDeny(written *Rules, f *Facts, onlyHosts bool) (denials []Decision) {
	if written == nil {
		return nil
	}
	beforeHosts := *f
	beforeHosts.Hosts, beforeHosts.Unreadable, beforeHosts.Previous = nil, false, Verdict{}
	byAddress := Connection(written, &beforeHosts).Decision
	d := byAddress
	for _, host := range f.Hosts {
		text, valid := Normalize(host)
		name, resolved := f.find(f.LookedUpAs(text))
		switch {
		case f.TunnelPort == 0 && resolved:
			d = written.decideName(f, name)
		case d.Allowed:
			d = written.decideHost(f, d, host)
		case d.Host == "":
		case f.TunnelPort != 0:
			if target, _ := written.decideTarget(f, host); !target.Allowed {
				denials = append(denials, target)
			}
		case valid && !written.decideName(f, name).Allowed:
			denials = append(denials, Deny(policy.NameMismatch, name.Asked))
		}
		if !d.Allowed {
			break
		}
	}
	if d.Allowed || onlyHosts && d == byAddress {
		return denials
	}
	return append(denials, d)
}
