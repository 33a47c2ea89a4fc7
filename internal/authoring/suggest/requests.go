package suggest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/remedy"
	"github.com/postern/postern/policy"
)

const (
	whyWholePort = "the host has rules, which a grant of the whole port would bypass; add that yourself if the job needs it"
	whyNoRules   = "its requests were read, and a result does not have the rules that allowed them; give --policy"
	whyGranted   = "the policy grants the whole port; remove that grant to get rules in its place"
	whyNoRef     = "a push was refused before it named a ref; add push to the git rule, or record the refs with --learn"
	whyDeletion  = "pushing to the ref is granted; if the job should delete it, add delete: true to the git rule"
)

func (a attempt) recorded() ledger.Denial {
	return ledger.Denial{
		Host: a.Host, Address: a.Address, Port: int(a.Port), Protocol: string(a.Protocol),
		Reason: string(a.Reason), Method: a.Method, Path: a.Path, Ref: a.Ref,
	}
}

// lacksRule reports whether a is a request that a grant might allow.
func (a attempt) lacksRule() bool {
	lacking := []policy.Reason{
		policy.RequestNotGranted, policy.RefNotGranted, policy.NotGranted, policy.PortNotGranted, policy.BinaryNotGranted,
	}
	return a.Method != "" && a.Protocol == policy.TCP && slices.Contains(lacking, a.Reason)
}

// endpoint is the host and port of a, for every program.
func (a attempt) endpoint() target { return target{cmp.Or(a.Host, a.Address), a.Protocol, a.Port, ""} }

// rules returns the grants for the denials that arose where requests are read, and the other denials.
func (r *review) rules(denied []attempt) (grants []Grant, others []attempt) {
	var unnamed []attempt
	for _, a := range denied {
		if !remedy.Concerns(a.recorded()) {
			others = append(others, a)
			continue
		}
		usable := r.screen(&a)
		r.read[a.endpoint()] = true
		if a.lacksRule() || a.Reason == policy.RequestNotGranted {
			r.ruled[a.endpoint().host], r.judged[a.endpoint()], r.settled[a.Host] = true, true, true
		}
		if !usable {
			continue
		}
		g, why := r.rule(a)
		switch {
		case why == whyNoRef:
			unnamed = append(unnamed, a)
		case why != "":
			r.leave(a, why)
		case g != nil:
			grants = append(grants, *g)
		}
	}
	grants = r.fold(joinRules(grants))
	pushed := map[[2]string]bool{}
	for _, g := range grants {
		pushed[[2]string{g.Host, g.Repo}] = pushed[[2]string{g.Host, g.Repo}] || g.Push != nil
	}
	for _, a := range unnamed {
		if repo, _ := remedy.GitEndpoint(a.recorded()); !pushed[[2]string{a.endpoint().host, repo}] {
			r.leave(a, whyNoRef)
		}
	}
	return grants, others
}

// rule returns the grant that a request needs, or why it gets none. It returns neither if the policy allows it.
func (r *review) rule(a attempt) (_ *Grant, why string) {
	request := r.request(a)
	request.HTTP = remedy.Request(a.recorded())
	verdict := r.base.Decide(request)
	_, endpoint := remedy.GitEndpoint(a.recorded())
	if verdict.Allowed && endpoint == remedy.Discovery {
		request.HTTP.Query = "service=git-receive-pack"
		if !r.base.Decide(request).Allowed {
			return nil, whyNoRef
		}
	}
	switch {
	case verdict.Reason == policy.DenyRule:
		return nil, whyDenied
	case verdict.Allowed && !verdict.ByRequest:
		return nil, whyGranted
	case verdict.Allowed && a.Ref != "":
		return nil, whyDeletion
	case verdict.Allowed:
		return nil, ""
	case endpoint == remedy.ReceivePack && a.Ref == "":
		return nil, whyNoRef
	}
	e, unfit := remedy.Grant(a.recorded())
	if unfit != "" {
		return nil, string(unfit)
	}
	g := Grant{Host: e.Name, Protocol: policy.TCP, Ports: []uint16{a.Port}, comment: "seen in a run"}
	if e.Git != nil {
		g.Repo, g.Push = e.Git[0].Repo, e.Git[0].Push
	} else {
		g.Method, g.Path = e.HTTP[0].Methods[0], e.HTTP[0].Path
	}
	request.HTTP = nil
	if a.Reason == policy.BinaryNotGranted || r.binding.holds(request) {
		if !nameable(a.Binary) {
			return nil, whyNoBinary
		}
		g.Binary, g.comment = a.Binary, "for this program only"
	}
	if !r.admits(g) {
		return nil, whyCeiling
	}
	return &g, ""
}

// scope is what grants with rules must share to be joined or folded.
type scope struct {
	target
	method, repo string
}

func (g Grant) scope() scope {
	return scope{target{g.Host, g.Protocol, g.Ports[0], g.Binary}, g.Method, g.Repo}
}

// joinRules drops repeats, and makes one grant for each repository.
func joinRules(grants []Grant) []Grant {
	type key struct {
		scope
		path string
	}
	joined := map[key]Grant{}
	for _, g := range grants {
		k := key{g.scope(), g.Path}
		g.Push = append(joined[k].Push, g.Push...)
		joined[k] = g
	}
	for k, g := range joined {
		slices.Sort(g.Push)
		g.Push = slices.Compact(g.Push)
		joined[k] = g
	}
	return slices.Collect(maps.Values(joined))
}

// manyNames is how many different names a folder needs for one pattern to replace the paths below it.
const manyNames = 8

// fold replaces the GET rules below a folder with one, if the folder has many names in it.
// Other methods can change things, and the root would be the whole host, so neither is folded.
func (r *review) fold(grants []Grant) (folded []Grant) {
	reads := map[scope][]Grant{}
	for _, g := range grants {
		if g.Method == http.MethodGet {
			reads[g.scope()] = append(reads[g.scope()], g)
		} else {
			folded = append(folded, g)
		}
	}
	for _, group := range reads {
		folded = append(folded, r.foldBelow("/", group)...)
	}
	return folded
}

// foldBelow folds grants whose paths all start with folder, which ends in a slash.
func (r *review) foldBelow(folder string, grants []Grant) (folded []Grant) {
	if len(grants) < manyNames {
		return grants
	}
	names, below, pattern := map[string]bool{}, map[string][]Grant{}, "*"
	for _, g := range grants {
		name, _, isDeeper := strings.Cut(g.Path[len(folder):], "/")
		names[name] = true
		if isDeeper {
			below[name] = append(below[name], g)
		} else {
			folded = append(folded, g)
		}
		// Some servers read %2F as a slash.
		if isDeeper || name == "" || strings.Contains(strings.ToUpper(name), "%2F") {
			pattern = "**"
		}
	}
	all := grants[0]
	all.Path, all.comment = folder+pattern, "a pattern for the many paths that were seen here"
	if strings.Trim(folder, "/") != "" && len(names) >= manyNames && r.admits(all) {
		return []Grant{all}
	}
	for name, group := range below {
		folded = append(folded, r.foldBelow(folder+name+"/", group)...)
	}
	return folded
}

// keepsRules reports whether a need may become a grant of its whole port, and notes why if it may not.
func (r *review) keepsRules(n need) bool {
	wasRead := n.from.Reason == "" && (n.from.Requests > 0 || r.read[n.from.endpoint()])
	switch {
	case n.protocol == policy.ICMP:
		return true
	case n.from.Reason != "" && r.judged[n.from.endpoint()]:
		// Its requests have rules of their own, or a note.
	case wasRead && n.from.Grant == "unrestricted" && r.denied[n.from.endpoint()]:
		// --learn let it through, and its denials say what it needs.
	case wasRead:
		r.leave(n.from, whyNoRules)
	case n.from.Reason == "" && n.from.Grant != "unrestricted" && !r.judged[n.from.endpoint()]:
		return true // The run's own policy had granted it.
	case r.judged[n.from.endpoint()]:
	case r.ruled[n.host] || r.binding.hasRules(r.request(n.from)):
		r.leave(n.from, whyWholePort)
	default:
		return true
	}
	return false
}
