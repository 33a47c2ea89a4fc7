package importer

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

const globCharacters = "*?[{"

// location is a path from the source.
type location struct {
	node *document.Node
	// name is absolute or starts with ~, so the policy can be saved anywhere.
	name string
	// real is where name leads on this host, for comparing.
	real   string
	exists bool
	// pattern is the rest of a path with wildcards. name is then the folder that holds its matches.
	pattern string
	// optional says that a run skips the path while it is missing.
	optional bool
}

func (c *converter) location(s setting) (location, bool) {
	l := location{node: s.node}
	c.paths++
	if c.exceeds(s.node, c.paths, mostPaths, "paths") {
		return l, false
	}
	text := cmp.Or(strings.TrimSuffix(s.text, "/**"), "/")
	if i := strings.IndexAny(text, globCharacters); i >= 0 {
		start := strings.LastIndexByte(text[:i], '/') + 1
		text, l.pattern = cmp.Or(text[:start], "."), text[start:]
	}
	// The folder is joined on later, as its own name is no pattern.
	return c.anchor(l, text)
}

// String returns the path as the policy has it.
func (l location) String() string {
	if l.pattern == "" {
		return l.name
	}
	return strings.TrimSuffix(l.name, "/") + "/" + l.pattern
}

func (c *converter) anchor(l location, text string) (location, bool) {
	if base := cmp.Or(c.Workdir, c.Dir); base != "" && !path.IsAbs(text) && !strings.HasPrefix(text, "~") {
		text = base + "/" + text
	}
	name, ok := c.Path(l.node, text, "")
	if !ok {
		return l, false
	}
	l.name, l.real = name, name
	if rest, ok := strings.CutPrefix(l.name, "~"); ok && c.Home != "" {
		l.real = c.Home + rest
	}
	_, err := os.Stat(l.real)
	l.real, l.exists = follow(l.real), err == nil
	if strings.TrimSpace(l.name) != l.name {
		l.name += "/" // or the policy's reader would trim it
	}
	return l, true
}

// follow resolves the links in as much of name as exists.
func follow(name string) string {
	const longest = 4096 // PATH_MAX
	for end := len(name); end > 0 && end < longest; end = strings.LastIndexByte(name[:end], '/') {
		if resolved, err := filepath.EvalSymlinks(name[:end]); err == nil {
			return path.Join(resolved, name[end:])
		}
	}
	return path.Clean(name)
}

func (c *converter) locations(list []setting) []location {
	var all []location
	for _, s := range list {
		if l, ok := c.location(s); ok {
			all = append(all, l)
		}
	}
	return all
}

// grantable drops the paths that a run could not be given.
func (c *converter) grantable(all []location) []location {
	return slices.DeleteFunc(all, func(l location) bool {
		switch {
		case l.pattern != "":
			c.warn(l.node, document.Quote(l.node.Text)+" is left out: only paths are imported as grants, not patterns",
				"name the files or folders that it matches")
		case fresh(l.real), pathname.Within(l.real, "/sys"):
			c.warn(l.node, document.Quote(l.name)+" is left out: the sandbox does not share the host's",
				"name the files or folders that the command needs")
		default:
			return false
		}
		return true
	})
}

// fresh reports whether the sandbox always has its own name, which a policy cannot refer to.
func fresh(name string) bool {
	return name == "/" || name == "/dev" || pathname.Within(name, "/proc") || pathname.Within(name, "/dev/pts")
}

// addReads adds paths of a format whose grants add up. Inside a writable path
// they say nothing there, but here they would take the writing away.
func (c *converter) addReads(all []location) {
	for _, l := range all {
		if !l.inside(c.write) {
			c.addRead(l)
		}
	}
}

func (c *converter) addRead(l location) {
	l.optional = !l.exists || l.pattern != ""
	c.read = append(c.read, l)
}

// checkStart plans a run's mounts, and reports what would make the run refuse to start.
func (c *converter) checkStart(root *document.Node, files policy.Filesystem) {
	_, problems := fs.Plan(os.DirFS("/"), fs.Request{Filesystem: files, Home: c.Home})
	if len(problems) == 0 {
		return
	}
	sources := map[string]*document.Node{}
	for list, all := range map[string][]location{"read": c.read, "write": c.write, "hide": c.hide} {
		for i, l := range distinct(all) {
			sources["/filesystem/"+list+"/"+strconv.Itoa(i)] = l.node
		}
	}
	for _, p := range problems {
		at := cmp.Or(sources[strings.TrimSuffix(p.Path, "/path")], root)
		c.Fail(at, p.Code, "the translated policy could not start: "+p.Message, p.Hint)
	}
}

func (l location) inside(folders []location) bool {
	return slices.ContainsFunc(folders, func(f location) bool { return pathname.Within(l.real, f.real) })
}
