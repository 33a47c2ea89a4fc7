package suggest

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// binding knows which hosts are granted to certain programs only. A denial at
// another port does not say so, and that port must not open to every program.
type binding struct {
	base *policy.Network
	// open and bound have the ends of each granted range, for grants without and with a binary.
	open, bound probes
	// ruled has those of the grants with rules.
	ruled probes
	// seen is used when no policy was given: it says of each host that
	// a run reached whether every flow to it had a binary.
	seen map[string]bool
}

func newBinding(base *policy.Network, allowed []attempt, hasPolicy bool) binding {
	b := binding{base: base, open: probes{}, bound: probes{}, ruled: probes{}, seen: map[string]bool{}}
	for _, e := range base.Grants() {
		if e.Binary == "" {
			b.open.add(e)
		} else {
			b.bound.add(e)
		}
		if len(e.HTTP)+len(e.Git) > 0 {
			b.ruled.add(e)
		}
	}
	for _, a := range allowed {
		// A flow that only --learn allowed says nothing about the grants.
		if host := cmp.Or(a.Host, a.Address); !hasPolicy && a.Grant != "unrestricted" {
			bound, known := b.seen[host]
			b.seen[host] = a.Binary != "" && (bound || !known)
		}
	}
	return b
}

// holds reports whether the request's host has grants, and all name a binary.
func (b binding) holds(request policy.Request) bool {
	request.Runs = nil
	finds := func(among probes, wanted func(policy.Verdict) bool) bool {
		for _, list := range among.near(request) {
			for _, probe := range list {
				request.Protocol, request.Port = probe.protocol, probe.port
				if wanted(b.base.Decide(request)) {
					return true
				}
			}
		}
		return false
	}
	bound := b.seen[cmp.Or(request.Name, request.Addr.String())] ||
		finds(b.bound, func(v policy.Verdict) bool { return v.Reason == policy.BinaryNotGranted })
	return bound && !finds(b.open, func(v policy.Verdict) bool { return v.Allowed })
}

// hasRules reports whether a grant with rules matches the request's host.
func (b binding) hasRules(request policy.Request) bool {
	return slices.ContainsFunc(b.ruled.near(request), func(list []target) bool { return len(list) > 0 })
}

// hostKey is a grant's host: a name or a wildcard, or else a range.
type hostKey struct {
	name   string
	prefix netip.Prefix
}

// probes holds protocols and ports to ask a policy about, by the host of their grant.
type probes map[hostKey][]target

func (p probes) add(e policy.Entry) {
	key := hostKey{e.Name, e.Prefix}
	// Both ends, as one may be port 53, which opens nothing.
	for _, ports := range e.Ports {
		p[key] = append(p[key], target{protocol: e.Protocol, port: ports.From}, target{protocol: e.Protocol, port: ports.To})
	}
}

// near returns the probes of each host that matches the request's name or address.
func (p probes) near(request policy.Request) (lists [][]target) {
	if len(p) == 0 {
		return nil
	}
	_, parent, _ := strings.Cut(request.Name, ".")
	lists = append(lists, p[hostKey{name: request.Name}], p[hostKey{name: "*." + parent}])
	for ; parent != ""; _, parent, _ = strings.Cut(parent, ".") {
		lists = append(lists, p[hostKey{name: "**." + parent}])
	}
	for bits := range request.Addr.BitLen() + 1 {
		lists = append(lists, p[hostKey{prefix: netip.PrefixFrom(request.Addr, bits).Masked()}])
	}
	return lists
}
