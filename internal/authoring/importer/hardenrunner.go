package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// bareEndpoints rewrites a plain list of endpoints, which need not be valid
// YAML, as a YAML list with the same line numbers. It leaves other files alone.
func bareEndpoints(data []byte) ([]byte, []document.Problem) {
	var list []byte
	for line := range bytes.Lines(document.Text(data)) {
		text, _, _ := strings.Cut(string(line), "#")
		text = strings.TrimSpace(text)
		if strings.Contains(text+" ", ": ") || strings.IndexAny(text, "[{") == 0 {
			return data, nil
		}
		if text != "" && text != "---" {
			list = fmt.Appendf(list, "- %q", strings.Trim(strings.TrimPrefix(text, "- "), `"' `))
		}
		list = append(list, '\n')
	}
	return list, nil
}

// hardenStep is one use of the action.
type hardenStep struct {
	job  string
	node *document.Node
	// with holds the action's inputs. It may be nil.
	with *document.Node
}

// hardenRunner reads the endpoints of StepSecurity's action, from a bare list or from anywhere in a workflow.
func (c *converter) hardenRunner(root *document.Node) {
	isBare := !slices.ContainsFunc(document.Items(root), func(n *document.Node) bool { return n.Kind == document.Map })
	if isBare && c.Job == "" {
		c.hardenEndpoints(root)
		return
	}
	steps := hardenSteps(root, "", nil)
	var jobs []string
	for _, s := range steps {
		jobs = append(jobs, s.job)
	}
	choice := "import with --job and one of " + document.Quote(strings.Join(slices.Compact(jobs), ", "))
	if c.Job != "" {
		steps = slices.DeleteFunc(steps, func(s hardenStep) bool { return s.job != c.Job })
	}
	switch {
	case len(jobs) == 0:
		c.Fail(root, code.Required, "the file has no harden-runner step and no allowed-endpoints",
			"check that --from names this file's format")
	case len(steps) == 0 && jobs[0] == "":
		c.Fail(root, code.Required, "the file has no jobs", "import without --job")
	case len(steps) == 0:
		c.Fail(root, code.Required, "no job "+document.Quote(c.Job)+" uses harden-runner", choice)
	default:
		// One policy for all of them would give each job the others' endpoints.
		first := steps[0].inputs()
		if i := slices.IndexFunc(steps, func(s hardenStep) bool { return s.inputs() != first }); i >= 0 {
			if steps[i].job == steps[0].job {
				choice = "put the step to import in a file of its own"
			}
			c.Fail(steps[i].node, code.InvalidValue, "this harden-runner step differs from the first", choice)
			return
		}
		c.hardenInputs(steps[0])
	}
}

// hardenSteps appends the steps at or below n.
func hardenSteps(n *document.Node, job string, steps []hardenStep) []hardenStep {
	if uses := child(n, "uses"); uses != nil {
		if strings.HasPrefix(strings.ToLower(uses.Text), "step-security/harden-runner") {
			steps = append(steps, hardenStep{job, n, child(n, "with")})
		}
		return steps
	}
	if child(n, "allowed-endpoints") != nil && n.Key != "inputs" {
		return append(steps, hardenStep{job, n, n})
	}
	for _, inner := range n.Children {
		if n.Key == "jobs" && n.Kind == document.Map {
			job = inner.Key
		}
		steps = hardenSteps(inner, job, steps)
	}
	return steps
}

func child(n *document.Node, key string) *document.Node {
	if i := slices.IndexFunc(n.Children, func(field *document.Node) bool { return field.Key == key }); i >= 0 {
		return n.Children[i]
	}
	return nil
}

// inputs returns a text that is equal for steps with the same inputs, in any order.
func (s hardenStep) inputs() string {
	var words []string
	for _, input := range cmp.Or(s.with, &document.Node{}).Children {
		for _, item := range document.Items(input) {
			for word := range strings.FieldsSeq(item.Text) {
				words = append(words, input.Key+"="+word)
			}
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (c *converter) hardenInputs(step hardenStep) {
	f, others := c.fields(step.with, "allowed-endpoints", "egress-policy", "policy", "use-policy-store", "api-key", "token",
		"disable-telemetry", "disable-sudo", "disable-sudo-and-containers", "disable-file-monitoring", "exempt-files",
		"deploy-on-self-hosted-vm")
	if c.unknown(others, "every destination is left out") {
		return
	}
	if n := f["egress-policy"]; n != nil && n.Text == "audit" {
		c.warn(n, "the source only audits, but the policy blocks what is not in allowed-endpoints",
			"to find what the job needs, run it with --learn")
	}
	for _, n := range []*document.Node{f["policy"], f["use-policy-store"]} {
		if given(n) {
			c.warn(n, "the endpoints in StepSecurity's policy store are not imported", "copy them to a file and import that")
		}
	}
	if given(f["allowed-endpoints"]) {
		c.hardenEndpoints(f["allowed-endpoints"])
	} else {
		c.warn(step.node, "the step has no allowed-endpoints, so nothing is granted", "")
	}
}

func (c *converter) hardenEndpoints(list *document.Node) {
	firstPort := map[string]string{}
	for _, s := range c.settings(list) {
		for _, word := range strings.Fields(maskExpressions(s.text)) {
			host, port, hasPort := strings.Cut(word, ":")
			port = cmp.Or(port, "443")
			if strings.HasPrefix(host, "*") {
				firstPort[host] = cmp.Or(firstPort[host], port)
			}
			switch {
			case c.tooLarge:
				return
			case strings.Contains(word, "$"):
				c.warn(s.node, "an endpoint with a ${{ }} expression is left out", "write its value in its place and import again")
			case strings.HasPrefix(word, "#"), !strings.Contains(host, ".") && !hasPort:
				c.warn(s.node, document.Quote(word)+" is left out: it is not a host", "")
			case strings.Contains(word, "/"):
				c.Fail(s.node, code.InvalidValue, document.Quote(word)+" is not a host and a port", "write it like example.com:443")
			case c.foreignWildcard(s.node, host):
			case strings.HasSuffix(strings.TrimSuffix(host, "."), ".internal"):
				c.warn(s.node, document.Quote(word)+" is left out: harden-runner resolves no name under .internal",
					"if the command needs it here, grant it yourself")
			case cmp.Or(firstPort[host], port) != port:
				c.warn(s.node, document.Quote(word)+" is left out: harden-runner opens only the first port of a wildcard",
					"if the command needs it here, grant it yourself")
			default:
				if _, ok := c.port(s.node, port); !ok {
					continue
				}
				if e, ok := c.parseGrant(s.node, anyDepth(host)+":"+port); ok && !c.ownLoopback(s.node, e) {
					c.addGrant(s.node, e)
				}
			}
		}
	}
}

// maskExpressions puts $ in the place of each ${{ }}, whose spaces do not divide endpoints.
func maskExpressions(text string) string {
	parts := strings.Split(text, "${{")
	for i := 1; i < len(parts); i++ {
		_, parts[i], _ = strings.Cut(parts[i], "}}")
	}
	return strings.Join(parts, "$")
}
