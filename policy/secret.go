package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// maxHosts bounds the hosts of all secrets together, and those of the flag learn-requests.
const maxHosts = 256

// Credential is a secret that stays outside the sandbox, and is added to the requests for its hosts.
type Credential struct {
	// Name is the variable. It is also in [Policy.Secrets].
	Name string
	// Hosts holds normalised names, wildcards and single addresses.
	Hosts []string
	// Headers holds canonical header names. If it is empty, they are Authorization and X-Api-Key.
	Headers []string
}

// Covers reports whether the credential is for host, a normalised name or an address.
func (c Credential) Covers(host string) bool { return anyHostCovers(c.Hosts, host) }

func anyHostCovers(patterns []string, host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return slices.Contains(patterns, Entry{Prefix: single(NormalizeAddr(addr))}.host())
	}
	return slices.ContainsFunc(patterns, func(pattern string) bool { return nameCovers(pattern, host) })
}

// nameCovers reports whether a name or a wildcard matches name.
func nameCovers(pattern, name string) bool {
	stars, domain := cutWildcard(pattern)
	if stars == "" {
		return pattern == name
	}
	labels, below := strings.CutSuffix(name, "."+domain)
	return below && labels != "" && (stars == "**." || !strings.Contains(labels, "."))
}

// readSecret reads NAME[@HOST,…] or {name, optional, hosts, headers}. A secret is
// optional only if every mention says so, and stays outside if any gives it hosts.
func (r *reader) readSecret(n *document.Node) {
	fields := map[string]*document.Node{"name": n}
	if n.Kind == document.Map {
		fields = r.Fields(n, "name", "optional", "hosts", "headers")
		if fields["name"] == nil {
			r.Missing(n, "name", "write it like {name: NPM_TOKEN, optional: true}")
		}
	} else if name, hosts, found := strings.Cut(n.Text, "@"); found && !strings.Contains(name, "=") {
		fields["name"], fields["hosts"] = withText(n, name), withText(n, hosts)
	}
	name, ok := r.Secret(fields["name"])
	if ok && r.firstMention("secrets", name) {
		r.policy.Secrets = append(r.policy.Secrets, name)
	}
	if r.Choice(fields["optional"], "true", "false") != "true" {
		r.firstMention("required secrets", name)
	}
	switch {
	case ok && fields["hosts"] != nil:
		r.addCredential(Credential{name, r.readHosts(fields["hosts"], &r.secretHosts), r.readHeaders(fields["headers"])})
	case ok && fields["headers"] != nil:
		r.Missing(n, "hosts", "headers say where the secret goes in the requests to its hosts")
	}
}

// addCredential joins the mentions of one secret.
func (d *draft) addCredential(c Credential) {
	defaults := []string{"Authorization", "X-Api-Key"}
	all := &d.policy.Credentials
	i := d.policy.credential(c.Name)
	if i < 0 {
		i, *all = len(*all), append(*all, Credential{Name: c.Name, Headers: c.Headers})
	}
	joined := &(*all)[i]
	if (joined.Headers == nil) != (c.Headers == nil) {
		c.Headers = append(c.Headers, defaults...)
	}
	joined.Hosts, joined.Headers = union(joined.Hosts, c.Hosts), union(joined.Headers, c.Headers)
}

// credential returns the index of a secret in Credentials, or -1.
func (p *Policy) credential(name string) int {
	return slices.IndexFunc(p.Credentials, func(c Credential) bool { return c.Name == name })
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// readHosts reads names, wildcards and single addresses, in a list or with commas. It also adds them to all.
func (r *reader) readHosts(n *document.Node, all *[]placed) (hosts []string) {
	const hint = "write it like api.example, *.api.example or 203.0.113.7"
	items := document.Items(n)
	if len(items) == 0 {
		r.Fail(n, code.MinItems, "the list of hosts is empty", hint)
	}
	for _, item := range items {
		text, ok := r.Text(item)
		if !ok {
			continue
		}
		for part := range strings.SplitSeq(text, ",") {
			var d destination
			p := d.parse(strings.TrimSpace(part))
			if p == nil && (d.Protocol != "" || d.Ports != nil || d.Name == "" && !d.Prefix.IsSingleIP()) {
				p = invalid(hint, "a host here has no scheme, port or path, and is not a range")
			}
			if len(*all) == maxHosts {
				r.Fail(item, code.TooLarge, fmt.Sprintf("more than %d hosts are named", maxHosts), "use wildcards")
				return hosts
			}
			if r.check(item, p) {
				hosts, *all = append(hosts, d.host()), append(*all, placed{Entry: d.Entry, at: r.lazyPlace(item)})
			}
		}
	}
	return hosts
}

func (r *reader) readHeaders(n *document.Node) (headers []string) {
	// A secret in these would change how the request is routed or framed.
	reserved := []string{"Connection", "Content-Length", "Host", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
	stray := func(c rune) bool { return !isLower(c) && !isUpper(c) && !isDigit(c) && !strings.ContainsRune("-_.", c) }
	for _, item := range r.ruleItems(n) {
		text, ok := r.Text(item)
		words := strings.Split(strings.ToLower(text), "-")
		for i, word := range words {
			first := min(1, len(word))
			words[i] = strings.ToUpper(word[:first]) + word[first:]
		}
		switch name := strings.Join(words, "-"); {
		case !ok:
		case strings.ContainsFunc(text, stray):
			r.check(item, invalid("write only its name, like X-Api-Key", "this is not the name of a header"))
		case slices.Contains(reserved, name):
			r.check(item, invalid("name the header that the server takes the secret from", "%s cannot hold a secret", name))
		default:
			headers = append(headers, name)
		}
	}
	return headers
}

func (d *draft) optionalSecrets() (names []string) {
	for _, name := range d.policy.Secrets {
		if !d.listed[listing{"required secrets", name}] {
			names = append(names, name)
		}
	}
	return names
}

// checkSecrets refuses a secret that env sets, as one of the two would be lost, and
// one with hosts that env passes by name, as that asks for the value inside.
func (d *draft) checkSecrets() {
	for _, v := range d.env {
		var why string
		switch {
		case v.text != v.name && d.listed[listing{"secrets", v.name}]:
			why = " is a secret, so its value must come from postern's environment"
		case d.policy.credential(v.name) >= 0:
			why = " is a secret with hosts, so its value cannot be passed to the command"
		default:
			continue
		}
		d.refuse(v.at, code.InvalidValue, document.Quote(v.name)+why, "remove it from env")
	}
}

func (p *Policy) secretForms() (forms []any) {
	type longForm struct {
		Name     string   `json:"name"`
		Optional bool     `json:"optional,omitempty"`
		Hosts    []string `json:"hosts,omitempty"`
		Headers  []string `json:"headers,omitempty"`
	}
	for _, name := range p.Secrets {
		long := longForm{Name: name, Optional: slices.Contains(p.OptionalSecrets, name)}
		if i := p.credential(name); i >= 0 {
			long.Hosts, long.Headers = p.Credentials[i].Hosts, p.Credentials[i].Headers
		}
		if long.Optional || long.Hosts != nil {
			forms = append(forms, long)
		} else {
			forms = append(forms, name)
		}
	}
	return forms
}
