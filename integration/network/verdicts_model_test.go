//go:build integration

package network

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/integration/internal/lab"
)

// This file states docs/policy.md as plainly as it can, with none of the
// product's code, over few enough hosts and ports that entries overlap often.

type addressKind int

const (
	public addressKind = iota
	private
	guarded // link-local, or the host's own
)

// place is an address that answers in the lab, with the name that leads to it alone.
type place struct {
	name, address string
	kind          addressKind
	judgedAs      string // the IPv4 address inside it, if there is one
}

var places = []place{
	{"d.verdict.example", "203.0.113.127", public, ""},
	{"a.d.verdict.example", "203.0.113.128", public, ""},
	{"a.b.d.verdict.example", "203.0.113.191", public, ""},
	{"e.verdict.example", "203.0.113.192", public, ""},
	{"b.d.verdict.example", "2001:db8:2::7f", public, ""},
	{"c.b.d.verdict.example", "2001:db8:2::80", public, ""},
	{"a.e.verdict.example", "2001:db8:2:0:8000::", public, ""},
	{"nat.d.verdict.example", "64:ff9b::203.0.113.130", public, "203.0.113.130"},
	{"p.d.verdict.example", "10.78.0.0", private, ""},
	{"p.e.verdict.example", "10.79.255.255", private, ""},
	{"q.d.verdict.example", "fd77::5", private, ""},
	{"nat.e.verdict.example", "64:ff9b::10.78.0.9", private, "10.78.0.9"},
	{"l.d.verdict.example", "169.254.77.8", guarded, ""},
	{"h.d.verdict.example", lab.Host4, guarded, ""},
	{"h.e.verdict.example", lab.Host6, guarded, ""},
}

var verdictPorts = []int{79, 6000, 6001, 6002, 6003, 65535}

func (p place) judged() netip.Addr {
	if p.judgedAs != "" {
		return netip.MustParseAddr(p.judgedAs)
	}
	return netip.MustParseAddr(p.address)
}

// attempt is a connection or a datagram to a place, by its name or its address.
type attempt struct {
	place
	byName   bool
	protocol string
	port     int
}

type entry struct {
	host, protocol string // a deny entry with no protocol covers everything
	from, to       int
	binary         string
}

type randomPolicy struct {
	unrestricted bool
	grants, deny []entry
}

func oneOf[T any](random *rand.Rand, values []T) T { return values[random.IntN(len(values))] }

// client is the program that makes every attempt.
const client = "/usr/bin/python3"

// drawBinary returns no program, or a path or a pattern that is the client's or another's.
func drawBinary(random *rand.Rand) string {
	return oneOf(random, []string{"", "", "", "", client, "/usr/bin/pyth*", "/usr/bin/curl", "/usr/sbin/**"})
}

func fitsClient(binary string) bool {
	return binary == "" || strings.HasPrefix(binary, "/usr/bin/pyth")
}

func drawEntry(random *rand.Rand, deny bool) entry {
	at := oneOf(random, places)
	e := entry{protocol: oneOf(random, []string{"tcp", "udp"}), from: oneOf(random, verdictPorts), to: oneOf(random, verdictPorts)}
	if e.from > e.to {
		e.from = oneOf(random, []int{1, e.to})
	}
	if deny && random.IntN(4) == 0 {
		e.protocol = ""
	}
	if !deny && e.protocol == "tcp" {
		e.binary = drawBinary(random)
	}
	e.host = oneOf(random, []string{
		at.name, at.judged().String(),
		oneOf(random, strings.Fields("*.d **.d *.b.d *.e **.e ** *")) + ".verdict.example",
		oneOf(random, strings.Fields(`0.0.0.0/0 203.0.113.0/24 203.0.113.0/25 203.0.113.128/25 203.0.113.128/26 198.51.100.0/24
			10.0.0.0/7 10.0.0.0/8 10.78.0.0/15 10.78.0.0/16 169.254.0.0/16
			::/0 2001:db8::/32 2001:db8:2::/65 2001:db8:2::/121 2001:db8:2::80/121 fc00::/6 fc00::/7 fd77::/64`)),
	})
	return e
}

func drawPolicy(random *rand.Rand) randomPolicy {
	p := randomPolicy{unrestricted: random.IntN(6) == 0}
	for range random.IntN(60) {
		p.grants = append(p.grants, drawEntry(random, false))
	}
	for range random.IntN(9) {
		p.deny = append(p.deny, drawEntry(random, true))
	}
	// A name that is denied on an address that is granted is too rare otherwise.
	if at := oneOf(random, places); random.IntN(2) == 0 {
		p.grants = append(p.grants, entry{at.judged().String(), "tcp", 1, 65535, ""}, entry{"**.verdict.example", "udp", 79, 79, ""})
		p.deny = append(p.deny, entry{at.name, "tcp", 1, 6002, ""})
	}
	return p
}

func (p randomPolicy) String() string {
	list := func(entries []entry) (text string) {
		for _, e := range entries {
			if text += fmt.Sprintf("\n    {host: %q", e.host); e.protocol != "" {
				text += fmt.Sprintf(", protocol: %s, ports: %d-%d", e.protocol, e.from, e.to)
			}
			if e.binary != "" {
				text += fmt.Sprintf(", binary: %q", e.binary)
			}
			text += "},"
		}
		return text
	}
	access := map[bool]string{true: "unrestricted", false: "restricted"}[p.unrestricted]
	return fmt.Sprintf("network:\n  access: %s\n  grants: [%s]\n  deny: [%s]\n", access, list(p.grants), list(p.deny))
}

func (e entry) prefix() netip.Prefix {
	if addr, err := netip.ParseAddr(e.host); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	prefix, _ := netip.ParsePrefix(e.host) // A name gives one that contains nothing.
	return prefix
}

func (e entry) names(a attempt) bool {
	_, parent, _ := strings.Cut(a.name, ".")
	return a.byName && (e.host == a.name || e.host == "*."+parent ||
		strings.HasPrefix(e.host, "**") && strings.HasSuffix(a.name, e.host[2:]))
}

func (e entry) contains(a attempt) bool { return e.prefix().Contains(a.judged()) }

func (e entry) carries(a attempt) bool {
	return e.protocol == "" || e.protocol == a.protocol && e.from <= a.port && a.port <= e.to
}

// reaches follows the manual's table of which grants open a guarded address.
func (e entry) reaches(a attempt) bool {
	switch a.kind {
	case public:
		return e.names(a) || e.contains(a)
	case private:
		widerThanItsRange := slices.Contains([]string{"0.0.0.0/0", "10.0.0.0/7", "::/0", "fc00::/6"}, e.host)
		return a.byName && e.host == a.name || e.contains(a) && !widerThanItsRange
	default:
		return e.contains(a) && e.prefix().IsSingleIP()
	}
}

func (p randomPolicy) resolves(a attempt) bool {
	denied := slices.ContainsFunc(p.deny, func(e entry) bool { return e.protocol == "" && (e.names(a) || e.contains(a)) })
	named := p.unrestricted || slices.ContainsFunc(p.grants, func(e entry) bool { return e.names(a) })
	return !denied && named && (a.kind == public || slices.ContainsFunc(p.grants, func(e entry) bool { return e.reaches(a) }))
}

func (p randomPolicy) connects(a attempt) bool {
	denied := slices.ContainsFunc(p.deny, func(e entry) bool { return (e.names(a) || e.contains(a)) && e.carries(a) })
	granted := slices.ContainsFunc(p.grants, func(e entry) bool { return e.reaches(a) && e.carries(a) && fitsClient(e.binary) })
	return !denied && (granted || p.unrestricted && a.kind == public)
}

// What a client sees.
const (
	answered   = "answered"
	unresolved = "unresolved" // by the resolver
	refused    = "refused"    // by the ruleset, or by the relay for the program
	reset      = "reset"      // by the relay, for the name in the request
)

func (p randomPolicy) outcome(a attempt) string {
	nameless := a
	nameless.byName = false
	switch {
	case a.byName && !p.resolves(a):
		return unresolved
	case p.connects(a):
		return answered
	case !p.connects(nameless):
		return refused
	case a.protocol == "udp": // Denying a name leaves its address open, and a datagram has no name in it.
		return answered
	}
	return reset
}

// forAnyProgram is the policy as the ruleset sees it.
func (p randomPolicy) forAnyProgram() randomPolicy {
	p.grants = slices.Clone(p.grants)
	for i := range p.grants {
		p.grants[i].binary = ""
	}
	return p
}
