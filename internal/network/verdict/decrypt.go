package verdict

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/postern/postern/policy"
)

// Decryption says whether a connection's requests must be read. The values are in order of strictness.
type Decryption uint8

const (
	// Never is for a connection that is carried byte for byte.
	Never Decryption = iota
	// IfHTTP is for a host with a credential, or one whose requests are learned. Other protocols are carried.
	IfHTTP
	// Always is for a host and port with rules. Other protocols are denied, and the server must not be heard first.
	Always
)

// Opening is what a client's first bytes have turned out to be.
type Opening uint8

const (
	// Unknown is for a client that has not sent enough to tell.
	Unknown Opening = iota
	// TLSOrHTTP includes cleartext HTTP/2.
	TLSOrHTTP
	// OtherProtocol includes a client that waits for the server's greeting.
	OtherProtocol
)

// Site is the one host that a decrypted connection is for.
type Site struct {
	// Host is the normalised name or the address that the certificates must be valid for.
	Host string
	// typed is what the client calls the host, and name what the policy is asked about. name is empty for an address.
	typed string
	name  Name
}

// obligation is what one name demands of a connection.
type obligation struct {
	Decision
	decrypt Decryption
	name    Name
}

// oblige adds to v, which is allowed, whether the connection is decrypted and for which site.
//
// A server may answer for all its names on any connection. So once one name of the address has to be
// decrypted, only a connection that gives another allowed name, looked up for this address, is carried.
func (r *Rules) oblige(f *Facts, v *Verdict, strictest obligation) {
	chosen, typed, named := obligation{}, "", false
	for _, host := range f.Hosts {
		text, valid := Normalize(host)
		if !valid || isAddress(host) || f.TunnelPort != 0 {
			continue
		}
		name, resolved := f.find(f.LookedUpAs(text))
		own := r.obligationOf(f, name)
		switch {
		case own.decrypt == Never && (strictest.decrypt == Never || resolved && own.Allowed):
		case own.decrypt == Never, !resolved && (v.byAddress.ByName || f.isStandIn()):
			v.Decision = Deny(policy.NameMismatch, text)
			return
		case own.decrypt > chosen.decrypt:
			chosen, typed = own, text
		}
		named = true
	}
	if !named {
		chosen = strictest
	}
	switch {
	case chosen.decrypt == Never, chosen.decrypt == IfHTTP && f.Opening == OtherProtocol:
	case f.Opening == OtherProtocol, f.TunnelPort != 0:
		v.Decision = r.denyUnread(chosen.Decision)
	default:
		v.Decrypt = chosen.decrypt
		if f.Opening == TLSOrHTTP {
			v.Decision, v.Site = chosen.Decision, r.siteOf(f, chosen.name, typed)
			v.Host = cmp.Or(v.Host, v.byAddress.Host)
		}
	}
}

// strictest returns the strictest obligation of the address and its names. Among equals
// the address comes first, as a client that gives no name has usually dialled that, and then the latest name.
func (r *Rules) strictest(f *Facts) obligation {
	best := r.obligationOf(f, Name{})
	for _, name := range slices.Backward(f.Names) {
		if best.decrypt == Always {
			break
		}
		if named := r.obligationOf(f, name); named.decrypt > best.decrypt {
			best = named
		}
	}
	return best
}

func (r *Rules) obligationOf(f *Facts, name Name) obligation {
	o := obligation{Decision: r.decideName(f, name), name: name}
	hosts := f.spellings(name)
	switch {
	case !o.Allowed:
	case o.ByRequest:
		o.decrypt = Always
	case slices.ContainsFunc(hosts, r.hasCredential), slices.ContainsFunc(hosts, r.LearnsRequests),
		r.written != nil && r.written.decideName(f, name).ByRequest:
		o.decrypt = IfHTTP
	}
	return o
}

// siteOf returns the site for name. typed is the name that the client gave, or empty.
func (r *Rules) siteOf(f *Facts, name Name, typed string) Site {
	hosts := f.spellings(name)
	typed = cmp.Or(typed, hosts[0])
	site := Site{Host: typed, typed: typed, name: name}
	// A credential goes only to a server that is verified under the name which the credential is for.
	if i := slices.IndexFunc(hosts, r.hasCredential); i >= 0 && !r.hasCredential(typed) {
		site.Host = hosts[i]
	}
	return site
}

func (r *Rules) hasCredential(host string) bool {
	return slices.ContainsFunc(r.credentials, func(c policy.Credential) bool { return c.Covers(host) })
}

// denyUnread denies what is not a request, given the decision that demands requests.
func (r *Rules) denyUnread(byRequest Decision) Decision {
	if r.grantsWithRules[byRequest.Entry] {
		return Deny(policy.RequestNotGranted, byRequest.Host)
	}
	return Deny(policy.DenyRule, byRequest.Host)
}

// decideDatagrams denies UDP to a port whose TCP has rules, as HTTP/3 would get round them.
func (r *Rules) decideDatagrams(f *Facts, allowed Decision) Decision {
	overTCP := *f
	overTCP.Protocol = policy.TCP
	if o := r.strictest(&overTCP); o.decrypt == Always {
		return r.denyUnread(o.Decision)
	}
	// A deny rule also holds where TCP is not granted. Every deny rule for a method denies an ambiguous path.
	for _, name := range append([]Name{{}}, f.Names...) {
		if r.decideName(&overTCP, name).Reason == policy.DenyRule {
			continue // An entry without rules denies only the protocol that it names.
		}
		for _, method := range r.deniedMethods {
			if d := r.decide(&overTCP, name, &policy.HTTPRequest{Method: method, Path: "/.."}); d.Reason == policy.DenyRule {
				return d
			}
		}
	}
	return allowed
}

// methodsOf returns the methods that the entries' rules name. GET stands for a rule that has every method.
func methodsOf(entries []policy.Entry) (methods []string) {
	for _, entry := range entries {
		for _, rule := range entry.HTTP {
			methods = append(append(methods, "GET"), rule.Methods...)
		}
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
