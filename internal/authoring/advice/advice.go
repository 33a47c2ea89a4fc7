// Package advice words a denial so that a person or a model can act on it.
package advice

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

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
}

// Terms are what limits the remedies.
type Terms struct {
	Ceilings []policy.Source
	// Own reports whether an address is the host's own. It may be nil.
	Own func(netip.Addr) bool
	// Proxied says that the run goes through an upstream proxy.
	Proxied bool
	// Installation says that the policy is an installation's, which no flag can widen.
	Installation bool
}

// Subject says what was denied, and why, on one printable line.
func (d Denial) Subject() string {
	what := d.Host + " (DNS look-up)"
	if d.Protocol != policy.DNS {
		detail := strings.ToUpper(string(d.Protocol))
		if d.Host != "" && d.Address != "" {
			detail += " to " + d.Address
		}
		what = fmt.Sprintf("%s (%s)", withPort(cmp.Or(d.Host, d.Address), d.Port), detail)
	}
	return printable.Line(what + ": " + d.why())
}

func (d Denial) why() string {
	switch d.Reason {
	case policy.NotGranted:
		return "not granted"
	case policy.PortNotGranted:
		return "granted, but not for this port and protocol"
	case policy.BinaryNotGranted:
		return "not granted to " + cmp.Or(d.Binary, "a program that could not be identified")
	case policy.DenyRule:
		return "a deny entry covers it"
	case policy.GuardedAddress:
		return cmp.Or(d.Address, "its address") + " is guarded, not public"
	case policy.NameMismatch:
		if d.Host == "" {
			return "its TLS or HTTP greeting gave no readable name"
		}
		return "the address is granted under another name"
	case policy.Limit:
		return "the run has too many connections or look-ups"
	}
	return string(d.Reason)
}

// Remedy says what would allow d, on one printable line. A flag that it names
// has been tried: it is admitted, and it does allow d.
func (d Denial) Remedy(terms Terms) string {
	if terms.Installation && d.Reason != policy.Limit {
		return "only the workspace's admin can change what this installation may reach"
	}
	switch d.Reason {
	case policy.DenyRule:
		return "to allow it: remove the deny entry, which wins over every grant"
	case policy.Limit:
		return "no flag raises that bound: open fewer at once"
	default:
	}
	if terms.Proxied && (d.Protocol == policy.UDP || d.Protocol == policy.ICMP) {
		return "no grant can allow it: an upstream proxy carries only TCP"
	}
	// A wildcard gives way to the exact name, and that to the address.
	for _, host := range []string{d.Host, d.Address} {
		grant := d.Grant(host)
		if host == "" || !d.allowedBy(grant, Terms{Own: terms.Own}) {
			continue
		}
		grant = d.withinCeilings(grant, terms)
		flag := "--allow " + printable.Word(grant)
		switch {
		case !d.allowedBy(grant, terms):
			return "a ceiling forbids the grant that would allow it, " + printable.Word(grant)
		case d.Reason == policy.GuardedAddress:
			return "to allow it, if the command should reach an internal address: " + flag
		case d.Reason == policy.BinaryNotGranted && d.Binary != "":
			return printable.Line(fmt.Sprintf("to allow it: a grant with binary: %s, or for every program %s", d.Binary, flag))
		}
		return "to allow it: " + flag
	}
	if d.Reason == policy.GuardedAddress && d.Protocol == policy.DNS {
		return "no name reaches such an address: grant the address itself, with its port"
	}
	return "no grant can allow it"
}

// Grant returns the short form that covers d at host, which is d's name or address.
func (d Denial) Grant(host string) string {
	switch d.Protocol {
	case policy.DNS:
		return host
	case policy.TCP:
		return withPort(host, d.Port)
	}
	return string(d.Protocol) + "://" + withPort(host, d.Port)
}

// withinCeilings narrows a look-up's grant, whose ports are only a guess, to one
// that the ceilings admit. It returns grant if there is none.
func (d Denial) withinCeilings(grant string, terms Terms) string {
	if d.Protocol != policy.DNS {
		return grant
	}
	for _, narrower := range []string{grant, withPort(grant, 443), withPort(grant, 80), withPort(grant, 22)} {
		if d.allowedBy(narrower, terms) {
			return narrower
		}
	}
	return grant
}

func withPort(host string, port int) string {
	if port == 0 {
		return host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(port)
}

func (d Denial) allowedBy(grant string, terms Terms) bool {
	trial, report := policy.Admit(policy.Input{Flags: []policy.Flag{{Name: "allow", Value: grant}}, Ceilings: terms.Ceilings})
	if !report.Valid {
		return false
	}
	request := policy.Request{Name: d.Host, Protocol: d.Protocol, Port: uint16(d.Port)}
	if addr, err := netip.ParseAddr(d.Address); err == nil {
		request.Addr, request.Own = addr, terms.Own != nil && terms.Own(addr)
	}
	return trial.Network.Decide(request).Allowed
}
