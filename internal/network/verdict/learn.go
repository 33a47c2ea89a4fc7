package verdict

import (
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// WouldDeny returns the denials that --learn records for a connection: those
// that the policy as written would give. Without --learn there are none.
func WouldDeny(rules *Rules, f *Facts) []Decision {
	if rules.learnsRequestsOf(f) {
		return nil // Its requests are recorded instead.
	}
	return wouldDeny(rules.written, f, false)
}

// WouldDenyHosts returns what the hosts add to an earlier [WouldDeny] that was called without them.
func WouldDenyHosts(rules *Rules, f *Facts) []Decision { return wouldDeny(rules.written, f, true) }

// wouldDeny does not stop where [Connection] would. It also lists a host that would
// be denied once the address's name is granted, so that one run finds every grant that is needed.
func wouldDeny(written *Rules, f *Facts, onlyHosts bool) (denials []Decision) {
	if written == nil {
		return nil
	}
	beforeHosts := *f
	beforeHosts.Opening, beforeHosts.Site = Unknown, Site{}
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
	if d.Allowed && f.Opening == OtherProtocol {
		d = Connection(written, f).Decision
	}
	if d.Allowed || onlyHosts && d == byAddress {
		return denials
	}
	return append(denials, d)
}

// WouldDenyRequest returns the denials that --learn records for a request that is sent on. For a host
// of --learn-requests, that is every request which the policy as written does not grant by a rule.
func WouldDenyRequest(rules *Rules, f *Facts, r Request) []Decision {
	if rules.written == nil {
		return nil
	}
	d := rules.written.decideRequest(f, f.Site, &r.HTTPRequest)
	switch {
	case d.Reason == policy.DenyRule, d.Reason == policy.RequestNotGranted && len(r.Refs) == 0:
		return []Decision{d}
	case d.Reason == policy.RefNotGranted, d.Reason == policy.RequestNotGranted:
	case !rules.learnsRequestsOf(f), d.Allowed && rules.written.grantsWithRules[d.Entry]:
		return nil // A denial of the connection has been recorded already.
	case len(r.Refs) == 0:
		return []Decision{Deny(policy.RequestNotGranted, d.Host)}
	}
	return rules.written.refsNotGranted(f, r.HTTPRequest)
}

// refsNotGranted lists every ref of a push that no rule grants, where the policy names only the first.
func (r *Rules) refsNotGranted(f *Facts, push policy.HTTPRequest) (denials []Decision) {
	for one := range slices.Chunk(push.Refs, 1) {
		push.Refs = one
		if d := r.decideRequest(f, f.Site, &push); !d.Allowed || !r.grantsWithRules[d.Entry] {
			d.Verdict = policy.Verdict{Reason: policy.RefNotGranted, Ref: one[0].Name}
			denials = append(denials, d)
		}
	}
	return denials
}

// learnsRefsOf reports whether request is a git push whose refs --learn has yet to read. The rules in force would not ask for them.
func (r *Rules) learnsRefsOf(f *Facts, request policy.HTTPRequest) bool {
	return r.written != nil && request.Refs == nil && request.Method == "POST" && strings.HasSuffix(request.Path, "/git-receive-pack") &&
		(r.learnsRequestsOf(f) || r.written.decideName(f, f.Site.name).ByRequest)
}

func (r *Rules) learnsRequestsOf(f *Facts) bool {
	return f.Site != (Site{}) && slices.ContainsFunc(f.spellings(f.Site.name), r.LearnsRequests)
}
