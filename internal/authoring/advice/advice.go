// Package advice words a denial so that a person or a model can act on it.
package advice

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Denial is one denied attempt. A look-up has no port, and a connection to a
// bare address no host.
type Denial struct {
	Host, Address string
	Port          int
	Protocol      policy.Protocol
	Reason        policy.Reason
	Binary        string
	// Method and Path are set for a request, and Ref for a git push.
	Method, Path, Ref string
}

// Terms are what limits the remedies.
type Terms struct {
	Ceilings []policy.Source
	// Network is the policy that denied it. It may be nil.
	Network *policy.Network
	// Own reports whether an address is the host's own. It may be nil.
	Own func(netip.Addr) bool
	// Proxied says that the run goes through an upstream proxy.
	Proxied bool
	// Installation says that the policy is an installation's, which no flag can widen.
	Installation bool
	// UnseenIndex returns a file that the command cannot see and that configures an index
	// in place of a preset's hosts, with the toolchain that passes it on. It may be nil.
	UnseenIndex func(preset string) (file, toolchain string)
	// LearnsRequests reports whether --learn-requests names a host. It may be nil.
	LearnsRequests func(host string) bool
}

// Subject says what was denied, and why, on one printable line.
func (d Denial) Subject() string {
	if remedy.Concerns(d.recorded()) {
		return remedy.Subject(d.recorded())
	}
	what := d.Host + " (DNS look-up)"
	if d.Protocol != policy.DNS {
		detail := strings.ToUpper(string(d.Protocol))
		if d.Host != "" && d.Address != "" {
			detail += " to " + d.Address
		}
		what = fmt.Sprintf("%s (%s)", remedy.HostPort(cmp.Or(d.Host, d.Address), d.Port), detail)
	}
	return printable.Line(what + ": " + remedy.Why(d.recorded()))
}

// Remedy says what would allow d, on one printable line. A flag that it names
// has been tried: it is admitted, and it does allow d.
func (d Denial) Remedy(terms Terms) string {
	if terms.Installation && remedy.NeedsAdmin(d.recorded()) {
		return remedy.AskAdmin
	}
	switch d.Reason {
	case policy.DenyRule:
		return "to allow it: remove the deny entry, which wins over every grant"
	case policy.Limit:
		if d.Method == "" {
			return "no flag raises that bound: open fewer at once"
		}
	default:
	}
	if remedy.Concerns(d.recorded()) {
		return d.requestRemedy(terms)
	}
	if text := d.ruleRemedy(terms); text != "" {
		return text
	}
	if terms.Proxied && (d.Protocol == policy.UDP || d.Protocol == policy.ICMP) {
		return "no grant can allow it: an upstream proxy carries only TCP"
	}
	preset := d.preset()
	if preset != "" && terms.UnseenIndex != nil {
		if file, toolchain := terms.UnseenIndex(preset); file != "" {
			return fmt.Sprintf("%s names another index, and is not visible inside: add --with %s, and allow that index",
				printable.Word(file), toolchain)
		}
	}
	// Prefer a grant of the exact name to one of the address.
	for _, host := range []string{d.Host, d.Address} {
		grant := d.grant(host)
		if host == "" || !d.allowedBy(grant, Terms{Own: terms.Own}) {
			continue
		}
		grant = d.withinCeilings(grant, terms)
		flag := "--allow " + printable.Word(grant.String())
		switch {
		case !d.allowedBy(grant, terms):
			if widest := d.ceilingsRule(terms); widest != "" {
				return "a ceiling grants this host only with rules: add to network.grants what the command needs of " + widest
			}
			return "a ceiling forbids the grant that would allow it, " + printable.Word(grant.String())
		case d.Reason == policy.GuardedAddress:
			return "to allow it, if the command should reach an internal address: " + flag
		case d.Reason == policy.BinaryNotGranted && d.Binary != "":
			return printable.Line(fmt.Sprintf("to allow it: a grant with binary: %s, or for every program %s", d.Binary, flag))
		case preset != "" && len(terms.Ceilings) == 0:
			return "to allow it: " + flag + " (or, for all of that ecosystem's hosts, --allow preset:" + preset + ")"
		}
		return "to allow it: " + flag
	}
	if d.Reason == policy.GuardedAddress && d.Protocol == policy.DNS {
		return "no name reaches such an address: grant the address itself, with its port"
	}
	return "no grant can allow it"
}

// preset returns the name of the one that would have allowed d, or "".
func (d Denial) preset() string {
	if d.Reason != policy.NotGranted || d.Host == "" || d.Protocol != policy.DNS && (d.Protocol != policy.TCP || d.Port != 443) {
		return ""
	}
	for _, preset := range policy.Presets() {
		if slices.Contains(preset.Grants, d.Host) || slices.Contains(preset.Grants, d.Host+":443") {
			return preset.Name
		}
	}
	return ""
}

// grant returns the entry that covers d at host, which is d's name or address.
// For a look-up, it has the default ports.
func (d Denial) grant(host string) policy.Entry {
	switch {
	case d.Protocol == policy.DNS:
		return policy.Entry{Name: host}
	case d.Port == 0:
		return policy.Entry{Name: host, Protocol: d.Protocol}
	}
	return onePort(host, d.Protocol, uint16(d.Port))
}

func onePort(host string, protocol policy.Protocol, port uint16) policy.Entry {
	return policy.Entry{Name: host, Protocol: protocol, Ports: []policy.PortRange{{From: port, To: port}}}
}

// withinCeilings narrows a look-up's grant, whose ports are only a guess, to one
// that fits the ceilings. It returns grant if there is none.
func (d Denial) withinCeilings(grant policy.Entry, terms Terms) policy.Entry {
	if d.Protocol != policy.DNS || d.allowedBy(grant, terms) {
		return grant
	}
	for _, port := range []uint16{443, 80, 22} {
		if narrower := onePort(grant.Name, policy.TCP, port); d.allowedBy(narrower, terms) {
			return narrower
		}
	}
	return grant
}

func (d Denial) allowedBy(grant policy.Entry, terms Terms) bool {
	trial, report := policy.Admit(policy.Input{Entries: []policy.Entry{grant}, Ceilings: terms.Ceilings})
	return report.Valid && trial.Network.Decide(d.request(terms)).Allowed
}

func (d Denial) request(terms Terms) policy.Request {
	request := policy.Request{Name: d.Host, Protocol: d.Protocol, Port: uint16(d.Port)}
	if addr, err := netip.ParseAddr(d.Address); err == nil {
		request.Addr, request.Own = addr, terms.Own != nil && terms.Own(addr)
	}
	if d.Method != "" {
		request.HTTP = remedy.Request(d.recorded())
	}
	return request
}

// EnforcedWhenLearning reports whether d is refused even under --learn.
func (d Denial) EnforcedWhenLearning() bool {
	switch d.Reason {
	case policy.DenyRule, policy.GuardedAddress, policy.Limit,
		policy.ForeignCredential, policy.CertificateRejected, policy.ServerNotVerified:
		return true
	case policy.NameMismatch:
		return d.Method != ""
	case policy.RequestNotGranted:
		return d.Method == ""
	default:
		return false
	}
}
