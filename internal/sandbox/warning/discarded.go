package warning

import (
	"fmt"
	iofs "io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// End is what a command left behind.
type End struct {
	// Failed says that it exited by itself, and not with 0.
	Failed bool
	// Scratch has home and the scratch folders by their paths inside, without what was mounted on them.
	Scratch iofs.FS
	// Home is the path of the home folder's step, or empty if home is the host's.
	Home string
	// Created are the files that postern put there.
	Created []string
}

// Discarded warns of files that end with the run although they look like work,
// and of a start in the wrong folder.
func (s Sandbox) Discarded(end End) (warnings []policy.Problem) {
	expected, misplaced := s.expected(end), s.startedAtHome()
	leftAtHome := false
	for _, dir := range s.watched(end.Home) {
		var left []iofs.DirEntry
		for _, entry := range entries(end.Scratch, path.Join(".", dir)) {
			name := entry.Name()
			// At home, dot files are settings and caches, but for these two in a working folder.
			isSetting := dir == end.Home && name[0] == '.' && (!misplaced || name != ".git" && name != ".venv")
			isWhiteout := entry.Type()&iofs.ModeCharDevice != 0
			if !isSetting && !isWhiteout && !expected[path.Join(dir, name)] {
				left = append(left, entry)
			}
		}
		if len(left) > 0 {
			warnings = append(warnings, s.writesDiscarded(dir, left))
			leftAtHome = leftAtHome || dir == end.Home
		}
	}
	if misplaced && (end.Failed || leftAtHome) {
		warnings = slices.Insert(warnings, 0, s.workdirNotVisible())
	}
	return warnings
}

func (s Sandbox) startedAtHome() bool {
	return !s.Installation && !s.RootsWorkdir && s.Dir != "" && s.Policy.Filesystem.Workdir.Name == "" &&
		s.Layout.Workdir == s.Layout.Home && s.over(s.Layout.Home).Source != s.real(s.Dir) && !s.Layout.Shows(s.Dir)
}

func (s Sandbox) workdirNotVisible() policy.Problem {
	hint := "to work there: " + flags("--write", s.Dir) + " (or --read)"
	if s.tooWide(s.Dir) {
		hint = "change to the folder that the command needs, and add --write . (or --read .)"
	}
	return problem(code.WorkdirNotVisible, hint,
		"%s is not visible inside, so the command started in the sandbox's home folder", printable.Word(s.Dir))
}

// expected returns the paths that exist before the command starts.
func (s Sandbox) expected(end End) map[string]bool {
	paths := slices.Clone(end.Created)
	for _, step := range s.Layout.Steps {
		paths = append(paths, step.Path)
	}
	expected := map[string]bool{"/": true}
	for _, name := range paths {
		for ; !expected[name]; name = path.Dir(name) {
			expected[name] = true
		}
	}
	return expected
}

// watched returns home, and the folders that exist only to lead to a named path.
// Those outside the scratch folders are read-only, so a write there fails by itself.
func (s Sandbox) watched(home string) []string {
	watched := map[string]bool{}
	if home != "" {
		watched[home] = true
	}
	for _, step := range s.Layout.Steps {
		if len(watched) >= maxFolders || !s.isNamed(step) {
			continue
		}
		for dir := step.Path; dir != "/"; {
			dir = path.Dir(dir)
			// /tmp is meant to be dropped, and so is what tools keep in folders such as ~/.cache.
			over := s.over(dir)
			inScratch := over.Kind == fs.Home || over.Kind == fs.Scratch && over.Path != dir
			isCache := home != "" && strings.HasPrefix(dir, home+"/.") && !pathname.Within(s.Layout.Workdir, dir)
			if (inScratch || s.onlyLeads(dir)) && !isCache {
				watched[dir] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(watched))
}

func (s Sandbox) writesDiscarded(dir string, left []iofs.DirEntry) policy.Problem {
	var names, paths []string
	hasFile := false
	for _, entry := range left {
		names, paths = append(names, entry.Name()), append(paths, path.Join(dir, entry.Name()))
		hasFile = hasFile || !entry.IsDir()
	}
	const message = "the command wrote %s in a folder of the sandbox's own, which ended with the run"
	if s.Installation {
		return problem(code.WritesDiscarded, "", message, list(names))
	}
	var hint string
	switch narrow := flags("--write", paths[:min(len(paths), maxListed)]...); {
	case s.leadsToMovedPath(dir):
		hint = "write in a folder of the host, which --mount SRC:DST:rw can show in " + printable.Word(dir)
	case !s.tooWide(dir):
		hint = "to keep what is written there: " + flags("--write", dir)
	case len(paths) > maxListed:
		hint = "write in one folder, and name that with --write"
	case hasFile:
		hint = "to keep a file there, create it on the host first, and add " + narrow
	default:
		hint = "to keep what is written there: " + narrow
	}
	return problem(code.WritesDiscarded, hint, message, list(paths))
}

// leadsToMovedPath reports whether dir is only on the way to a path that is shown elsewhere.
func (s Sandbox) leadsToMovedPath(dir string) bool {
	return !s.tooWide(dir) && slices.ContainsFunc(s.Layout.Steps, func(step fs.Step) bool {
		return s.isNamed(step) && step.Source != step.Path && pathname.Within(step.Path, dir)
	})
}

// Space is the state of the scratch space.
type Space struct{ FreeBytes, FreeFiles uint64 }

// ScratchFull warns if no room was left. After a failure it also warns if little
// was, as a program may have removed the file that it could not finish.
func (s Sandbox) ScratchFull(space Space, failed bool) []policy.Problem {
	size := s.Policy.Limits.Scratch
	var state string
	switch {
	case space.FreeBytes == 0:
		state = "is full"
	case space.FreeFiles == 0:
		state = "holds as many files as its size allows"
	case failed && space.FreeBytes < uint64(size/20):
		state = "is nearly full"
	default:
		return nil
	}
	hint := fmt.Sprintf("raise --scratch, as in --scratch %dMiB, or write in a folder that --write names", 4*(size>>20)+4)
	if s.Installation {
		hint = ""
	}
	users := "/tmp, home"
	if s.hasRoot() {
		users = "the root's changes"
	}
	return []policy.Problem{problem(code.ScratchFull, hint, "the scratch space, which %s and overlays share, %s", users, state)}
}
