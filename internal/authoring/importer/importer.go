// Package importer translates other sandboxes' settings into a policy.
//
// A translation may allow less than its source, and then says so, but never
// more. Each entry is checked as it is read, so that a problem can point into
// the source, and the whole policy is admitted before it is returned.
package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// Format is one kind of source.
type Format struct {
	Name string
	// HasPaths says whether the paths of [Options] matter, and HasJobs whether its Job does.
	HasPaths, HasJobs bool

	read func(*converter, *document.Node)
	// unwrap, if set, cuts the document out of the file and keeps its line numbers.
	unwrap func([]byte) ([]byte, []document.Problem)
}

// Formats lists what can be imported.
func Formats() []Format {
	return []Format{
		{Name: "occ", read: (*converter).occ},
		{Name: "openshell", HasPaths: true, read: (*converter).openShell},
		{Name: "factor-q", HasPaths: true, read: (*converter).factorQ, unwrap: frontMatter},
		{Name: "e2b", read: (*converter).e2b},
		{Name: "srt", HasPaths: true, read: (*converter).srt},
		{Name: "claude-code", HasPaths: true, read: (*converter).claudeCode},
		{Name: "harden-runner", HasJobs: true, read: (*converter).hardenRunner, unwrap: bareEndpoints},
	}
}

// Options says what the source's paths refer to. Each path is absolute or empty.
type Options struct {
	// Workdir is the folder that the caller binds to the source's workspace.
	Workdir string
	// Dir is where relative paths start when there is no Workdir.
	Dir string
	// Home is used to compare paths that start with ~ to the others.
	Home string
	// Job picks one job of a workflow.
	Job string
}

// Result has an empty Policy unless it is valid.
type Result struct {
	policy.Report
	Policy string `json:"policy"`
}

// Import translates source. It looks at the host's files only to see that a
// run could start with the paths, and where their links lead.
func (f Format) Import(source policy.Source, options Options) Result {
	c := converter{Options: options, file: source.Name, seen: map[string]bool{}}
	data := source.Data
	if f.unwrap != nil && len(data) <= document.MaxSize {
		data, c.Problems = f.unwrap(data)
	}
	var root *document.Node
	if c.Problems == nil {
		root, c.Problems = document.Parse(data)
	}
	if root != nil && root.Kind == document.Null {
		c.Fail(root, code.Required, "the file holds no settings", "")
	} else if root != nil {
		f.read(&c, root)
	}
	var text string
	if len(c.Problems) == 0 {
		text = c.finish(root, f.Name)
	}
	result := Result{Report: policy.Report{
		Valid:  len(c.Problems) == 0,
		Errors: locate(source.Name, c.Problems), Warnings: locate(source.Name, c.warnings.Problems),
	}}
	if result.Valid {
		result.Policy = text
	}
	return result
}

// finish returns the policy's text, and reports at root whatever keeps it from being admitted or from starting.
func (c *converter) finish(root *document.Node, format string) string {
	text, err := c.render(format)
	if err != nil {
		c.Fail(root, code.InvalidValue, "the translated policy cannot be written: "+err.Error(), "use paths that are UTF-8 text")
		return ""
	}
	admitted, report := policy.Admit(policy.Input{File: &policy.Source{Data: text}})
	for _, p := range report.Errors {
		c.Fail(root, p.Code, "the translated policy is refused: "+p.Message, p.Hint)
	}
	if report.Valid {
		c.checkStart(root, admitted.Filesystem)
	}
	return string(text)
}

// locate sorts problems, and drops the repeats that come from one node making many entries.
func locate(file string, problems []document.Problem) []policy.Problem {
	slices.SortStableFunc(problems, func(a, b document.Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column), cmp.Compare(a.Message, b.Message))
	})
	located := []policy.Problem{}
	for _, p := range slices.Compact(problems) {
		place := policy.Place{Path: p.Pointer, File: file, Line: p.Line, Column: p.Column}
		located = append(located, policy.Problem{Place: place, Code: p.Code, Message: p.Message, Hint: p.Hint})
	}
	return located
}

// converter is a policy while it is being translated.
type converter struct {
	document.Walker
	Options
	file     string
	warnings document.Walker
	seen     map[string]bool
	// text, paths and pairs are counted against the limits, and tooLarge says that one was passed.
	text, paths, pairs int
	tooLarge           bool

	unrestricted      bool
	grants, deny      []policy.Entry
	read, write, hide []location
	workdir, timeout  string
	env               []string
}

func (c *converter) warn(n *document.Node, message, hint string) {
	if c.charge(n, message+hint) {
		c.warnings.Fail(n, code.NotEnforced, message, hint)
	}
}

// retract drops the warnings about parts of the source that turn out to be left out whole.
func (c *converter) retract(parts ...*document.Node) {
	for _, part := range parts {
		if part != nil {
			prefix := part.Pointer() + "/"
			c.warnings.Problems = slices.DeleteFunc(c.warnings.Problems, func(w document.Problem) bool {
				return strings.HasPrefix(w.Pointer+"/", prefix)
			})
		}
	}
}

// setting is a value of the source, or a part of one, and the node that it came from.
type setting struct {
	node *document.Node
	text string
}

func (c *converter) settings(list *document.Node) []setting {
	var all []setting
	for _, n := range document.Items(list) {
		if text, ok := c.Text(n); ok {
			all = append(all, setting{n, text})
		}
	}
	return all
}

// isComment reports a key of the kind that people use for a comment in JSON.
func isComment(key string) bool {
	return strings.IndexAny(key, "_/#") == 0 || key == "$comment" || key == "comment"
}

// fields returns a map's known fields and its others. SDKs spell one field both
// allowOut and allow_out, so neither case nor underscores count.
func (c *converter) fields(n *document.Node, known ...string) (map[string]*document.Node, []*document.Node) {
	found := map[string]*document.Node{}
	var others []*document.Node
	plain := func(key string) string { return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(key), "_", "")) }
	for _, child := range c.members(n) {
		key := plain(child.Key)
		switch i := slices.IndexFunc(known, func(name string) bool { return plain(name) == key }); {
		case isComment(child.Key):
		case i < 0:
			others = append(others, child)
		case found[known[i]] != nil:
			c.Fail(child, code.Syntax, known[i]+" is given twice", "merge the two into one")
		case child.Kind != document.Null:
			found[known[i]] = child
		}
	}
	return found, others
}

func (c *converter) members(n *document.Node) []*document.Node {
	if n == nil || n.Kind == document.Null {
		return nil
	}
	if n.Kind != document.Map {
		c.Fail(n, code.InvalidValue, "expected fields", "check that --from names this file's format")
		return nil
	}
	return n.Children
}

// unknown reports fields that may be restrictions, and whether there are any.
func (c *converter) unknown(fields []*document.Node, outcome string) bool {
	for _, n := range fields {
		if c.tooLarge {
			break
		}
		c.warn(n, "the field "+document.Quote(n.Key)+" is unknown and may be a restriction: "+outcome,
			"if the command can do without it, remove it and import again")
	}
	return len(fields) > 0
}

// given reports whether a field asks for anything.
func given(n *document.Node) bool {
	switch {
	case n == nil:
		return false
	case n.Kind == document.List, n.Kind == document.Map:
		return len(n.Children) > 0
	}
	return n.Text != "" && !strings.EqualFold(n.Text, "false")
}
