// Package remedy says why a request was refused, and which rule would allow it. It is pure.
// The command chose the method, the path and the ref, so they are never read as patterns or printed raw.
package remedy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

const addGitRule = "to allow it: add to network.grants "

// TextFor is the body of the answer to a refused request: a line for what was
// refused and why, and one for what would allow it. It knows nothing of ceilings.
// The request shows what a denial does not record: whether git means to push, and whether it deletes the ref.
func TextFor(d ledger.Denial, request policy.HTTPRequest, inInstallation bool) string {
	text := "postern: denied " + Subject(d) + "\n"
	if policy.Reason(d.Reason) == policy.DenyRule {
		return text
	}
	if inInstallation && NeedsAdmin(d) {
		return text + AskAdmin + "\n"
	}
	fixed := Fixed(d)
	if fixed != "" {
		return text + fixed + "\n"
	}
	grant, unfit := Grant(d)
	if unfit != "" {
		return text + unfit.Advice() + "\n"
	}
	if grant.Git == nil || request.Method == "" {
		return text + Allow(d, grant) + "\n"
	}
	if request.Query == "service=git-receive-pack" {
		grant.Git[0].Push = []string{SomeBranch}
	}
	grant.Git[0].Delete = slices.Contains(request.Refs, policy.RefChange{Name: d.Ref, Delete: true})
	return text + addGitRule + Spell(d, grant) + "\n"
}

// AskAdmin is the remedy in a call of an installation, which no flag can widen, if [NeedsAdmin].
const AskAdmin = "only the workspace's admin can change what this installation may reach"

// NeedsAdmin reports whether d is the policy's doing, as opposed to the command's or the server's.
func NeedsAdmin(d ledger.Denial) bool {
	switch policy.Reason(d.Reason) {
	case policy.Limit, policy.ForeignCredential, policy.ServerNotVerified:
		return false
	default:
		return policy.Reason(d.Reason) != policy.NameMismatch || d.Method == ""
	}
}

// Concerns reports whether d arose inside a connection whose requests are read.
func Concerns(d ledger.Denial) bool {
	switch policy.Reason(d.Reason) {
	case policy.RequestNotGranted, policy.RefNotGranted, policy.ForeignCredential,
		policy.CertificateRejected, policy.ServerNotVerified:
		return true
	default:
		return d.Method != ""
	}
}

// Subject says what was refused, and why, on one printable line.
func Subject(d ledger.Denial) string { return printable.Line(What(d) + ": " + Why(d)) }

// What names the request, or the destination if none was read. It may hold any character.
func What(d ledger.Denial) string {
	switch {
	case d.Method == "":
		return HostPort(cmp.Or(d.Host, d.Address), d.Port)
	case d.Ref != "":
		return d.Method + " " + origin(d) + d.Path + " (" + d.Ref + ")"
	}
	return d.Method + " " + origin(d) + d.Path
}

// origin guesses the scheme from the port. A rule is for the port, with or without TLS.
func origin(d ledger.Denial) string {
	scheme, port := "https://", d.Port
	if port == 80 {
		scheme = "http://"
	}
	host := HostPort(cmp.Or(d.Host, d.Address), port)
	if port == 80 || port == 443 {
		host = host[:strings.LastIndexByte(host, ':')]
	}
	return scheme + host
}

// HostPort joins a name or an address with a port, unless that is 0.
func HostPort(host string, port int) string {
	if port == 0 {
		return host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(port)
}

// Why gives the cause of d, which can also be a look-up or a connection.
func Why(d ledger.Denial) string {
	isRequest := d.Method != ""
	switch policy.Reason(d.Reason) {
	case policy.RequestNotGranted:
		if d.Protocol == string(policy.UDP) {
			return "this port has rules, which cannot be checked over UDP"
		}
		if !isRequest {
			return "what it sent could not be read as HTTP, and this host's requests are checked"
		}
		return "no rule grants this request"
	case policy.RefNotGranted:
		return "no git rule grants this change of the ref"
	case policy.DenyRule:
		return "a deny entry covers it"
	case policy.ForeignCredential:
		return "it has a credential that is not this run's placeholder"
	case policy.NameMismatch:
		if isRequest {
			return "the name that was looked up, the TLS name and the request's host do not agree"
		}
		if d.Host == "" {
			return "its TLS or HTTP greeting gave no readable name"
		}
		return "the address is granted under another name"
	case policy.CertificateRejected:
		return "the client rejected the run's certificate: it pins certificates, or has roots of its own"
	case policy.BinaryNotGranted:
		return "not granted to " + cmp.Or(d.Binary, "a program that could not be identified")
	case policy.PortNotGranted:
		return "granted, but not for this port and protocol"
	case policy.GuardedAddress:
		return cmp.Or(d.Address, "its address") + " is guarded, not public"
	case policy.ServerNotVerified:
		return "the server's certificate could not be verified"
	case policy.Limit:
		if isRequest {
			return "it passes a bound on the number or the size of requests"
		}
		return "the run has too many connections or look-ups"
	default:
		return strings.ReplaceAll(d.Reason, "-", " ")
	}
}

// Fixed returns the advice for a denial that no added rule would allow, or else "".
func Fixed(d ledger.Denial) string {
	const undecrypted = "grant the host with no rule and no credential, so that it is not decrypted"
	switch policy.Reason(d.Reason) {
	case policy.ForeignCredential:
		return "to allow it: send the value of the secret's variable unchanged, over TLS, or no credential"
	case policy.NameMismatch:
		return "to allow it: use one name in the URL, for TLS and in the Host header"
	case policy.CertificateRejected:
		return "to allow it: have the client trust the file that $SSL_CERT_FILE names, or " + undecrypted
	case policy.ServerNotVerified:
		return "to allow it, if a private authority signed that certificate: --upstream-ca FILE"
	case policy.Limit:
		return "no flag raises that bound"
	default:
	}
	if d.Method == "" || d.Method == http.MethodConnect {
		return "no rule can allow it: for another protocol, " + undecrypted
	}
	return ""
}

// Advice words u as a remedy.
func (u Unfit) Advice() string {
	if u == ambiguous {
		return "no rule can allow it: " + string(u)
	}
	return "no rule can name just this request: " + string(u)
}

// Allow says how to add grant, which [Grant] returned for d.
func Allow(d ledger.Denial, grant policy.Entry) string {
	if grant.Git == nil {
		return "to allow it: --allow " + Spell(d, grant)
	}
	text := addGitRule + Spell(d, grant)
	switch _, endpoint := GitEndpoint(d); {
	case endpoint == Discovery && grant.Git[0].Push == nil:
		return text + ` (to push, the rule also needs push: ["` + SomeBranch + `"])`
	case d.Ref != "" && !grant.Git[0].Delete:
		return text + " (to delete the ref, the rule also needs delete: true)"
	}
	return text
}

// Spell writes the grant for d as one word of a shell command, or in YAML if it has a git rule.
func Spell(d ledger.Denial, grant policy.Entry) string {
	if grant.Git == nil {
		return printable.Word(grant.HTTP[0].Methods[0] + " " + origin(d) + grant.HTTP[0].Path)
	}
	rule := "repo: " + quote(grant.Git[0].Repo)
	if push := grant.Git[0].Push; push != nil {
		rule += ", push: [" + quote(push[0]) + "]"
	}
	if grant.Git[0].Delete {
		rule += ", delete: true"
	}
	return printable.Line(fmt.Sprintf("{host: %s, ports: [%d], git: [{%s}]}", quote(grant.Name), d.Port, rule))
}

func quote(s string) string {
	text, _ := json.Marshal(s) //nolint:errchkjson // a string always has an encoding
	return string(text)
}
