package policy

import "net/netip"

// WithStandIns returns n for the packet filter of a run whose resolver gives
// out addresses from standIns in place of real ones. Those stand for names, so
// [Network.Learn] and [Network.Spans] do not apply the guard to them.
func (n *Network) WithStandIns(standIns netip.Prefix) *Network {
	filtered := *n
	filtered.standIns = standIns
	return &filtered
}

// filteredGrants returns the grants and, if every public name is allowed, one
// more for the stand-ins.
func (n *Network) filteredGrants() []Entry {
	if !n.unrestricted || !n.standIns.IsValid() {
		return n.grants.entries
	}
	return append(n.Grants(), Entry{ID: accessUnrestricted, Prefix: n.standIns, Protocol: TCP, Ports: everyPort()})
}
