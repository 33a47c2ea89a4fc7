package fs

import (
	"errors"
	iofs "io/fs"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// maxMatches bounds the paths that a run's patterns match, as each is a mount.
const maxMatches = 4096

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// matcher is a pattern, part of the way down a path. Each of its items is what
// may be left of the pattern's segments: "**" makes several possible.
type matcher [][]string

// enter returns the matcher for a folder's entry.
func (m matcher) enter(name string) (next matcher) {
	add := func(rest []string) {
		// The items are suffixes of one list, so their lengths tell them apart.
		if !slices.ContainsFunc(next, func(other []string) bool { return len(other) == len(rest) }) {
			next = append(next, rest)
		}
	}
	for _, rest := range m {
		for ; len(rest) > 0 && rest[0] == "**"; rest = rest[1:] {
			add(rest)
		}
		if len(rest) == 0 {
			continue
		}
		if matched, _ := path.Match(strings.ReplaceAll(rest[0], "[!", "[^"), name); matched || rest[0] == name {
			add(rest[1:])
		}
	}
	return next
}

// matched is true once the whole pattern is used. A final "**" may match nothing.
func (m matcher) matched() bool {
	return slices.ContainsFunc(m, func(rest []string) bool {
		return !slices.ContainsFunc(rest, func(segment string) bool { return segment != "**" })
	})
}

// search is one pattern's walk through the named paths.
type search struct {
	*planner
	named  policy.Path
	access access
	// roots are the named paths on the host. Each has a walk of its own.
	roots []string
}

// applyPatterns restricts what the patterns among the read and hidden paths match.
func (p *planner) applyPatterns() {
	for _, named := range p.Filesystem.Read {
		p.applyPattern(named, read)
	}
	for _, named := range p.Filesystem.Hide {
		p.applyPattern(named, hide)
	}
}

func (p *planner) applyPattern(named policy.Path, wanted access) {
	name := p.expand(named.Name)
	if !isPattern(name) || named.Target != "" {
		return
	}
	// The part before the first wildcard may pass through links, and the roots do not.
	fixed := name[:strings.LastIndexByte(name[:strings.IndexAny(name, "*?[")], '/')+1]
	base, err := resolve(p.host, fixed)
	if err != nil {
		base.Real = fixed
	}
	start := matcher{segments(path.Join(base.Real, name[len(fixed):]))}
	s, searched := search{p, named, wanted, p.roots}, false
	for _, root := range s.roots {
		m := start
		for _, segment := range segments(root) {
			m = m.enter(segment)
		}
		searched = searched || len(m) > 0
		s.visit(root, m, true)
	}
	if literal, _ := resolve(p.host, name); wanted == read && !searched && literal.Missing && !named.Optional {
		p.refuse(named.At, code.PathNotFound, "name the folder too: a pattern only makes read-only what is visible already",
			"%s does not exist, and as a pattern it is inside no named path", name)
	}
}

func segments(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// visit enters no link. mayBeFolder spares a system call for each file.
func (s search) visit(name string, m matcher, mayBeFolder bool) {
	if m.matched() {
		s.match(name)
		return
	}
	if len(m) == 0 || !mayBeFolder || s.matches > maxMatches || len(s.views(name)) == 0 {
		return
	}
	entries, err := iofs.ReadDir(s.host, name[1:])
	if errors.Is(err, iofs.ErrPermission) {
		s.match(name) // It may hold a match, and the command may be able to chmod it.
	} else if info, _ := iofs.Lstat(s.host, name[1:]); err != nil && info != nil && info.IsDir() {
		s.refuse(s.named.At, code.PathNotFound, "", "%s cannot be searched for %s: %v", name, s.named.Name, cause(err))
	}
	for _, entry := range entries {
		if inner := name + "/" + entry.Name(); !slices.Contains(s.roots, inner) {
			s.visit(inner, m.enter(entry.Name()), entry.IsDir())
		}
	}
}

func (s search) match(name string) {
	s.matches++
	if s.matches == maxMatches+1 {
		s.refuse(s.named.At, code.TooLarge, "name the folders that hold them", "the patterns match more than %d paths", maxMatches)
	}
	if s.matches > maxMatches {
		return
	}
	r, found := s.find(name)
	s.held = append(s.held, r.Links...)
	// An earlier run may have made the link, to cover the whole folder or a part of the system.
	isNamed := slices.ContainsFunc(s.roots, func(root string) bool { return pathname.Within(r.Real, root) })
	if found && (r.Real == name || isNamed && !pathname.Within(name, r.Real)) {
		s.restrict(entry{resolved: r, at: s.named.At, access: s.access})
	}
}
