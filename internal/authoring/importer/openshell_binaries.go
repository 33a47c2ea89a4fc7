package importer

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/glob"
	"github.com/postern/postern/policy"
)

// openShellBinaries returns an entry's paths and patterns, or only "" if any binary will do.
func (c *converter) openShellBinaries(entry, list *document.Node) []string {
	items := document.Items(list)
	if len(items) == 0 {
		c.warn(entry, document.Quote(entry.Key)+" is left out: it lists no binaries, so it matches no process",
			`list them, or "/**" for any`)
	}
	var binaries []string
	for _, n := range items {
		if n.Kind == document.Map {
			f, others := c.fields(n, "path", "harness")
			if f["path"] == nil {
				c.Missing(n, "path", "")
			}
			n = f["path"]
			if c.unknown(others, "the binary is left out") {
				continue
			}
		}
		text, ok := c.Text(n)
		if text == "/**" || text == "**" {
			binaries = append(binaries, "")
		} else if ok {
			binaries = append(binaries, c.openShellBinary(n, text)...)
		}
	}
	if slices.Contains(binaries, "") {
		return []string{""}
	}
	return binaries
}

// openShellBinary returns the translation of one path or pattern, or nothing.
func (c *converter) openShellBinary(n *document.Node, text string) []string {
	binary := text
	if strings.Contains(text, "*") { // Only then is it a pattern there, too.
		if strings.HasPrefix(text, "**/") {
			binary = "/" + text
		}
		if strings.ContainsAny(text, `?[{\`) || !path.IsAbs(binary) {
			c.warn(n, "the binary "+document.Quote(text)+" is left out: a pattern here is absolute, and has only * and **",
				"list each executable by itself")
			return nil
		}
		binary = narrowPattern(binary)
	}
	if rest, inWorkdir := strings.CutPrefix(binary, "/sandbox/"); inWorkdir {
		if c.workdir == "" || strings.Contains(follow(c.workdir), "*") {
			c.warn(n, "the binary "+document.Quote(text)+" is in OpenShell's working folder, and no folder here takes its place",
				"import with --workdir PATH, or correct the binary")
		} else {
			binary = follow(c.workdir) + "/" + rest
		}
	}
	if !c.checkField(n, "binary", policy.Entry{Binary: binary}) {
		return nil
	}
	return []string{binary}
}

// sameBinary reports whether one executable may match both. It errs towards yes.
func sameBinary(a, b string) bool {
	fixedA, _, isPatternA := strings.Cut(a, "*")
	fixedB, _, isPatternB := strings.Cut(b, "*")
	switch {
	case a == "" || b == "":
		return true
	case isPatternA && isPatternB:
		return strings.HasPrefix(fixedA, fixedB) || strings.HasPrefix(fixedB, fixedA)
	}
	return glob.Match(a, b) || glob.Match(b, a)
}
