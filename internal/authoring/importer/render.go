package importer

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/authoring/policyfile"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// render returns the policy as YAML, with the warnings in a comment at its top.
func (c *converter) render(format string) ([]byte, error) {
	root := &yaml.Node{HeadComment: c.heading(format)}
	set := func(value *yaml.Node, keys ...string) {
		if value.Value != "" || len(value.Content) > 0 {
			*policyfile.Field(root, keys...) = *value
		}
	}
	access := policyfile.Plain("restricted")
	if c.unrestricted {
		access.Value, access.LineComment = "unrestricted", "any public destination that is not denied"
	}
	set(policyfile.Plain("1"), "version")
	set(access, "network", "access")
	set(entries(c.grants), "network", "grants")
	set(entries(c.deny), "network", "deny")
	set(paths(c.read), "filesystem", "read")
	set(paths(c.write), "filesystem", "write")
	set(paths(c.hide), "filesystem", "hide")
	set(policyfile.String(c.workdir), "filesystem", "workdir")
	set(texts(c.env), "env")
	set(policyfile.Plain(c.timeout), "limits", "timeout")
	preferQuotes(root)
	return policyfile.Encode(root)
}

func (c *converter) heading(format string) string {
	lines := []string{"# Imported from " + format + " settings."}
	for i, w := range locate("", c.warnings.Problems) {
		if i == 0 {
			lines = append(lines, "# It differs from its source:")
		}
		lines = append(lines, fmt.Sprintf("#   line %d: %s", w.Line, printable.Line(w.Message)))
	}
	return strings.Join(lines, "\n")
}

func entries(all []policy.Entry) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, e := range all {
		list.Content = append(list.Content, policyfile.Entry(e))
	}
	return list
}

func texts(all []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, text := range all {
		list.Content = append(list.Content, policyfile.String(text))
	}
	return list
}

func paths(all []location) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, l := range distinct(all) {
		item := policyfile.String(l.String())
		if l.optional {
			fields := []*yaml.Node{policyfile.Plain("path"), item, policyfile.Plain("optional"), policyfile.Plain("true")}
			item = &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle, Content: fields}
		}
		list.Content = append(list.Content, item)
	}
	return list
}

func distinct(locations []location) []location {
	var all []location
	seen := map[string]bool{}
	for _, l := range locations {
		if !seen[l.String()] {
			all, seen[l.String()] = append(all, l), true
		}
	}
	return all
}

// preferQuotes asks for double quotes around every string but a simple name or
// path, so that it can be moved into a [list] as it is.
func preferQuotes(n *yaml.Node) {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ/_"
	if n.Tag == "!!str" && (strings.IndexAny(n.Value, letters) != 0 || strings.Trim(n.Value, letters+"0123456789.-") != "") {
		n.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		preferQuotes(child)
	}
}
