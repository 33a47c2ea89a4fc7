package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/gitref"
)

const (
	// maxRules counts the HTTP rules, git rules and patterns of refs in a policy, or in a ceiling.
	maxRules         = 2048
	maxPatternLength = 1024
	maxMethods       = 16
	maxMethodLength  = 32

	readOnly = "read-only"
)

// readRules reads the fields http and git of an entry.
func (r *reader) readRules(fields map[string]*document.Node, d *destination) {
	rules := cmp.Or(fields["http"], fields["git"])
	switch {
	case rules == nil:
		return
	case d.HTTP != nil:
		r.check(rules, invalid("name only the host there", "rules are given both here and in the host"))
	case d.Protocol != "" && d.Protocol != TCP:
		r.check(rules, invalid("leave them out", "rules can be enforced only for TCP, not for %s", d.Protocol))
	default:
		d.Protocol = TCP
	}
	for _, item := range r.ruleItems(fields["http"]) {
		d.HTTP = append(d.HTTP, r.readHTTPRule(item, d.deny))
	}
	for _, item := range r.ruleItems(fields["git"]) {
		d.Git = append(d.Git, r.readGitRule(item))
	}
}

// ruleItems refuses an empty list, because taking that for an absent one could allow more than was meant.
func (r *reader) ruleItems(n *document.Node) []*document.Node {
	items := document.Items(n)
	switch {
	case n != nil && len(items) == 0:
		r.Fail(n, code.MinItems, "the list is empty", "give at least one item, or leave the field out")
	case len(items) > maxRules:
		r.check(n, tooManyRules())
		return nil
	}
	return items
}

func tooManyRules() *Problem {
	return &Problem{
		Code:    code.TooLarge,
		Message: fmt.Sprintf("the policy has more than %d rules", maxRules),
		Hint:    "join rules with * and **",
	}
}

// checkRuleCount reports whether the draft keeps to maxRules.
func (d *draft) checkRuleCount() bool {
	count := 0
	for _, list := range [...][]placed{d.grants, d.deny} {
		for i := range list {
			count += len(list[i].HTTP) + len(list[i].Git)
			for _, rule := range list[i].Git {
				count += len(rule.Push)
			}
			if count > maxRules {
				p := tooManyRules()
				d.refuse(list[i].at, p.Code, p.Message, p.Hint)
				return false
			}
		}
	}
	return true
}

// readHTTPRule reads "[METHOD[,METHOD…] ]PATH", "read-only" or {methods, path}.
func (r *reader) readHTTPRule(n *document.Node, deny bool) HTTPRule {
	if n.Kind == document.Map {
		return r.readLongHTTPRule(n)
	}
	text, ok := r.Text(n)
	slash := strings.Index(text, "/")
	switch {
	case !ok:
	case strings.EqualFold(text, readOnly) && deny:
		r.check(n, invalid("name the methods to deny, like POST,PUT,PATCH,DELETE /**", "read-only is only for grants"))
	case strings.EqualFold(text, readOnly):
		return HTTPRule{[]string{methodGet, methodHead, "OPTIONS"}, "/**"}
	case slash < 0 || slash > 0 && !unicode.IsSpace(rune(text[slash-1])):
		r.check(n, invalid(`write it like "GET /repos/**" or read-only; in a [list], quote a rule that has several methods`,
			"a rule needs a path that starts with a slash"))
	default:
		rule, p := parseHTTPRule(text[:slash], text[slash:])
		r.check(n, p)
		return rule
	}
	return HTTPRule{}
}

func (r *reader) readLongHTTPRule(n *document.Node) (rule HTTPRule) {
	fields := r.Fields(n, "methods", "path")
	var methods []string
	for _, item := range r.ruleItems(fields["methods"]) {
		if text, ok := r.Text(item); ok {
			methods = append(methods, text)
		}
	}
	var p *Problem
	rule.Methods, p = parseMethods(strings.Join(methods, ","))
	r.check(fields["methods"], p)
	if fields["path"] == nil {
		r.Missing(n, "path", "write /** for every path")
	} else if text, ok := r.Text(fields["path"]); ok {
		rule.Path, p = parsePattern(text)
		r.check(fields["path"], p)
	}
	return rule
}

func parseHTTPRule(methods, path string) (rule HTTPRule, p *Problem) {
	rule.Methods, p = parseMethods(methods)
	if p == nil {
		rule.Path, p = parsePattern(path)
	}
	return rule, p
}

func parseMethods(text string) ([]string, *Problem) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	var methods []string
	for method := range strings.SplitSeq(text, ",") {
		method = strings.TrimSpace(method)
		stray := func(c rune) bool { return !isLower(c) && !isUpper(c) }
		meansAll := strings.EqualFold(method, "ANY") || strings.EqualFold(method, "ALL")
		if method == "" || meansAll || len(method) > maxMethodLength || strings.ContainsFunc(method, stray) {
			return nil, invalid("write methods like GET or PUT,PATCH, or leave them out for all",
				"%s is not a method", document.Quote(method))
		}
		methods = append(methods, strings.ToUpper(method))
	}
	slices.Sort(methods)
	methods = slices.Compact(methods)
	if len(methods) > maxMethods {
		return nil, &Problem{Code: code.TooLarge, Message: fmt.Sprintf("the rule has more than %d methods", maxMethods)}
	}
	return methods, nil
}

// parsePattern returns the normal spelling of a pattern for paths. Its messages do not repeat a query.
func parsePattern(text string) (string, *Problem) {
	if strings.ContainsAny(text, "?#") {
		return "", queryInRule()
	}
	if len(text) > maxPatternLength {
		return "", patternTooLong()
	}
	pattern, flaw := decodePath(text)
	switch {
	case flaw != "":
		return "", invalid("", "%s is not a path that a rule can match: %s", document.Quote(text), flaw)
	case strings.ContainsFunc(text, unicode.IsSpace):
		return "", invalid("write a space as %20", "the path %s has a space", document.Quote(text))
	case hasPartialDoubleStar(splitAtQuotedSlashes.apply(pattern)):
		return "", partialDoubleStar(text)
	}
	text = encodePattern(pattern)
	if len(text) > maxPatternLength {
		return "", patternTooLong()
	}
	return text, nil
}

func queryInRule() *Problem {
	return invalid("leave out everything from the ? or #", "a rule cannot have a query or a fragment, as only the path is matched")
}

func patternTooLong() *Problem {
	return &Problem{Code: code.TooLarge, Message: fmt.Sprintf("the pattern is longer than %d bytes", maxPatternLength)}
}

func hasPartialDoubleStar(pattern string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "/"), func(s string) bool { return s != "**" && strings.Contains(s, "**") })
}

func partialDoubleStar(text string) *Problem {
	return invalid("write * for a part of one segment, or /** for any number of segments",
		"%s has a ** that is not a whole segment", document.Quote(text))
}

// readGitRule reads {repo, push, delete}, or the repository alone.
func (r *reader) readGitRule(n *document.Node) (rule GitRule) {
	fields := map[string]*document.Node{"repo": n}
	if n.Kind == document.Map {
		fields = r.Fields(n, "repo", "push", "delete")
	}
	if fields["repo"] == nil {
		r.Missing(n, "repo", "write it like {repo: acme/app}")
	} else if text, ok := r.Text(fields["repo"]); ok {
		var p *Problem
		rule.Repo, p = parseRepo(text)
		r.check(fields["repo"], p)
	}
	for _, item := range r.ruleItems(fields["push"]) {
		if text, ok := r.Text(item); ok && r.check(item, checkRefPattern(text)) {
			rule.Push = append(rule.Push, text)
		}
	}
	rule.Delete = r.Choice(fields["delete"], "true", "false") == "true"
	if rule.Delete && fields["push"] == nil {
		r.Missing(n, "push", "delete applies to the refs that push names")
	}
	return rule
}

func parseRepo(text string) (string, *Problem) {
	const hint = "write the path of its URL, like acme/app"
	if strings.Contains(text, "://") || strings.Contains(text, "@") && strings.Contains(text, ":") {
		return "", invalid(hint, "a repository is named without its host")
	}
	path, p := parsePattern("/" + strings.Trim(text, "/"))
	if p != nil {
		return "", p
	}
	path = strings.TrimSuffix(path, ".git")
	decoded, flaw := decodePath(path)
	if flaw != "" || !isPlain(decoded) || strings.HasSuffix(path, "/") || strings.HasSuffix(path, ".git") {
		return "", invalid(hint, "%s is not a repository", document.Quote(text))
	}
	return path[1:], nil
}

func checkRefPattern(text string) *Problem {
	switch {
	case len(text) > maxPatternLength:
		return patternTooLong()
	case !gitref.IsPattern(text):
		return invalid("write it like refs/heads/main, refs/heads/agent/** or refs/tags/v*",
			"%s is not the full name of a ref", document.Quote(text))
	case hasPartialDoubleStar(text):
		return partialDoubleStar(text)
	}
	return nil
}
