package policy

import (
	"net/netip"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// This file holds a slow, plain statement of the rules, and random input that
// is drawn from few enough values to collide often.

type sample struct {
	text  string
	as    string // what it is judged as, if not itself
	class class
}

func samples() []sample {
	return []sample{
		{"203.0.113.7", "", public}, {"203.0.113.127", "", public}, {"203.0.113.128", "", public}, {"11.0.0.0", "", public},
		{"9.255.255.255", "", public}, {"2001:db8::1", "", public}, {"2001:db8:1::", "", public}, {"2003::", "", public},
		{"10.0.0.0", "", private}, {"10.1.0.1", "", private}, {"10.255.255.255", "", private}, {"100.100.100.199", "", private},
		{"172.31.255.255", "", private}, {"192.168.0.1", "", private}, {"fd00::1", "", private},
		{"169.254.77.7", "", sensitive}, {"100.100.100.200", "", sensitive}, {"168.63.129.16", "", sensitive},
		{"192.0.0.192", "", sensitive}, {"fd00:ec2::7", "", sensitive}, {"fe80::1", "", sensitive},
		{"127.0.0.1", "", loopback}, {"127.0.0.2", "", loopback}, {"::1", "127.0.0.1", loopback},
		{"0.0.0.0", "", unreachable}, {"::", "", unreachable}, {"224.0.0.1", "", unreachable},
		{"ff02::1", "", unreachable}, {"255.255.255.255", "", unreachable},
		{"::ffff:10.1.0.1", "10.1.0.1", private}, {"64:ff9b::203.0.113.7", "203.0.113.7", public},
		{"64:ff9b::169.254.77.7", "169.254.77.7", sensitive}, {"2002:a01:1:ffff::9", "10.1.0.1", private},
		{"2002:cb00:717f:1::", "203.0.113.127", public},
		{"240.0.0.1", "", private}, {"192.0.0.8", "", private}, {"5f00::1", "", private},
		{"fd00:42::42", "", sensitive}, {"2001::1", "", sensitive},
		{"64:ff9b:1::203.0.113.7", "", private}, {"64:ff9b:1::10.1.0.1", "", private},
		{"64:ff9b:1::169.254.77.7", "", sensitive}, {"64:ff9b:1::127.0.0.1", "", sensitive},
	}
}

func (s sample) judged() netip.Addr {
	if s.as != "" {
		return netip.MustParseAddr(s.as)
	}
	return netip.MustParseAddr(s.text)
}

func pick(t *rapid.T, words string) string {
	return strings.TrimPrefix(rapid.SampledFrom(strings.Fields(words)).Draw(t, "word"), "-")
}

func drawEntry(t *rapid.T, deny bool) string {
	host := pick(t, `a.d.test d.test a.b.d.test *.d.test **.d.test *.b.d.test 0.0.0.0/0 203.0.113.0/24 203.0.113.0/25 203.0.113.7
		10.0.0.0/7 10.0.0.0/8 10.1.0.0/16 10.1.0.1 100.64.0.0/10 100.100.100.200 169.254.0.0/16 169.254.77.7 localhost
		::/0 2000::/3 2001:db8::/48 2001:db8::1 fd00::/8 fd00:ec2::7 fe80::1
		240.0.0.0/4 64:ff9b:1::/48 64:ff9b:1::203.0.113.7 64:ff9b:1::169.254.77.7`)
	rest := pick(t, "- - ports:80 ports:50-81 ports:81-443 ports:'*' protocol:udp,ports:'*' protocol:udp,ports:80 protocol:icmp")
	if host == "localhost" {
		rest = "ports:80"
	}
	if !deny && !strings.Contains(rest, "protocol") {
		rest = strings.TrimPrefix(rest+","+pick(t, "- - binary:/a binary:/b"), ",")
	}
	return "{host: '" + host + "', " + strings.ReplaceAll(rest, ":", ": ") + "}"
}

func drawEntries(t *rapid.T, deny bool, most int) []string {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string { return drawEntry(t, deny) }), 0, most).Draw(t, "entries")
}

func networkFile(access string, grants, deny []string) *Source {
	return file("network: {access: " + access + ", grants: [" + strings.Join(grants, ",") + "], deny: [" + strings.Join(deny, ",") + "]}")
}

func drawFile(t *rapid.T) *Source {
	return networkFile(pick(t, "restricted restricted unrestricted"), drawEntries(t, false, 16), drawEntries(t, true, 2))
}

// drawFitting returns a policy of those random grants that fit the ceiling.
func drawFitting(t *rapid.T, ceiling *Source) *Network {
	ceilings := []Source{*ceiling}
	fits := func(access string, grants ...string) bool {
		_, report := Admit(Input{File: networkFile(access, grants, nil), Ceilings: ceilings})
		return report.Valid
	}
	access := pick(t, "restricted unrestricted")
	if !fits(access) {
		access = "restricted"
	}
	grants := slices.DeleteFunc(drawEntries(t, false, 30), func(e string) bool { return !fits(access, e) })
	return admit(t, Input{File: networkFile(access, grants, nil), Ceilings: ceilings}).Network
}

func drawOwn(t *rapid.T) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(pick(t, "203.0.113.7 10.1.0.1 2001:db8::1 127.0.0.1")), netip.MustParseAddr("fe80::1")}
}

// eachRequest tries every sample, protocol and telling port under one name and owner.
func eachRequest(t *rapid.T, own []netip.Addr, try func(Request, sample)) {
	name, owner := pick(t, "- a.d.test b.d.test d.test a.b.d.test other.test _s._tcp.a.d.test"), pick(t, "- /a /b")
	for _, s := range samples() {
		r := Request{Name: name, Addr: netip.MustParseAddr(s.text), Own: slices.Contains(own, s.judged())}
		if owner != "" {
			r.Runs = func(binary string) bool { return binary == owner }
		}
		if r.Own && (s.class == public || s.class == private) {
			s.class = sensitive
		}
		for _, r.Protocol = range []Protocol{TCP, UDP, ICMP, DNS} {
			for _, r.Port = range []uint16{0, 52, 53, 54, 80, 81, 82, 443, 65535} {
				try(r, s)
			}
		}
	}
}

func modelNames(e Entry, name string) bool {
	if suffix, ok := strings.CutPrefix(e.Name, "**"); ok {
		return strings.HasSuffix(name, suffix)
	}
	if suffix, ok := strings.CutPrefix(e.Name, "*"); ok {
		return strings.HasSuffix(name, suffix) && strings.Count(name, ".") == strings.Count(suffix, ".")
	}
	return name != "" && e.Name == name
}

func modelHost(e Entry, r Request, s sample) bool {
	if v4, ok := strings.CutPrefix(s.text, "64:ff9b:1::"); ok && e.deny && e.Prefix.Contains(netip.MustParseAddr(v4)) {
		return true
	}
	return modelNames(e, r.Name) || e.Prefix.Contains(s.judged())
}

func modelPort(e Entry, r Request) bool {
	return (e.Protocol == "" || e.Protocol == r.Protocol) &&
		slices.ContainsFunc(e.Ports, func(p PortRange) bool { return p.From <= r.Port && r.Port <= p.To })
}

func modelReaches(e Entry, r Request, s sample) bool {
	wide := slices.Contains([]string{"0.0.0.0/0", "10.0.0.0/7", "::/0"}, e.Prefix.String())
	return modelHost(e, r, s) && (s.class == public ||
		s.class == private && !wide && !strings.Contains(e.Name, "*") ||
		(s.class == sensitive || s.class == loopback) && e.Prefix.IsSingleIP())
}

// modelLookup returns the reason for a denial, or "".
func modelLookup(n *Network, r Request, s sample) Reason {
	bare := strings.TrimPrefix(r.Name, "_s._tcp.")
	named := func(e Entry) bool { return modelNames(e, r.Name) || modelNames(e, bare) }
	reaches := func(e Entry) bool { return modelReaches(e, r, s) }
	switch {
	case slices.ContainsFunc(n.deny.entries, func(e Entry) bool { return e.Protocol == "" && (named(e) || modelHost(e, r, s)) }):
		return DenyRule
	case r.Name == "" || !n.unrestricted && !slices.ContainsFunc(n.grants.entries, named):
		return NotGranted
	case s.class == public, s.class != loopback && slices.ContainsFunc(n.grants.entries, reaches):
		return ""
	}
	return GuardedAddress
}

// modelConnection returns the reason for a denial, or "".
func modelConnection(n *Network, r Request, s sample) Reason {
	var host, port, binary bool
	for _, e := range n.grants.entries {
		if modelReaches(e, r, s) {
			host = true
			port = port || modelPort(e, r)
			binary = binary || modelPort(e, r) && (e.Binary == "" || r.Runs != nil && r.Runs(e.Binary))
		}
	}
	switch {
	case slices.ContainsFunc(n.deny.entries, func(e Entry) bool { return modelHost(e, r, s) && modelPort(e, r) }):
		return DenyRule
	case r.Protocol != ICMP && (r.Port == 53 || r.Port == 0):
		return PortNotGranted
	case binary, n.unrestricted && s.class == public:
		return ""
	case port:
		return BinaryNotGranted
	case host:
		return PortNotGranted
	case s.class != public:
		return GuardedAddress
	}
	return NotGranted
}
