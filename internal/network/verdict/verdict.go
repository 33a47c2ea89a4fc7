// Package verdict decides whether a connection, a request or a DNS look-up is allowed,
// and which connections are decrypted. It takes facts and returns a verdict,
// with no I/O and no locks. The relay, the resolver, --learn and explain all ask it.
//
// [policy.Network.Decide] answers for one name at one address. A connection has
// more: every name that resolved to its address, and the hosts in its TLS or HTTP.
package verdict

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/postern/postern/policy"
)

// unmatchedName is passed to the policy for a destination with no known name or address. No entry can match it.
const unmatchedName = "."

// Rules is a network policy, prepared for verdicts. It never changes.
type Rules struct {
	*policy.Network
	deniesNames bool
	credentials []policy.Credential
	// decrypts says that some host has a rule or a credential.
	decrypts bool
	// grantsWithRules holds the labels of such grants.
	grantsWithRules map[string]bool
	// deniedMethods holds a method of each deny rule.
	deniedMethods []string
	// written is the policy as written if the run has --learn, and otherwise nil.
	written *Rules
}

// NewRules prepares network. The hosts of credentials are decrypted.
func NewRules(network *policy.Network, credentials ...policy.Credential) *Rules {
	hasName := func(e policy.Entry) bool { return e.Name != "" }
	rules := &Rules{Network: network, deniesNames: slices.ContainsFunc(network.Deny(), hasName)}
	rules.credentials, rules.decrypts = credentials, len(credentials) > 0 || network.HasRules()
	if rules.decrypts {
		rules.grantsWithRules, rules.deniedMethods = map[string]bool{}, methodsOf(network.Deny())
		for _, grant := range network.Grants() {
			if len(grant.HTTP) > 0 || len(grant.Git) > 0 {
				rules.grantsWithRules[grant.Label()] = true
			}
		}
	}
	if written := network.Learning(); written != nil {
		rules.written = NewRules(written)
	}
	return rules
}

// Decision is the policy's answer, with the destination that it is about. The zero value denies.
type Decision struct {
	policy.Verdict
	// Host is the name to record the connection under. It may be empty.
	Host string
	// Port is set if the decision is about a CONNECT target's port, and not the connection's.
	Port uint16
}

// Deny returns a denial that no entry of the policy accounts for.
func Deny(reason policy.Reason, host string) Decision {
	return Decision{Verdict: policy.Verdict{Reason: reason}, Host: host}
}

// Verdict is the decision on a connection, and what the relay must do if it is allowed.
type Verdict struct {
	Decision
	// CheckHosts says that the hosts in TLS or HTTP can change the decision. The
	// relay must hold the client's first bytes until it has read them, and ask again.
	CheckHosts bool
	// Decrypt says whether the HTTP proxy must serve the connection. Until the client's
	// first bytes are known it is the most that they can lead to, and Site is empty.
	Decrypt Decryption
	Site    Site

	// byAddress is what rules decided before any host was known. It is reused until the rules change.
	rules     *Rules
	byAddress Decision
}

// Connection returns the verdict on a connection. It is called again when the hosts become known or the rules change.
func Connection(rules *Rules, f *Facts) Verdict {
	if f.Site != (Site{}) { // It stays decrypted, whatever the rules have become.
		d := rules.decideSite(f, f.Site, nil)
		d.Host = cmp.Or(d.Host, f.Site.RecordedAs(f))
		return Verdict{Decision: d, Decrypt: Always, Site: f.Site}
	}
	byAddress := f.Previous.byAddress
	if f.Previous.rules != rules {
		byAddress = rules.decideAddress(f)
	}
	v := Verdict{Decision: byAddress, CheckHosts: byAddress.ByName || rules.deniesNames, rules: rules, byAddress: byAddress}
	if !byAddress.Allowed {
		return v
	}
	var strictest obligation
	switch {
	case rules.decrypts && f.Protocol == policy.UDP:
		v.Decision = rules.decideDatagrams(f, byAddress)
		return v
	case rules.decrypts && f.Protocol == policy.TCP:
		strictest = rules.strictest(f)
		v.CheckHosts = v.CheckHosts || strictest.decrypt != Never || len(rules.credentials) > 0
	}
	for i := 0; i < len(f.Hosts) && v.Allowed; i++ {
		v.Decision = rules.decideHost(f, byAddress, f.Hosts[i])
	}
	if f.Hosts == nil && f.Started && f.Previous.Host != "" && !f.Previous.CheckHosts {
		// The client's first bytes named no host, so deny entries apply to the name that it was recorded under.
		name, _ := f.find(f.Previous.Host)
		if named := rules.decideName(f, name); named.Reason == policy.DenyRule {
			v.Decision = named
		}
	}
	switch {
	case v.Allowed && f.Unreadable && v.CheckHosts:
		v.Decision = Deny(policy.NameMismatch, "") // No name is recorded, as a grant of one would not help.
	case !v.Allowed && !v.CheckHosts:
		v.Decision = byAddress // The hosts were read only to be recorded.
	}
	if v.Allowed && rules.decrypts && f.Protocol == policy.TCP {
		rules.oblige(f, &v, strictest)
	}
	return v
}

// decideName asks the policy about the destination under one name, which may be empty.
func (r *Rules) decideName(f *Facts, name Name) Decision { return r.decide(f, name, nil) }

// decide is decideName for one request, or for the connection if http is nil.
func (r *Rules) decide(f *Facts, name Name, http *policy.HTTPRequest) Decision {
	request := policy.Request{Name: name.Asked, Protocol: f.Protocol, Port: f.Port, Runs: f.Runs, HTTP: http}
	switch {
	case f.Proxied && f.Protocol != policy.TCP:
		return Deny(policy.NotGranted, name.Asked) // It would bypass the proxy.
	case f.isStandIn():
		if name.Asked == "" {
			return Deny(policy.NotGranted, "")
		}
	case f.Addr.IsValid():
		request.Addr, request.Own = f.Addr, f.isOwn(f.Addr)
	case name.Asked == "":
		request.Name = unmatchedName
	}
	asked := r.Decide(request)
	if asked.Allowed && name.Full != "" {
		request.Name = name.Full
		full := r.Decide(request)
		if full.Reason == policy.DenyRule {
			return Decision{Verdict: full, Host: name.Full}
		}
		asked.ByRequest = asked.ByRequest || full.ByRequest
	}
	return Decision{Verdict: asked, Host: name.Asked}
}

// decideAddress decides by the address and the names that resolved to it, the latest first.
func (r *Rules) decideAddress(f *Facts) Decision {
	best := r.decideName(f, Name{})
	if f.Addr.IsLoopback() {
		best.Host = localhost
		return best
	}
	for _, name := range slices.Backward(f.Names) {
		named := r.decideName(f, name)
		switch {
		case named.Allowed:
			return named
		case best.Allowed: // A denied name does not close its address.
		case best.Host == "" || best.Reason == policy.NotGranted || named.Reason == policy.BinaryNotGranted:
			best = named
		}
	}
	return best
}

// decideHost decides on one host from TLS or HTTP, for a connection that byAddress allows.
func (r *Rules) decideHost(f *Facts, byAddress Decision, host string) Decision {
	needsName := byAddress.ByName || f.isStandIn()
	if f.TunnelPort != 0 {
		target, readable := r.decideTarget(f, host)
		if target.ByRequest || readable && r.hasCredential(target.Host) { // The tunnel could not be decrypted.
			target.Verdict = policy.Verdict{Reason: policy.NameMismatch}
			return target
		}
		if target.Allowed || readable && !needsName && target.Reason != policy.DenyRule {
			return byAddress
		}
		return target
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		if needsName && addr.Unmap() != f.Addr {
			return Deny(policy.NameMismatch, addr.WithZone("").String())
		}
		return byAddress
	}
	text, valid := Normalize(host)
	if !valid {
		return Deny(policy.NameMismatch, text)
	}
	name, _ := f.find(text)
	named := r.decideName(f, name)
	switch {
	case named.Allowed, named.Reason == policy.DenyRule:
	case !needsName:
		return byAddress
	case named.Reason != policy.BinaryNotGranted:
		if full, ok := f.grantedExpansion(r.Network, text); ok {
			return r.decideName(f, full)
		}
		named.Reason = policy.NameMismatch
	}
	return named
}

// decideTarget decides on the host and port that an HTTP CONNECT request names.
func (r *Rules) decideTarget(f *Facts, host string) (d Decision, readable bool) {
	request := policy.Request{Protocol: policy.TCP, Port: f.TunnelPort, Runs: f.Runs}
	if addr, err := netip.ParseAddr(host); err == nil {
		request.Addr = addr.WithZone("")
		request.Own, d.Host = f.isOwn(request.Addr), request.Addr.String()
	} else {
		name, valid := Normalize(host)
		if !valid {
			return Deny(policy.NameMismatch, name), false
		}
		request.Name, d.Host = name, name
	}
	d.Verdict, d.Port = r.Decide(request), f.TunnelPort
	if !d.Allowed && d.Reason != policy.DenyRule && d.Reason != policy.BinaryNotGranted {
		d.Reason = policy.NameMismatch
		// A policy may also grant the target for the proxy's port, as for a plain request.
		request.Port = f.Port
		if onProxyPort := r.Decide(request); onProxyPort.Allowed && request.Name != "" {
			d.Verdict = onProxyPort
		}
	}
	return d, true
}
