// Package gitref checks the full name of a git ref. See git-check-ref-format(1).
package gitref

import (
	"slices"
	"strings"
)

// IsPattern applies those of git's rules that keep a name from meaning another ref. It lets * pass.
func IsPattern(name string) bool {
	isForbidden := func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?[\\", r) }
	return strings.HasPrefix(name, "refs/") && !strings.HasSuffix(name, "/") && !strings.ContainsFunc(name, isForbidden) &&
		!slices.ContainsFunc([]string{"..", "//", "/.", "@{"}, func(part string) bool { return strings.Contains(name, part) })
}

// IsName applies all of git's rules.
func IsName(name string) bool {
	return IsPattern(name) && !strings.Contains(name, "*") && !strings.HasSuffix(name, ".") && !strings.Contains(name+"/", ".lock/")
}
