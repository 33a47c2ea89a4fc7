package suggest

import (
	"cmp"

	"github.com/postern/postern/policy"
)

// binding knows which hosts are granted to certain programs only. A denial at
// another port does not say so, and that port must not open to every program.
type binding struct {
	base *policy.Network
	// probes has the ends of each granted range, if any grant has a binary.
	probes map[target]bool
	// seen stands in for a policy that was not given: it says of each host that
	// a run reached whether every flow to it had a binary.
	seen map[string]bool
}

func newBinding(base *policy.Network, allowed []attempt, hasPolicy bool) binding {
	b := binding{base: base, probes: map[target]bool{}, seen: map[string]bool{}}
	anyBinary := false
	for _, e := range base.Grants() {
		anyBinary = anyBinary || e.Binary != ""
		// Both ends, as one may be port 53, which opens nothing.
		for _, ports := range e.Ports {
			b.probes[target{protocol: e.Protocol, port: ports.From}] = true
			b.probes[target{protocol: e.Protocol, port: ports.To}] = true
		}
	}
	if !anyBinary {
		b.probes = nil
	}
	for _, a := range allowed {
		// What learning let pass says nothing of the grants.
		if host := cmp.Or(a.Host, a.Address); !hasPolicy && a.Grant != "unrestricted" {
			bound, known := b.seen[host]
			b.seen[host] = a.Binary != "" && (bound || !known)
		}
	}
	return b
}

// holds reports whether the request's host has grants, and all name a binary.
func (b binding) holds(request policy.Request) bool {
	bound := b.seen[cmp.Or(request.Name, request.Addr.String())]
	request.Runs = nil
	for probe := range b.probes {
		request.Protocol, request.Port = probe.protocol, probe.port
		verdict := b.base.Decide(request)
		if verdict.Allowed {
			return false
		}
		bound = bound || verdict.Reason == policy.BinaryNotGranted
	}
	return bound
}
