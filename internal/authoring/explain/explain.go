// Package explain says what a run would do with a destination: whether the name may
// be looked up, its address stay in the answer, the connection be made, and a request be sent on.
package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Question is a destination, and what is known about whoever connects to it.
type Question struct {
	Name     string
	Addr     netip.Addr
	Protocol policy.Protocol
	Ports    []policy.PortRange
	// Requests is nil if the question is about the connection.
	Requests []policy.HTTPRequest
	// Own lists the host's addresses.
	Own []netip.Addr
	// Binary is the program, if known. SameProgram compares it with a grant's.
	Binary      string
	SameProgram func(a, b string) bool
}

// Parse reads a destination in the short form, with one host.
func Parse(destination string) (Question, error) {
	origin, requests, err := cutRequests(destination)
	if err != nil {
		return Question{}, fmt.Errorf("DEST: %w", err)
	}
	// It is parsed as a deny entry, which can also be an address that no grant can.
	entry, hasPorts, err := policy.ParseEntry(origin, true)
	if err != nil {
		return Question{}, fmt.Errorf("DEST: %w", err)
	}
	q := Question{Name: entry.Name, Addr: entry.Prefix.Addr(), Protocol: entry.Protocol, Ports: entry.Ports, Requests: requests}
	switch {
	case strings.HasPrefix(q.Name, "*"), entry.Prefix.IsValid() && !entry.Prefix.IsSingleIP():
		return q, fmt.Errorf("%s is many hosts: ask about one of them", destination)
	case entry.HTTP != nil:
		return q, fmt.Errorf("%s is not a URL: write it like 'GET https://api.example/path'", destination)
	case q.Protocol == policy.ICMP:
		q.Ports = []policy.PortRange{{}}
	case !hasPorts && q.Protocol == policy.UDP:
		return q, fmt.Errorf("%s needs a port", destination)
	case !hasPorts:
		q.Protocol, q.Ports = policy.TCP, []policy.PortRange{{From: 80, To: 80}, {From: 443, To: 443}}
	}
	return q, nil
}

// Answer is the verdict on the first port that is denied, or else on the last.
type Answer struct {
	Allowed bool          `json:"allowed"`
	Reason  policy.Reason `json:"reason,omitempty"`
	// Grant is the entry that allows it, and Deny the one that forbids it.
	Grant    string          `json:"grant,omitempty"`
	Deny     string          `json:"deny,omitempty"`
	Protocol policy.Protocol `json:"protocol"`
	Port     int             `json:"port,omitempty"`
	Method   string          `json:"method,omitempty"`
	Path     string          `json:"path,omitempty"`
	// Decrypted says that postern reads the requests. Rules and Credentials, which are names, say why.
	Decrypted   bool     `json:"decrypted,omitempty"`
	Rules       []string `json:"rules,omitempty"`
	Credentials []string `json:"credentials,omitempty"`

	question Question
	grants   []string // all that were needed
	byRef    bool
}

// Ask returns network's answer.
func (q Question) Ask(network *policy.Network, credentials ...policy.Credential) Answer {
	answer, rules := Answer{Protocol: q.Protocol, question: q}, verdict.NewRules(network, credentials...)
	for _, ports := range q.Ports {
		for port := int(ports.From); port <= int(ports.To); port++ {
			answer.Port = port
			v, facts := q.decide(rules, uint16(port))
			if !v.Allowed || v.Decrypt == verdict.Never || q.Requests == nil {
				answer.record(v.Verdict)
			}
			if v.Allowed && v.Decrypt != verdict.Never {
				answer.askRequests(rules, facts, credentials)
			}
			if !answer.Allowed {
				if answer.Reason == policy.PortNotGranted {
					answer.addOtherPortsRules(network)
				}
				return answer
			}
		}
	}
	return answer
}

func (a *Answer) record(v policy.Verdict) {
	a.Allowed, a.Reason = v.Allowed, v.Reason
	if !v.Allowed {
		a.Grant, a.Deny = "", v.Entry
		return
	}
	a.Grant = v.Entry
	if !slices.Contains(a.grants, v.Entry) {
		a.grants = append(a.grants, v.Entry)
	}
}

// decide returns the verdict for a client that looks the name up, connects, and gives that name in TLS or HTTP.
func (q Question) decide(rules *verdict.Rules, port uint16) (verdict.Verdict, verdict.Facts) {
	facts := verdict.Facts{Addr: q.Addr, Port: port, Protocol: q.Protocol, Own: q.Own}
	if q.Name != "" {
		own := slices.Contains(q.Own, policy.NormalizeAddr(q.Addr))
		if lookup := verdict.Answer(rules.Network, q.Name, q.Addr, own); !lookup.Allowed {
			return verdict.Verdict{Decision: verdict.Decision{Verdict: lookup}}, facts
		}
		facts.Names = []verdict.Name{{Asked: q.Name}}
		if q.Protocol == policy.TCP {
			facts.Hosts = []string{q.Name}
		}
	}
	if q.Binary != "" {
		facts.Runs = func(binary string) bool { return q.SameProgram(q.Binary, binary) }
	}
	return verdict.Connection(rules, &facts), facts
}

// Text is the answer for a person.
func (a Answer) Text(terms advice.Terms) string {
	q := a.question
	if a.Allowed {
		text := "allowed by " + printable.Line(strings.Join(a.grants, " and ")) + "\n"
		if !q.Addr.IsValid() {
			text += "if the name leads to a public address that is not denied; --resolves-to checks one\n"
		}
		return text + a.decryptionText()
	}
	denial := advice.Denial{Host: q.Name, Port: a.Port, Protocol: a.Protocol, Reason: a.Reason, Binary: q.Binary}
	if q.Addr.IsValid() {
		denial.Address = q.Addr.String()
	}
	if q.Requests != nil && a.Protocol == policy.TCP {
		denial.Method, denial.Path = cmp.Or(a.Method, q.Requests[0].Method), q.Requests[0].Path
	}
	subject, hint := denial.Subject(), denial.Remedy(terms)
	switch {
	case a.Reason == policy.RequestNotGranted && a.Method == "" && a.Protocol == policy.TCP:
		subject = printable.Line(remedy.HostPort(q.host(), a.Port)) + " as a whole: only rules grant it"
		hint = "to ask about one request, put its method before its URL"
	case a.Deny != "":
		subject += ": " + printable.Line(a.Deny)
	case a.Port == wire.DNSPort:
		hint = "postern's own resolver answers on port 53, whatever the address"
	case a.Reason == policy.BinaryNotGranted && q.Binary == "":
		hint = "it is granted to certain programs: ask about one with --binary"
	}
	return fmt.Sprintf("denied %s\n%s\n", subject, hint) + a.decryptionText()
}
