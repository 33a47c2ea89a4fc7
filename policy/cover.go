package policy

import (
	"slices"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/glob"
)

// need is a part of what a grant allows, small enough that one other grant has to cover it.
// The zero value is the whole connection.
type need struct {
	// http has at most one method.
	http *HTTPRule
	// git has no pattern in Push for a fetch, and one for a push.
	git *GitRule
}

func (e *Entry) needs() []need {
	if !e.hasRules() {
		return []need{{}}
	}
	var needs []need
	for _, rule := range e.HTTP {
		needs = append(needs, rule.needs()...)
	}
	for _, rule := range e.Git {
		needs = append(needs, need{git: &GitRule{Repo: rule.Repo}})
		needs = append(needs, rule.pushNeeds()...)
	}
	return needs
}

func (h HTTPRule) needs() (needs []need) {
	if len(h.Methods) == 0 {
		return []need{{http: &h}}
	}
	for _, method := range h.Methods {
		needs = append(needs, need{http: &HTTPRule{[]string{method}, h.Path}})
	}
	return needs
}

func (g GitRule) pushNeeds() (needs []need) {
	for _, ref := range g.Push {
		needs = append(needs, need{git: &GitRule{g.Repo, []string{ref}, g.Delete}})
	}
	return needs
}

// String names the need in a message.
func (n need) String() string {
	switch {
	case n.http != nil:
		return "the rule " + document.Quote(n.http.String())
	case n.git == nil:
		return "every request"
	case len(n.git.Push) == 0:
		return "fetching " + document.Quote(n.git.Repo)
	case n.git.Delete:
		return "pushing and deleting " + document.Quote(n.git.Push[0]) + " in " + document.Quote(n.git.Repo)
	}
	return "pushing " + document.Quote(n.git.Push[0]) + " to " + document.Quote(n.git.Repo)
}

// uncovered returns the ports of e that bounds do not allow for its protocol, its binary and all its rules.
func uncovered(e *Entry, bounds []*Entry) []PortRange {
	var left []PortRange
	for _, n := range e.needs() {
		left = append(left, n.uncovered(e, bounds)...)
	}
	return merge(left)
}

// firstUncovered names the first need of e that bounds do not cover. There must be one.
func firstUncovered(e *Entry, bounds []*Entry) string {
	needs := e.needs()
	return needs[slices.IndexFunc(needs, func(n need) bool { return len(n.uncovered(e, bounds)) > 0 })].String()
}

// uncovered returns the ports of e on which bounds do not allow n.
func (n need) uncovered(e *Entry, bounds []*Entry) []PortRange {
	left := e.Ports
	for _, b := range bounds {
		if b.Protocol == e.Protocol && b.coversBinary(e) && b.covers(n) {
			left = subtract(left, b.Ports)
		}
		if len(left) == 0 {
			return nil
		}
	}
	if n.git == nil {
		return left
	}
	// HTTP rules cover git if together they allow each of its requests.
	service := gitFetch
	if len(n.git.Push) > 0 {
		service = gitPush
	}
	rest := Entry{Protocol: e.Protocol, Ports: left, Binary: e.Binary, HTTP: n.git.asHTTP(service)}
	return uncovered(&rest, bounds)
}

func (e *Entry) coversBinary(other *Entry) bool {
	return e.Binary == "" || e.Binary == other.Binary || other.Binary != "" && glob.Covers(e.Binary, other.Binary)
}

func (e *Entry) covers(n need) bool {
	switch {
	case !e.hasRules():
		return true
	case n.http != nil:
		return slices.ContainsFunc(e.HTTP, n.http.fitsIn)
	case n.git != nil:
		return slices.ContainsFunc(e.Git, n.git.fitsIn)
	}
	return false
}

func (h *HTTPRule) fitsIn(outer HTTPRule) bool {
	lacks := func(method string) bool { return !outer.grantsMethod(method) }
	if len(h.Methods) == 0 && len(outer.Methods) > 0 || slices.ContainsFunc(h.Methods, lacks) {
		return false
	}
	return pathCovers(outer.pattern(), h.pattern())
}

// fitsIn is for the rule of a need.
func (g *GitRule) fitsIn(outer GitRule) bool {
	coversRef := func(pattern string) bool { return glob.Covers(pattern, g.Push[0]) }
	return pathCovers(outer.repoPattern(), g.repoPattern()) &&
		(len(g.Push) == 0 || (outer.Delete || !g.Delete) && slices.ContainsFunc(outer.Push, coversRef))
}
