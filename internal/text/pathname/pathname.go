// Package pathname compares paths as text, without asking the file system.
package pathname

import "strings"

// Within reports whether name is dir or lies below it. Both are clean.
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
