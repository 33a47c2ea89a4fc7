// Package explain asks a policy what a run would: may the name be looked up,
// may its address stay in the answer, and may the connection be made.
package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Question is a destination, and what is known about whoever connects to it.
type Question struct {
	Name     string
	Addr     netip.Addr
	Protocol policy.Protocol
	Ports    []policy.PortRange
	// Own lists the host's addresses.
	Own []netip.Addr
	// Binary is the program, if known. SameProgram compares it with a grant's.
	Binary      string
	SameProgram func(a, b string) bool
}

// Parse reads a destination in the short form, with one host.
func Parse(destination string) (Question, error) {
	// As a deny entry, because that can also be an address that no grant can.
	parsed, report := policy.Admit(policy.Input{Flags: []policy.Flag{{Name: "deny", Value: destination}}})
	if !report.Valid {
		return Question{}, fmt.Errorf("DEST: %w", report.Errors[0])
	}
	entry := parsed.Network.Deny()[0]
	q := Question{Name: entry.Name, Addr: entry.Prefix.Addr(), Protocol: entry.Protocol, Ports: entry.Ports}
	portless := entry.Ports[0].From <= 1 && entry.Ports[0].To == 65535 && !strings.HasSuffix(destination, "*") && !strings.HasSuffix(destination, "65535")
	switch {
	case strings.HasPrefix(q.Name, "*"), entry.Prefix.IsValid() && !entry.Prefix.IsSingleIP():
		return q, fmt.Errorf("%s is many hosts: ask about one of them", destination)
	case q.Protocol == policy.ICMP:
		q.Ports = []policy.PortRange{{}}
	case portless && q.Protocol == policy.UDP:
		return q, fmt.Errorf("%s needs a port", destination)
	case portless:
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

	question Question
	grants   []string // all that were needed
}

// Ask returns network's answer.
func (q Question) Ask(network *policy.Network) Answer {
	answer := Answer{Protocol: q.Protocol, question: q}
	for _, ports := range q.Ports {
		for port := int(ports.From); port <= int(ports.To); port++ {
			verdict := q.decide(network, uint16(port))
			answer.Allowed, answer.Reason, answer.Port = verdict.Allowed, verdict.Reason, port
			if !verdict.Allowed {
				answer.Grant, answer.Deny = "", verdict.Entry
				return answer
			}
			if answer.Grant = verdict.Entry; !slices.Contains(answer.grants, verdict.Entry) {
				answer.grants = append(answer.grants, verdict.Entry)
			}
		}
	}
	return answer
}

func (q Question) decide(network *policy.Network, port uint16) policy.Verdict {
	request := policy.Request{Name: q.Name, Addr: q.Addr, Protocol: policy.DNS, Own: slices.Contains(q.Own, policy.NormalizeAddr(q.Addr))}
	if q.Name != "" {
		if verdict := network.Decide(request); !verdict.Allowed {
			return verdict
		}
	}
	request.Protocol, request.Port = q.Protocol, port
	if q.Binary != "" {
		request.Runs = func(binary string) bool { return q.SameProgram(q.Binary, binary) }
	}
	verdict := network.Decide(request)
	if verdict.Reason != policy.DenyRule || q.Name == "" || q.Protocol == policy.TCP {
		return verdict
	}
	// Denying a name leaves its address open, and only TCP traffic shows a name.
	if request.Name = ""; !q.Addr.IsValid() {
		request.Name = "." // A public destination that no entry matches.
	}
	if nameless := network.Decide(request); nameless.Allowed {
		return nameless
	}
	return verdict
}

// Text is the answer for a person.
func (a Answer) Text(terms advice.Terms) string {
	q := a.question
	if a.Allowed {
		text := "allowed by " + printable.Line(strings.Join(a.grants, " and ")) + "\n"
		if !q.Addr.IsValid() {
			text += "if the name leads to a public address that is not denied; --resolves-to checks one\n"
		}
		return text
	}
	denial := advice.Denial{Host: q.Name, Port: a.Port, Protocol: a.Protocol, Reason: a.Reason, Binary: q.Binary}
	if q.Addr.IsValid() {
		denial.Address = q.Addr.String()
	}
	subject, remedy := denial.Subject(), denial.Remedy(terms)
	switch {
	case a.Deny != "":
		subject += ": " + printable.Line(a.Deny)
	case a.Port == 53:
		remedy = "postern's own resolver answers on port 53, whatever the address"
	case a.Reason == policy.BinaryNotGranted && q.Binary == "":
		remedy = "it is granted to certain programs: ask about one with --binary"
	}
	return fmt.Sprintf("denied %s\n%s\n", subject, remedy)
}
