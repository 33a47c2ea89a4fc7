package importer

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/glob"
	"github.com/postern/postern/policy"
)

const (
	anyPath   = "/**"
	webSocket = "WEBSOCKET"
)

// requests is what an OpenShell endpoint says about HTTP.
type requests struct {
	// enforced is false in audit mode, where the rules block nothing.
	enforced bool
	// filtered says that the endpoint has a limit on requests, and full that it allows them all.
	filtered, full bool
	// path is the endpoint's own pattern, outside which it allows nothing. It may be empty.
	path string
	// allow is no wider than the source's rules, and deny is no narrower.
	allow, deny []policy.HTTPRule
	// unreadable names a protocol whose rules look at more than the method and the path.
	unreadable string
	// notes are warnings for when the rules apply, and remarks are for whenever the endpoint is granted.
	notes, remarks []note
}

type note struct {
	node          *document.Node
	message, hint string
}

// openShellRule is an allow or deny rule. It is partial if it also looks at the query or the body.
type openShellRule struct {
	node         *document.Node
	method, path string
	partial      bool
}

func (c *converter) openShellRequests(f map[string]*document.Node) requests {
	r := requests{enforced: c.Choice(f["enforcement"], "enforce", "audit") == "enforce"}
	access := c.Choice(f["access"], "read-only", "read-write", "full")
	protocol, _ := c.Text(f["protocol"])
	protocol = strings.ToLower(protocol)
	inspected := protocol != "" && protocol != "tcp"
	if given(f["path"]) && f["path"].Text != "**" && f["path"].Text != anyPath {
		r.path, _ = c.Text(f["path"])
	}
	rules := c.openShellRules(f["rules"], true)
	if len(rules) == 0 {
		rules = presetRules(f["access"], access, protocol)
	}
	denials := c.openShellRules(f["deny_rules"], false)
	// The other protocols refuse the requests that are not their own.
	r.full = (!inspected || protocol == "rest") && slices.ContainsFunc(rules, func(rule openShellRule) bool {
		return rule.method == "*" && rule.path == anyPath && !rule.partial
	})
	r.filtered = len(denials) > 0 || !r.full && (inspected || len(rules) > 0)

	switch {
	case given(f["mcp"]):
		r.unreadable, r.filtered, r.full = "mcp", true, false
	case !r.filtered:
	case inspected && protocol != "rest" && protocol != "websocket":
		r.unreadable = protocol
	case protocol == "websocket" && slices.ContainsFunc(slices.Concat(rules, denials), func(rule openShellRule) bool {
		return rule.method == ""
	}):
		r.unreadable = "GraphQL"
	}
	if r.unreadable == "" {
		r.addAllow(rules, protocol == "websocket")
		r.addDeny(denials)
	}
	if n := f["tls"]; n != nil && n.Text == "skip" {
		r.notes = append(r.notes, note{n, "tls: skip is not applied, so that the rules are enforced",
			"if the client needs its own TLS session, remove the rules from the policy"})
	}
	for _, name := range []string{"credential_binding", "credential_signing"} {
		if given(f[name]) {
			r.remarks = append(r.remarks, note{f[name], name + " is not applied", "pass a credential with --secret NAME@HOST"})
		}
	}
	return r
}

func (c *converter) openShellRules(list *document.Node, allow bool) []openShellRule {
	var rules []openShellRule
	for _, n := range document.Items(list) {
		var outer []*document.Node
		inner := n
		if allow {
			var f map[string]*document.Node
			f, outer = c.fields(n, "allow")
			inner = f["allow"]
		}
		f, others := c.fields(inner, "method", "path")
		method, _ := c.Text(f["method"])
		path, _ := c.Text(f["path"])
		if strings.HasPrefix(path+"/", "**/") {
			path = "/" + path
		}
		partial := slices.ContainsFunc(append(outer, others...), given)
		rules = append(rules, openShellRule{n, strings.ToUpper(method), path, partial})
	}
	return rules
}

func presetRules(n *document.Node, access, protocol string) []openShellRule {
	methods := map[string]string{"read-only": "GET HEAD OPTIONS", "read-write": "GET HEAD OPTIONS POST PUT PATCH", "full": "*"}
	if protocol == "websocket" {
		methods["read-only"], methods["read-write"] = "GET", "GET WEBSOCKET_TEXT"
	}
	var rules []openShellRule
	for method := range strings.FieldsSeq(methods[access]) {
		rules = append(rules, openShellRule{node: n, method: method, path: anyPath})
	}
	return rules
}

func (r *requests) addAllow(rules []openShellRule, isWebSocket bool) {
	// WEBSOCKET allows both the upgrade and the messages, which have a rule each in the source.
	upgrades, messages := map[string]bool{}, map[string]bool{}
	for _, rule := range rules {
		if !rule.partial {
			upgrades[rule.path] = upgrades[rule.path] || rule.method == "GET" || rule.method == "*"
			messages[rule.path] = messages[rule.path] || rule.method == "WEBSOCKET_TEXT" || rule.method == "*"
		}
	}
	for _, rule := range rules {
		methods := []string{rule.method}
		if isWebSocket {
			methods = []string{webSocket}
		} else if rule.method == "*" {
			methods = nil
		}
		path, inside := r.limit(rule.path)
		var flaw string
		switch {
		case rule.partial:
			flaw = "postern matches only the method and the path"
		case isWebSocket && (!upgrades[rule.path] || !messages[rule.path]):
			flaw = "postern allows a WebSocket only together with its messages"
		case !isWebSocket && (rule.method == "" || strings.HasPrefix(rule.method, webSocket)):
			flaw = "it names no HTTP method"
		case !inside:
			flaw = "postern cannot limit it to the endpoint's path"
		case strings.ContainsAny(path, `?[{\%`) || !isValidRule(policy.HTTPRule{Methods: methods, Path: narrowPattern(path)}):
			flaw = "a rule here cannot have that method or path"
		default:
			r.allow = append(r.allow, policy.HTTPRule{Methods: methods, Path: narrowPattern(path)})
			continue
		}
		r.notes = append(r.notes, note{rule.node, "the rule is left out: " + flaw, "to allow more, add a rule to the grant's http"})
	}
	r.allow = mergeRules(r.allow)
}

// limit returns a pattern for paths that match both pattern and the endpoint's own.
func (r *requests) limit(pattern string) (string, bool) {
	switch {
	case r.path == "", pattern == r.path, glob.Covers(narrowPattern(r.path), pattern):
		return pattern, true
	case glob.Covers(narrowPattern(pattern), r.path):
		return r.path, true
	}
	return "", false
}

func (r *requests) addDeny(rules []openShellRule) {
	for _, rule := range rules {
		denial := policy.HTTPRule{Methods: []string{rule.method}, Path: widePattern(rule.path)}
		switch rule.method {
		case "*", "":
			denial.Methods = nil
		case "WEBSOCKET_TEXT":
			denial.Methods = []string{webSocket}
		}
		if !isValidRule(denial) {
			denial = policy.HTTPRule{Path: anyPath}
			r.notes = append(r.notes, note{rule.node, "the rule denies every request: a rule here cannot have that method or path",
				"narrow it in network.deny"})
		} else if rule.partial {
			r.notes = append(r.notes, note{rule.node, "the rule denies more than in the source: " +
				"postern matches only the method and the path", ""})
		}
		r.deny = append(r.deny, denial)
	}
	r.deny = mergeRules(r.deny)
}

func isValidRule(rule policy.HTTPRule) bool {
	e, _, _ := policy.ParseEntry("host.example", false)
	e.HTTP = []policy.HTTPRule{rule}
	_, report := e.Normalize()
	return strings.HasPrefix(rule.Path, "/") && len(report.Errors) == 0
}

// mergeRules joins the rules that name methods for one path.
func mergeRules(rules []policy.HTTPRule) []policy.HTTPRule {
	var merged []policy.HTTPRule
	index := map[string]int{}
	for _, rule := range rules {
		i, seen := index[rule.Path]
		switch {
		case rule.Methods == nil:
			merged = append(merged, rule)
		case seen:
			merged[i].Methods = slices.Concat(merged[i].Methods, rule.Methods)
			slices.Sort(merged[i].Methods)
			merged[i].Methods = slices.Compact(merged[i].Methods)
		default:
			index[rule.Path] = len(merged)
			merged = append(merged, rule)
		}
	}
	return merged
}

// narrowPattern returns a pattern that matches no more than OpenShell's, whose
// ** is any text, so that the slashes around it have to be there.
func narrowPattern(pattern string) string {
	if pattern == anyPath {
		return pattern
	}
	segments := strings.Split(pattern, "/")
	for i, segment := range segments {
		for strings.Contains(segments[i], "**") {
			segments[i] = strings.ReplaceAll(segments[i], "**", "*")
		}
		if segment == "**" {
			segments[i] = "*/**"
		}
	}
	return strings.Join(segments, "/")
}

// widePattern returns a pattern that matches no less than OpenShell's. Its
// manual lets a single * match slashes too, so that reading is taken.
func widePattern(pattern string) string {
	if !strings.HasPrefix(pattern, "/") {
		return anyPath
	}
	if i := strings.IndexAny(pattern, `?[{\%`); i >= 0 {
		pattern = pattern[:i] + "*"
	}
	var segments []string
	for segment := range strings.SplitSeq(pattern, "/") {
		before, _, wild := strings.Cut(segment, "*")
		after := segment[strings.LastIndexByte(segment, '*')+1:]
		switch {
		case !wild:
			segments = append(segments, segment)
		case before != "":
			segments = append(segments, before+"*", "**")
		case after != "":
			segments = append(segments, "**", "*"+after)
		default:
			segments = append(segments, "**")
		}
	}
	return strings.Join(segments, "/")
}
