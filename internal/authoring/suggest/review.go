package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/policy"
)

const (
	guessComment = "ports guessed: only a look-up was seen"
	whyGuarded   = "the address is guarded, not public; grant it yourself if the job should reach it"
	whyDenied    = "a deny entry covers it"
	whyCeiling   = "it is outside a ceiling"
	whyNoPort    = "its port is unknown, and a ceiling or deny entry forbids 80, 443 and 22"
	whyNoBinary  = "it is granted to certain programs only, and the result does not give a usable path for this one"
)

type target struct {
	host     string
	protocol policy.Protocol
	port     uint16
	binary   string
}

// need is one port of one host that the policy lacks.
type need struct {
	target
	comment string
	from    attempt
}

func (n need) grant() Grant {
	g := Grant{Host: n.host, Protocol: n.protocol, Binary: n.binary, Guessed: n.comment == guessComment, comment: n.comment}
	if n.protocol != policy.ICMP {
		g.Ports = []uint16{n.port}
	}
	return g
}

// review decides what each attempt needs, and notes what cannot be had.
type review struct {
	Input
	base *policy.Network
	// public allows every public address, and so tells which are guarded.
	public  *policy.Network
	leftOut []LeftOut
	noted   map[string]bool
	// settled holds the names whose look-up needs no guess: a connection has
	// shown the port, or the name is left out.
	settled map[string]bool
	binding binding
	// denied holds each host and port with a denial, read those where requests were read, and
	// judged those where one lacked a rule. ruled holds the hosts of judged.
	denied, read, judged map[target]bool
	ruled                map[string]bool
}

func newReview(in Input, base *policy.Network) *review {
	open, _ := policy.Admit(policy.Input{Flags: []policy.Flag{{Name: "unrestricted"}}})
	return &review{
		Input: in, base: base, public: open.Network,
		leftOut: []LeftOut{}, noted: map[string]bool{}, settled: map[string]bool{},
		denied: map[target]bool{}, read: map[target]bool{}, judged: map[target]bool{}, ruled: map[string]bool{},
	}
}

// grants returns all that the policy lacks.
func (r *review) grants(denied, allowed []attempt) []Grant {
	r.binding = newBinding(r.base, allowed, r.Policy != nil)
	withRules, denied := r.rules(denied)
	return merge(r.needs(denied, allowed), withRules)
}

func (r *review) needs(denied, allowed []attempt) []need {
	var needs []need
	var lookups []attempt
	unresolved := map[string]bool{}
	for _, a := range denied {
		switch {
		case !r.screen(&a):
		case a.Protocol != policy.DNS:
			needs = append(needs, r.connection(a)...)
		case !r.resolves(a.Host):
			lookups, unresolved[a.Host] = append(lookups, a), true
		}
	}
	// With no policy to extend, what the runs were granted would be lost. With
	// one, a flow still gives the port of a name whose address alone is granted.
	for _, a := range allowed {
		a.Reason = ""
		if (r.Policy == nil || unresolved[a.Host]) && r.screen(&a) && a.Protocol != policy.DNS {
			needs = append(needs, r.connection(a)...)
		}
	}
	needs = slices.DeleteFunc(needs, func(n need) bool {
		if !r.keepsRules(n) {
			return true
		}
		fits := r.admits(n.grant())
		if !fits {
			r.leave(n.from, whyCeiling)
		}
		return !fits
	})
	for _, n := range needs {
		if addr, err := netip.ParseAddr(n.host); err == nil {
			r.settled[reverseName(addr)] = true // The reverse look-up of a granted address is allowed.
		}
	}
	return append(needs, r.guesses(lookups)...)
}

func (r *review) resolves(name string) bool {
	return r.base.Decide(policy.Request{Name: name, Protocol: policy.DNS}).Allowed
}

func (r *review) leave(a attempt, why string) {
	what := cmp.Or(a.Host, a.Address)
	if a.Port != 0 {
		what += " port " + strconv.Itoa(int(a.Port))
	}
	what += " (" + string(a.Protocol) + ")"
	if a.Method != "" {
		what = remedy.What(a.recorded())
	}
	if !r.noted[what+why] {
		r.noted[what+why] = true
		r.leftOut = append(r.leftOut, LeftOut{what, why})
	}
}

// screen normalises a, and reports whether a grant may be made of it.
func (r *review) screen(a *attempt) bool {
	name, isName := policy.NormalizeName(a.Host)
	if isName {
		a.Host = name
	}
	if a.Reason != "" {
		r.denied[a.endpoint()] = true
	}
	why := r.objection(*a, isName)
	if why != "" {
		r.leave(*a, why)
		r.settled[a.Host] = r.settled[a.Host] || a.Reason != policy.Limit
	}
	return why == ""
}

func (r *review) objection(a attempt, isName bool) string {
	request := r.request(a)
	grantable := []policy.Reason{"", policy.NotGranted, policy.PortNotGranted, policy.BinaryNotGranted, policy.NameMismatch}
	switch {
	case a.Reason == policy.DenyRule, r.base.Decide(request).Reason == policy.DenyRule:
		return whyDenied
	case a.Reason == policy.Limit:
		return "the run hit a limit on connections or look-ups, which no grant raises"
	case strings.Contains(a.Host+a.Binary+a.Method+a.Path+a.Ref, "[masked:"):
		return "a secret was masked in its name; find out why the job put it there"
	case remedy.Concerns(a.recorded()) && !a.lacksRule():
		return remedy.Why(a.recorded())
	case a.Reason == policy.NameMismatch && !isName:
		return "its TLS or HTTP greeting named no host; only a grant of the address, which skips the name check, would allow it"
	case !isName && (a.Host != "" || a.Protocol == policy.DNS):
		return "it is not a valid host name"
	case !request.Addr.IsValid() && (a.Address != "" || a.Host == ""):
		return "it has no valid address"
	case a.Reason == policy.GuardedAddress,
		!r.public.Decide(policy.Request{Name: a.Host, Addr: request.Addr, Own: request.Own, Protocol: policy.ICMP}).Allowed:
		if r.base.Decide(request).Allowed {
			return "" // The policy's author has granted it since.
		}
		return whyGuarded
	case !slices.Contains([]policy.Protocol{policy.TCP, policy.UDP, policy.ICMP, policy.DNS}, a.Protocol):
		return "only TCP, UDP and ICMP echo can be granted"
	case (a.Protocol == policy.TCP || a.Protocol == policy.UDP) && (a.Port == 0 || a.Port == 53):
		return "no grant opens that port"
	case !slices.Contains(grantable, a.Reason) && !a.lacksRule():
		return "it was denied for a reason that this postern does not know"
	}
	return ""
}

func (r *review) request(a attempt) policy.Request {
	addr, _ := netip.ParseAddr(a.Address)
	addr = policy.NormalizeAddr(addr)
	return policy.Request{
		Name: a.Host, Addr: addr, Protocol: a.Protocol, Port: a.Port, Own: r.Own != nil && r.Own(addr),
		Runs: func(binary string) bool { return binary == a.Binary },
	}
}

// connection returns the one need that a has, if it has any.
func (r *review) connection(a attempt) []need {
	request := r.request(a)
	verdict := r.base.Decide(request)
	r.settled[a.Host] = true
	if verdict.Allowed && (a.Host == "" || a.Host == "localhost" || r.resolves(a.Host) || a.Reason == policy.GuardedAddress) {
		return nil
	}
	n := need{target{cmp.Or(a.Host, request.Addr.String()), a.Protocol, a.Port, ""}, "seen in a run", a}
	switch {
	case a.Host == "":
		n.comment = "reached by address, with no look-up"
	case a.Reason == policy.NameMismatch:
		n.comment = "named in TLS or HTTP, at another host's address"
	}
	// A flow has a binary only if a grant asked for one.
	if a.Reason == policy.BinaryNotGranted || verdict.Reason == policy.BinaryNotGranted || a.Reason == "" && a.Binary != "" ||
		a.Reason != "" && r.binding.holds(request) {
		if !nameable(a.Binary) || a.Protocol != policy.TCP {
			r.leave(a, whyNoBinary)
			return nil
		}
		n.binary, n.comment = a.Binary, "for this program only"
	}
	return []need{n}
}

// nameable reports whether a grant can name just this program. A * in its path would be read as a pattern.
func nameable(binary string) bool {
	if binary == "" || strings.Contains(binary, "*") || strings.TrimSpace(binary) != binary ||
		strings.ContainsFunc(binary, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return false
	}
	_, report := policy.Entry{Binary: binary}.Normalize()
	return !slices.ContainsFunc(report.Errors, func(p policy.Problem) bool { return p.Path == "/binary" })
}

// guesses gives the web's ports to names that were only looked up, or SSH's if
// those are forbidden. Any grant of a name lets its look-up pass.
func (r *review) guesses(lookups []attempt) []need {
	var needs []need
	for _, ports := range [][]uint16{{80, 443}, {22}} {
		var tried []need
		for _, a := range lookups {
			for _, port := range ports {
				host := owner(a.Host)
				if !r.settled[host] &&
					r.base.Decide(policy.Request{Name: host, Protocol: policy.TCP, Port: port}).Reason != policy.DenyRule {
					tried = append(tried, need{target{host, policy.TCP, port, ""}, guessComment, a})
				}
			}
		}
		for _, n := range tried {
			if r.admits(n.grant()) {
				needs, r.settled[n.host] = append(needs, n), true
			}
		}
	}
	for _, a := range lookups {
		if !r.settled[owner(a.Host)] {
			r.leave(a, whyNoPort)
		}
	}
	return needs
}

// admits reports whether g is valid and inside the ceilings.
func (r *review) admits(g Grant) bool {
	e, valid := g.entry()
	return valid && r.base.Fits(e)
}

// owner strips "_service._proto.": a grant of the rest covers that look-up.
func owner(name string) string {
	labels := strings.SplitN(name, ".", 3)
	if len(labels) == 3 && labels[0][0] == '_' && slices.Contains([]string{"_tcp", "_udp", "_tls", "_sctp"}, labels[1]) {
		return labels[2]
	}
	return name
}

func reverseName(addr netip.Addr) string {
	name, digits := "ip6.arpa", func(b byte) string { return fmt.Sprintf("%x.%x.", b&15, b>>4) }
	if addr.Is4() {
		name, digits = "in-addr.arpa", func(b byte) string { return fmt.Sprintf("%d.", b) }
	}
	for _, b := range addr.AsSlice() {
		name = digits(b) + name
	}
	return name
}
