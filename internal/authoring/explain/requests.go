package explain

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/postern/postern/internal/authoring/advice"
	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// cutRequests takes the methods, the path and the query off a URL, and returns a request for each method.
// The path is kept as a client would send it: a rule's reader would normalise it, and read a * as a pattern.
func cutRequests(destination string) (origin string, requests []policy.HTTPRequest, err error) {
	before, rest, _ := strings.Cut(destination, "://")
	words := strings.Fields(before)
	if len(words) == 0 || !slices.Contains([]string{"http", "https"}, strings.ToLower(words[len(words)-1])) {
		return destination, nil, nil
	}
	rest, _, _ = strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	host, path, _ := strings.Cut(rest, "/")
	origin = words[len(words)-1] + "://" + host
	if len(words) == 1 {
		if entry, _, err := policy.ParseEntry(destination, true); err == nil && entry.HTTP == nil {
			return destination, nil, nil // It may be a range of addresses.
		}
		return origin, nil, nil
	}
	entry, _, err := policy.ParseEntry(before+"://"+host+"/", true)
	if err != nil {
		return "", nil, err
	}
	for _, method := range entry.HTTP[0].Methods {
		requests = append(requests, policy.HTTPRequest{Method: method, Path: "/" + path, Query: query})
	}
	if requests == nil {
		return "", nil, errors.New("it names every method: ask about one")
	}
	return origin, requests, nil
}

// askRequests continues an answer that allows a TCP connection, with what the proxy would do on it.
func (a *Answer) askRequests(rules *verdict.Rules, facts verdict.Facts, credentials []policy.Credential) {
	q, host := a.question, a.question.host()
	hasGrantWithRules := a.addRules("allow", rules.Grants())
	a.addRules("deny", rules.Deny())
	for _, c := range credentials {
		if c.Covers(host) && !slices.Contains(a.Credentials, c.Name) {
			a.Credentials = append(a.Credentials, c.Name)
		}
	}
	a.Decrypted = true
	if q.Requests == nil {
		facts.Opening = verdict.OtherProtocol
		if hasGrantWithRules && verdict.Connection(rules, &facts).Reason == policy.RequestNotGranted {
			a.record(policy.Verdict{Reason: policy.RequestNotGranted})
		}
		return
	}
	for _, request := range q.Requests {
		v := verdict.OnRequest(rules, &facts, verdict.Request{HTTPRequest: request, Host: host}).Verdict
		if v.Allowed && len(a.Credentials) > 0 && credential.Echoes(request.Method) {
			v = policy.Verdict{Reason: policy.RequestNotGranted}
		}
		a.Method, a.Path, a.byRef = request.Method, request.Path, a.byRef || v.ByRef
		a.record(v)
		if !v.Allowed {
			return
		}
	}
}

func (q Question) host() string {
	return cmp.Or(q.Name, q.Addr.String())
}

// addRules lists the rules that entries have for the host and the port, and reports whether there are any.
func (a *Answer) addRules(kind string, entries []policy.Entry) (found bool) {
	hasPort := func(r policy.PortRange) bool { return int(r.From) <= a.Port && a.Port <= int(r.To) }
	for _, e := range advice.WithRules(entries, a.question.Name, a.question.Addr) {
		if !slices.ContainsFunc(e.Ports, hasPort) {
			continue
		}
		found = true
		for _, text := range ruleTexts(e) {
			if !slices.Contains(a.Rules, kind+" "+text) {
				a.Rules = append(a.Rules, kind+" "+text)
			}
		}
	}
	return found
}

// decryptionText lists the rules, and says whether the host is decrypted.
func (a Answer) decryptionText() string {
	var text strings.Builder
	if a.Allowed && a.byRef {
		text.WriteString("if a git rule grants each ref of the push\n")
	}
	if len(a.Rules) > 0 {
		text.WriteString("its rules:\n")
	}
	for _, rule := range a.Rules {
		text.WriteString("  " + printable.Line(rule) + "\n")
	}
	switch {
	case len(a.Credentials) > 0:
		text.WriteString("postern decrypts this host, and over TLS gives it " + strings.Join(a.Credentials, " and ") + "\n")
	case a.Decrypted:
		text.WriteString("postern decrypts this host\n")
	}
	return text.String()
}

// addOtherPortsRules lists the rules of a host that is not granted on the port that was asked about.
func (a *Answer) addOtherPortsRules(network *policy.Network) {
	for _, e := range advice.WithRules(network.Grants(), a.question.Name, a.question.Addr) {
		for _, text := range ruleTexts(e) {
			a.Rules = append(a.Rules, "allow "+text+" at "+destination(e))
		}
	}
}
