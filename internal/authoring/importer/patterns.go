package importer

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/pathname"
)

// covers reports whether a denial applies to name or to a folder above it. It has
// to be exact: a path that is taken to be hidden gets no other protection.
func (l location) covers(name string) bool {
	if l.pattern == "" || !pathname.Within(name, l.real) {
		return pathname.Within(name, l.real)
	}
	segments := strings.FieldsFunc(name[len(l.real):], func(r rune) bool { return r == '/' })
	// used[i] says that the pattern so far can match the first i segments.
	used := make([]bool, len(segments)+1)
	used[0] = true
	for part := range strings.SplitSeq(strings.ReplaceAll(l.pattern, "[!", "[^"), "/") {
		next := make([]bool, len(used))
		for i := range next {
			if part == "**" || part == "" {
				next[i] = used[i] || part == "**" && i > 0 && next[i-1]
			} else if i > 0 && used[i-1] {
				next[i], _ = path.Match(part, segments[i-1])
			}
		}
		used = next
	}
	return slices.Contains(used[1:], true)
}

func (l location) inFolder(folder location) bool {
	return folder.pattern == "" && pathname.Within(l.real, folder.real)
}

func (l location) overlaps(folders []location) bool {
	return slices.ContainsFunc(folders, func(f location) bool { return l.inFolder(f) || pathname.Within(f.real, l.real) })
}

// filePattern rewrites a denial's pattern so that it covers no less here, where
// ** spans folders only if it is a whole segment.
func filePattern(pattern string) string {
	segments := strings.Split(pattern, "/")
	for i, segment := range segments {
		before, after, found := strings.Cut(segment, "**")
		switch {
		case !found, segment == "**":
		case before == "" && !strings.Contains(after, "**"):
			segments[i] = "**/*" + after
		default: // A folder that matches is covered whole.
			return strings.Join(append(segments[:i], before+"*"), "/")
		}
	}
	return strings.Join(segments, "/")
}
