package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/glob"
)

// decodedRequest is an [HTTPRequest] with its path decoded.
type decodedRequest struct {
	*HTTPRequest
	path string
	// ambiguous says that the path could name anything, so that no rule grants it and any may deny it.
	ambiguous bool
}

func decodeRequest(r *HTTPRequest) *decodedRequest {
	if r == nil {
		return nil
	}
	path, ok := decodeRequestPath(r.Path)
	return &decodedRequest{r, path, !ok}
}

// deniedBy returns the first of the entries with a rule that picks q in any reading, or nil.
func (q *decodedRequest) deniedBy(entries []*Entry) *Entry {
	if len(entries) == 0 {
		return nil
	}
	forms := looseForms(q.path)
	for _, form := range forms {
		forms = append(forms, gitSpellings(form)...)
	}
	matches := func(pattern string) bool {
		return slices.ContainsFunc(forms, func(form string) bool { return glob.Match(pattern, form) })
	}
	for _, e := range entries {
		for _, rule := range e.HTTP {
			// A tunnel could carry any request.
			if strings.EqualFold(q.Method, methodConnect) {
				return e
			}
			if rule.deniesMethod(q.Method) && (q.ambiguous || slices.ContainsFunc(looseForms(rule.pattern()), matches)) {
				return e
			}
		}
	}
	return nil
}

// decide answers for grants that all have rules. It calls runs only for a binary that could change the answer.
func (q *decodedRequest) decide(grants []*Entry, runs func(binary string) bool) Verdict {
	usable := slices.DeleteFunc(slices.Clone(grants), func(e *Entry) bool { return e.Binary != "" })
	v := q.grantedBy(usable)
	if v.Allowed || len(usable) == len(grants) || !q.grantedBy(grants).Allowed && !q.isPush() {
		return v
	}
	for _, e := range grants {
		if e.Binary != "" && runs != nil && runs(e.Binary) {
			usable = append(usable, e)
		}
	}
	v = q.grantedBy(usable)
	if !v.Allowed && q.grantedBy(grants).Allowed {
		return Verdict{Reason: BinaryNotGranted}
	}
	return v
}

func (q *decodedRequest) grantedBy(grants []*Entry) Verdict {
	if q.ambiguous {
		return Verdict{Reason: RequestNotGranted}
	}
	if e := q.httpGrant(grants); e != nil {
		return allowedBy(e)
	}
	return q.decideGit(grants)
}

// httpGrant returns the grant for q as it was sent, provided that each other reading of it has one too.
func (q *decodedRequest) httpGrant(grants []*Entry) (first *Entry) {
	for _, r := range readingsOf(q.path) {
		path := r.apply(q.path)
		picks := func(rule HTTPRule) bool {
			return rule.grantsMethod(q.Method) && pathMatches(r.apply(rule.pattern()), path)
		}
		i := slices.IndexFunc(grants, func(e *Entry) bool { return slices.ContainsFunc(e.HTTP, picks) })
		if i < 0 {
			return nil
		}
		if first == nil {
			first = grants[i]
		}
	}
	return first
}
