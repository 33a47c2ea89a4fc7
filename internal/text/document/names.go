package document

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/code"
)

// Path returns name, which n gave, as an absolute path or one that starts with
// ~. A relative name starts at dir.
func (w *Walker) Path(n *Node, name, dir string) (string, bool) {
	var flaw string
	hint := "write the absolute path"
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case first == "~":
		rest = path.Clean("./" + rest)
		if rest != ".." && !strings.HasPrefix(rest, "../") {
			return path.Join("~", rest), true
		}
		flaw = "leads out of the home folder"
	case strings.HasPrefix(first, "~"):
		flaw, hint = "names another user's home folder", hint+", or start it with ./"
	case path.IsAbs(name):
		return tidyPath(name), true
	case path.IsAbs(dir):
		return tidyPath(dir + "/" + name), true
	default:
		flaw = "is relative, and there is no folder for it to start from"
	}
	w.Fail(n, code.InvalidValue, Quote(name)+" "+flaw, hint)
	return "", false
}

// tidyPath is path.Clean, but keeps "..", whose meaning depends on the symbolic links before it.
func tidyPath(name string) string {
	parts := slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
	return "/" + strings.Join(parts, "/")
}

// Variable checks that name, which n gave, is the name of an environment variable.
func (w *Walker) Variable(n *Node, name string) bool {
	stray := func(c rune) bool { return !unicode.IsLetter(c) && !strings.ContainsRune("0123456789_.-", c) }
	if name == "" || strings.ContainsFunc(name, stray) {
		w.Fail(n, code.InvalidValue, Quote(name)+" is not the name of a variable",
			"name each variable by itself, with letters, digits and underscores")
		return false
	}
	return true
}

// Secret returns the name of a variable. Given NAME=VALUE, its problem does not repeat the value.
func (w *Walker) Secret(n *Node) (string, bool) {
	name, ok := w.Text(n)
	if strings.Contains(name, "=") {
		w.Fail(n, code.InvalidValue, "a secret's value must not be written here",
			"set the variable in postern's environment, and give only its name")
		return name, false
	}
	return name, ok && w.Variable(n, name)
}
