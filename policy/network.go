package policy

import (
	"net/netip"
	"slices"
)

// Network is the admitted network section of a policy. It never changes, so it
// is safe for concurrent use. The zero value allows nothing.
type Network struct {
	grants, deny index
	unrestricted bool
	learning     *Network
	// ceilings are kept for what admission cannot know: where a name will
	// lead, and which addresses are the host's own.
	ceilings []*Network
	// sources are what the ceilings were read from.
	sources  []Source
	standIns netip.Prefix

	hasRules bool
	// learnRequests holds the hosts of the flag learn-requests.
	learnRequests []string
}

// Grants returns the grants, in the order they were written. Do not change them.
func (n *Network) Grants() []Entry { return slices.Clip(n.grants.entries) }

// Deny returns the deny entries, those of the ceilings included. Do not change them.
func (n *Network) Deny() []Entry { return slices.Clip(n.deny.entries) }

// Ceilings returns the ceilings that n was admitted under. Do not change them.
func (n *Network) Ceilings() []Source { return slices.Clip(n.sources) }

// Unrestricted reports whether every public destination is allowed, unless it
// is denied.
func (n *Network) Unrestricted() bool { return n.unrestricted }

// Learning is nil unless the learn flag was given. Then n is unrestricted, and
// Learning is the policy as written, which says what would have been denied.
func (n *Network) Learning() *Network { return n.learning }

// Request is a connection or a look-up that awaits a verdict.
type Request struct {
	// Name is the normalised name that resolved to Addr, or that TLS or
	// HTTP gave. It may be empty.
	Name string
	// Addr may be invalid, and then counts as public.
	Addr     netip.Addr
	Protocol Protocol
	Port     uint16
	// Own says that Addr is one of the host's own addresses.
	Own bool
	// Runs reports whether the connection's process, or an ancestor, runs
	// binary. It is called only when that decides. Nil is an unknown owner.
	Runs func(binary string) bool
	// HTTP asks about one request. If it is nil, the question is whether the connection may be opened.
	HTTP *HTTPRequest
}

// Verdict answers a [Request]. The zero value denies.
type Verdict struct {
	Allowed bool
	// Reason is set on a denial.
	Reason Reason
	// Entry is the label of the grant or deny entry that decided, or
	// "unrestricted". It is empty when nothing matched.
	Entry string
	// ByName says that the request was allowed through its Name, so that the
	// same address under another name might not be.
	ByName bool
	// ByRequest says that rules apply to an allowed connection, so that each of its requests needs a verdict.
	ByRequest bool
	// ByRef says that an allowed request is a git push, which needs another verdict once its Refs are known.
	ByRef bool
	// Ref is the first ref of a push that is not granted.
	Ref string
}

// Reason says why something was denied.
type Reason string

// The reasons that [Network.Decide] gives.
const (
	NotGranted        Reason = "not-granted"
	PortNotGranted    Reason = "port-not-granted"
	BinaryNotGranted  Reason = "binary-not-granted"
	DenyRule          Reason = "deny-rule"
	GuardedAddress    Reason = "guarded-address"
	RequestNotGranted Reason = "request-not-granted"
	RefNotGranted     Reason = "ref-not-granted"
)

// The reasons that only the code which relays the traffic gives.
const (
	NameMismatch Reason = "name-mismatch"
	Limit        Reason = "limit"
	// ForeignCredential is a request that has a credential other than the run's placeholder.
	ForeignCredential Reason = "foreign-credential"
	// CertificateRejected is a client that did not accept the run's authority, as one that pins certificates.
	CertificateRejected Reason = "certificate-rejected"
	// ServerNotVerified is a server whose certificate postern could not verify.
	ServerNotVerified Reason = "server-not-verified"
)

// target is a destination, with its address normalised and classified.
type target struct {
	name  string
	addr  netip.Addr
	class class
}

func newTarget(name string, addr netip.Addr, own bool) target {
	addr = NormalizeAddr(addr)
	return target{name, addr, classify(addr, own && addr.IsValid()).class}
}

// Decide applies the deny entries, then the guard, then the grants.
//
// For DNS it says whether Name may be looked up or, given an Addr, whether that
// may stay in the answer. TCP and UDP port 53 are never allowed, because the
// resolver answers there whatever the address.
func (n *Network) Decide(r Request) Verdict {
	switch r.Protocol {
	case DNS:
		return n.decideLookup(newTarget(r.Name, r.Addr, r.Own))
	case TCP, UDP, ICMP:
		if r.Name == localhostName && !r.Addr.IsValid() {
			r.Addr = localhost()
		}
		if r.Name != "" || r.Addr.IsValid() {
			return n.decideConnection(newTarget(r.Name, r.Addr, r.Own), r)
		}
	}
	return Verdict{Reason: NotGranted}
}

func (n *Network) decideConnection(t target, r Request) Verdict {
	var denyRules []*Entry
	for _, e := range n.denying(t) {
		if e.appliesTo(r.Protocol) && hasPort(e.Ports, r.Port) {
			if !e.hasRules() {
				return Verdict{Reason: DenyRule, Entry: e.Label()}
			}
			denyRules = append(denyRules, e)
		}
	}
	q := decodeRequest(r.HTTP)
	if q != nil {
		if e := q.deniedBy(denyRules); e != nil {
			return Verdict{Reason: DenyRule, Entry: e.Label()}
		}
	}
	v := n.decideGrants(t, r, q)
	v.ByRequest = v.Allowed && (v.ByRequest || len(denyRules) > 0)
	return v
}

// decideGrants takes a nil q for the connection itself.
func (n *Network) decideGrants(t target, r Request, q *decodedRequest) Verdict {
	if r.Protocol != ICMP && (r.Port == dnsPort || r.Port == 0) {
		return Verdict{Reason: PortNotGranted}
	}

	grants, reason := n.reaching(t), PortNotGranted
	if len(grants) == 0 {
		reason = NotGranted
		if t.class != public {
			reason = GuardedAddress
		}
	}
	grants = slices.DeleteFunc(grants, func(e *Entry) bool { return e.Protocol != r.Protocol || !hasPort(e.Ports, r.Port) })

	// Address grants come first, so the choice is the one that leaves the least
	// to check: neither the name in the traffic nor its owner, if possible.
	free := slices.IndexFunc(grants, func(e *Entry) bool { return e.Binary == "" && !e.hasRules() })
	if n.unrestricted && t.class == public && (free < 0 || grants[free].Name != "") {
		return allowedUnrestricted()
	}
	if free >= 0 {
		return allowedBy(grants[free])
	}
	var withRules []*Entry
	for _, e := range grants {
		if e.hasRules() {
			withRules = append(withRules, e)
			continue
		}
		if r.Runs != nil && r.Runs(e.Binary) {
			return allowedBy(e)
		}
		reason = BinaryNotGranted
	}
	if len(withRules) == 0 {
		return Verdict{Reason: reason}
	}
	v := opens(withRules, r.Runs)
	if v.Allowed && q != nil {
		v = q.decide(withRules, r.Runs)
	}
	v.ByRequest = true
	return v
}

// opens decides on a connection that only grants with rules match.
func opens(grants []*Entry, runs func(binary string) bool) Verdict {
	i := slices.IndexFunc(grants, func(e *Entry) bool { return e.Binary == "" })
	if i < 0 && runs != nil {
		i = slices.IndexFunc(grants, func(e *Entry) bool { return runs(e.Binary) })
	}
	if i < 0 {
		return Verdict{Reason: BinaryNotGranted}
	}
	return allowedBy(grants[i])
}

func (n *Network) decideLookup(t target) Verdict {
	owner := serviceOwner(t.name)
	for _, e := range append(n.denying(t), n.deny.matching(owner, netip.Addr{})...) {
		if e.Protocol == "" {
			return Verdict{Reason: DenyRule, Entry: e.Label()}
		}
	}
	named := append(n.grants.matching(t.name, netip.Addr{}), n.grants.matching(owner, netip.Addr{})...)
	switch {
	case t.name == "", len(named) == 0 && !n.unrestricted:
		return Verdict{Reason: NotGranted}
	case t.class == public && n.unrestricted:
		return allowedUnrestricted()
	case t.class == public:
		return allowedBy(named[0])
	}
	// In an answer, a loopback address would mean the sandbox itself.
	if grants := n.reaching(t); len(grants) > 0 && t.class != loopback {
		return allowedBy(grants[0])
	}
	return Verdict{Reason: GuardedAddress}
}

func allowedBy(e *Entry) Verdict {
	return Verdict{Allowed: true, Entry: e.Label(), ByName: e.Name != ""}
}

func allowedUnrestricted() Verdict { return Verdict{Allowed: true, Entry: accessUnrestricted} }

// reaching returns the grants that match t and pass the guard.
func (n *Network) reaching(t target) []*Entry {
	grants := n.grants.matching(t.name, t.addr)
	if t.class == public {
		return grants
	}
	return n.narrow(slices.DeleteFunc(grants, func(e *Entry) bool { return !e.reaches(t.class) }), t)
}

// narrow cuts grants down to what every ceiling allows for a guarded target. An
// exact name fits under a wildcard, and one address under a range, but they
// must not pass a guard that stops the ceiling's own entry.
func (n *Network) narrow(grants []*Entry, t target) []*Entry {
	for _, ceiling := range n.ceilings {
		bounds, kept := ceiling.reaching(t), grants[:0]
		for _, e := range grants {
			narrowed := *e
			narrowed.Ports = subtract(e.Ports, uncovered(e, bounds))
			if len(narrowed.Ports) > 0 {
				kept = append(kept, &narrowed)
			}
		}
		grants = kept
	}
	return grants
}
