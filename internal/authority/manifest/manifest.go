// Package manifest reads a package's manifest, and checks a call's input against it.
package manifest

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// Folder is where a package's files are mounted in the sandbox.
const Folder = "/package"

const (
	usualStateSize   = 1 << 20
	largestStateSize = 64 << 20
)

// Manifest is what a package declares. It grants nothing until the package is installed.
type Manifest struct {
	Name    string   `json:"name"`
	Command []string `json:"command"`
	// Image is the root, or empty. It is for [policy.Admit] to check.
	Image string `json:"image,omitempty"`
	// Files is a folder at or below the manifest's own, or empty.
	Files    string   `json:"-"`
	Eligible bool     `json:"workspaceAdminMayAllowUnrestricted"`
	Auth     []string `json:"auth"`
	Settings []string `json:"settings"`
	Input    any      `json:"input,omitempty"`
	State    *State   `json:"state,omitempty"`
	Policy   any      `json:"policy,omitempty"`
	// Outside has those of Auth that have hosts, as they were written. The command gets only a placeholder for them.
	Outside []any            `json:"credentials,omitempty"`
	Mounts  map[string]Mount `json:"mounts,omitempty"`
	// Workdir is where the first mount is, or empty.
	Workdir string `json:"-"`

	schema *jsonschema.Resolved
}

// State is the one file that an installation keeps between calls.
type State struct {
	Path    string `json:"path"`
	MaxSize int64  `json:"maxSize"`
}

type reader struct {
	document.Walker
	variables map[string]bool
	// isNew adds the checks that a stored package may not have had.
	isNew bool
}

// Read returns a manifest, or all its problems but those of its policy, which
// are for [policy.Admit] to find.
func Read(source policy.Source) (*Manifest, []policy.Problem) { return read(source, true) }

// ReadStored is Read for a package that is registered already, perhaps by a postern that checked less.
func ReadStored(source policy.Source) (*Manifest, []policy.Problem) { return read(source, false) }

func read(source policy.Source, isNew bool) (*Manifest, []policy.Problem) {
	r := reader{variables: map[string]bool{}, isNew: isNew}
	var root *document.Node
	var m *Manifest
	root, r.Problems = document.Parse(source.Data)
	if root != nil {
		m = r.read(root)
	}
	var problems []policy.Problem
	for _, p := range r.Problems {
		at := policy.Place{Path: p.Pointer, File: source.Name, Line: p.Line, Column: p.Column}
		problems = append(problems, policy.Problem{Place: at, Code: p.Code, Message: p.Message, Hint: p.Hint})
	}
	if problems != nil {
		return nil, problems
	}
	return m, nil
}

func (r *reader) read(root *document.Node) *Manifest {
	const eligible = "workspaceAdminMayAllowUnrestricted"
	fields := r.Fields(root, "version", "name", "command", "image", "files", eligible, "auth", "settings", "input", "state", "mounts", "policy")
	for n, p := range r.Problems {
		if strings.EqualFold(p.Pointer, "/reviewed") {
			r.Problems[n].Hint = "a package cannot call itself reviewed: whoever registers it passes --reviewed"
		}
	}
	r.Choice(fields["version"], "1")
	m := &Manifest{
		Command:  r.command(root, fields["command"]),
		Eligible: r.Choice(fields[eligible], "true", "false") == "true",
		State:    r.state(fields["state"]), Policy: fields["policy"].Value(),
	}
	m.Image, _ = r.Text(fields["image"])
	r.auth(m, fields["auth"])
	m.Settings = r.names(document.Items(fields["settings"]))
	r.mounts(m, fields["mounts"])
	if fields["name"] == nil {
		r.Missing(root, "name", "")
	} else if name, ok := r.Text(fields["name"]); ok {
		m.Name = name
		if !ValidName(name) {
			r.invalid(fields["name"], NameRule, "%s cannot be a package's name", document.Quote(name))
		}
	}
	if files, ok := r.Text(fields["files"]); ok {
		// Keep to the manifest's folder: whoever registers a package may be able to read more than its author.
		m.Files = path.Clean(files)
		if !filepath.IsLocal(files) {
			r.invalid(fields["files"], "write it like ./dist", "%s is not inside the manifest's folder", document.Quote(files))
		}
	}
	if input := fields["input"]; input != nil {
		var err error
		m.Input = input.Value()
		if m.schema, err = resolve(m.Input); err != nil {
			r.invalid(input, "", "this is not a usable JSON Schema: %v", err)
		} else if r.isNew {
			r.schema(input)
		}
	}
	return m
}

func (r *reader) invalid(n *document.Node, hint, format string, args ...any) {
	r.Fail(n, code.InvalidValue, fmt.Sprintf(format, args...), hint)
}

// NameRule describes the names of packages, workspaces, agents and agent-runs.
const NameRule = "use up to 64 lower-case letters, digits and ._- and begin with a letter or digit"

// ValidName reports whether name follows NameRule.
func ValidName(name string) bool {
	return name != "" && len(name) <= 64 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") == "" &&
		!strings.ContainsAny(name[:1], "._-")
}

// command keeps its arguments exactly, empty ones and spaces included.
func (r *reader) command(root, n *document.Node) (args []string) {
	const hint = "write a list like [/usr/bin/node, /package/main.js]"
	if n == nil {
		r.Missing(root, "command", hint)
		return nil
	}
	items := n.Children
	if n.Kind != document.List {
		items = []*document.Node{n}
		if strings.Contains(n.Text, " ") {
			r.invalid(n, hint, "a command is a list of arguments, never shell text")
		}
	} else if len(items) == 0 {
		r.Fail(n, code.MinItems, "the command is empty", hint)
	}
	for i, item := range items {
		scalar := item.Kind == document.String || item.Kind == document.Number || item.Kind == document.Bool
		if !scalar || strings.ContainsRune(item.Text, 0) || i == 0 && item.Text == "" {
			r.invalid(item, "put it in quotes", "this cannot be an argument")
		}
		args = append(args, item.Text)
	}
	return args
}

// auth reads each NAME or {name, hosts, headers}. The hosts and headers are for [policy.Admit] to check.
func (r *reader) auth(m *Manifest, n *document.Node) {
	items := document.Items(n)
	for i, item := range items {
		if item.Kind != document.Map {
			continue
		}
		fields := r.Fields(item, "name", "hosts", "headers")
		if items[i] = fields["name"]; items[i] == nil {
			r.Missing(item, "name", "write it like {name: API_TOKEN, hosts: [api.example]}")
		}
		if fields["hosts"] != nil {
			m.Outside = append(m.Outside, item.Value())
		}
	}
	m.Auth = r.names(items)
}

func (r *reader) names(items []*document.Node) []string {
	names := []string{}
	for _, item := range items {
		name, ok := r.Secret(item)
		if !ok {
			continue
		}
		if r.variables[name] {
			r.invalid(item, "", "%s is declared twice", name)
		}
		r.variables[name], names = true, append(names, name)
	}
	return names
}

func (r *reader) state(n *document.Node) *State {
	if n == nil {
		return nil
	}
	const hint = "write it like /state/cookies.json"
	fields, state := r.Fields(n, "path", "maxSize"), &State{MaxSize: usualStateSize}
	if size, ok := r.Size(fields["maxSize"]); ok {
		state.MaxSize = size
		if size > largestStateSize {
			r.invalid(fields["maxSize"], "", "a state file can be at most 64MiB")
		}
	}
	if fields["path"] == nil {
		r.Missing(n, "path", hint)
	} else if name, ok := r.Text(fields["path"]); ok {
		state.Path = name
		if !inOwnFolder(name) {
			r.invalid(fields["path"], hint, "%s is not an absolute path in a folder of its own", document.Quote(name))
		}
	}
	return state
}

// inOwnFolder rules out the folders that any host's sandbox may have already.
func inOwnFolder(name string) bool {
	if !path.IsAbs(name) || name != path.Clean(name) || path.Dir(name) == "/" || strings.ContainsRune(name, 0) {
		return false
	}
	top, _, _ := strings.Cut(name[1:], "/")
	taken := "usr etc opt bin sbin lib lib32 lib64 libx32 proc dev sys tmp var run home root " + Folder[1:]
	return !slices.Contains(strings.Fields(taken), top)
}
