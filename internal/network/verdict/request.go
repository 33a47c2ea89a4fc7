package verdict

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/policy"
)

// Request is one HTTP request on a connection that is decrypted.
type Request struct {
	policy.HTTPRequest
	// Host is the request's Host header or :authority, exactly as it was sent.
	Host string
	// TLS says that the client's connection is encrypted, and ServerName is then the name in its ClientHello, if any.
	TLS        bool
	ServerName string
}

// OnRequest returns the decision on one request. If f has no Site, the request is the
// first of a new connection, which needs a verdict too. That is how explain asks.
func OnRequest(rules *Rules, f *Facts, r Request) Decision {
	site := f.Site
	if site == (Site{}) {
		opened := *f
		opened.Opening = TLSOrHTTP
		if host, _ := splitAuthority(r.Host); host != "" {
			opened.Hosts = []string{cmp.Or(r.ServerName, host)}
		}
		v := Connection(rules, &opened)
		if v.Decrypt == Never {
			return v.Decision
		}
		site, r.Host = v.Site, cmp.Or(r.Host, v.Site.Host)
	}
	host, port := splitAuthority(r.Host)
	switch {
	case r.ServerName != "" && !site.isCalled(f, r.ServerName):
		return Deny(policy.NameMismatch, normalizeHost(r.ServerName))
	case !site.isCalled(f, host), port != "" && port != strconv.Itoa(int(f.Port)):
		return Deny(policy.NameMismatch, normalizeHost(host))
	case r.Method == "CONNECT": // No rule could see what the tunnel carries.
		return Deny(policy.RequestNotGranted, site.RecordedAs(f))
	}
	d := rules.decideRequest(f, site, &r.HTTPRequest)
	d.ByRef = d.ByRef || d.Allowed && rules.learnsRefsOf(f, r.HTTPRequest)
	return d
}

func (r *Rules) decideRequest(f *Facts, site Site, request *policy.HTTPRequest) Decision {
	d := r.decideSite(f, site, request)
	if d.Reason != policy.DenyRule || d.Host == "" {
		d.Host = site.RecordedAs(f)
	}
	if _, resolved := f.find(site.name.Asked); resolved || !d.Allowed {
		return d
	}
	// The server may answer an address, or a name that it does not know, as one of its own names.
	for _, name := range f.Names {
		if named := r.decide(f, name, request); named.Reason == policy.DenyRule && r.decideName(f, name).Allowed {
			return named
		}
	}
	return d
}

// decideSite is [Rules.decide] for a site. A client can give any name, so one that
// was not looked up for this address adds nothing to what the address is granted.
func (r *Rules) decideSite(f *Facts, site Site, request *policy.HTTPRequest) Decision {
	d := r.decide(f, site.name, request)
	if _, resolved := f.find(site.name.Asked); resolved || !d.Allowed || site.name.Asked == "" {
		return d
	}
	d.Verdict = r.decide(f, Name{}, request).Verdict
	return d
}

// RecordedAs returns the name for the ledger, which is empty for an address.
func (s Site) RecordedAs(f *Facts) string {
	if f.Addr.IsLoopback() {
		return cmp.Or(s.name.Asked, localhost)
	}
	return s.name.Asked
}

// isCalled reports whether host, as a client sent it, names the site.
func (s Site) isCalled(f *Facts, host string) bool {
	host = normalizeHost(host)
	return host == s.typed || slices.Contains(f.spellings(s.name), host)
}

// normalizeHost normalises a name or an address. What is neither comes back safe to record, and equal to neither.
func normalizeHost(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.WithZone("").Unmap().String()
	}
	name, _ := Normalize(host)
	return name
}

// splitAuthority returns the host, without brackets, and the port, which may be empty.
func splitAuthority(authority string) (host, port string) {
	if inner, rest, closed := strings.Cut(authority, "]"); closed && strings.HasPrefix(inner, "[") && strings.Contains(inner, ":") {
		if port, hasPort := strings.CutPrefix(rest, ":"); hasPort || rest == "" {
			return inner[1:], port
		}
	}
	if strings.Count(authority, ":") == 1 {
		host, port, _ = strings.Cut(authority, ":")
		return host, port
	}
	return authority, ""
}
