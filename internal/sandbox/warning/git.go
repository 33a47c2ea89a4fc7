package warning

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// checkout is a git working tree and the folder with its index, by their paths inside.
type checkout struct{ top, gitDir string }

// maxIndexes bounds the checkouts whose index is read.
const maxIndexes = 8

// HiddenFromGit warns of what git could record as deleted, only because it cannot see it.
func (s Sandbox) HiddenFromGit() (warnings []policy.Problem) {
	if s.Installation {
		return nil
	}
	var checkouts []checkout
	var repositories []string
	hidden, known := map[checkout][]string{}, map[string]checkout{}
	for _, step := range s.Layout.Steps {
		switch {
		case step.Kind == fs.Hidden:
			c := s.checkoutOf(path.Dir(step.Path), known)
			if hidden[c] == nil && s.writable(c.gitDir) {
				checkouts = append(checkouts, c)
			}
			hidden[c] = append(hidden[c], step.Path)
		case step.Writable && step.Source != "" && strings.HasSuffix(step.Path, ".git"):
			repositories = appendNew(repositories, step.Path)
		case step.Writable && s.isNamed(step):
			repositories = appendNew(repositories, s.checkoutOf(step.Path, known).repository())
		}
	}
	for _, c := range checkouts[:min(len(checkouts), maxIndexes)] {
		warnings = append(warnings, s.hiddenButTracked(c, hidden[c])...)
	}
	repositories = appendNew(repositories, s.checkoutOf(s.Layout.Workdir, known).repository())
	for _, repository := range repositories[:min(len(repositories), maxFolders)] {
		warnings = append(warnings, s.invisibleWorktrees(repository)...)
	}
	return warnings
}

// GitCouldNotAdd explains why git add stopped at a hidden file, given the end of a failed
// command's output. Before the run, that would take all of git's rules on what to ignore.
func (s Sandbox) GitCouldNotAdd(output string) []policy.Problem {
	_, rest, _ := strings.Cut(output, "unable to index file '")
	name, _, found := strings.Cut(rest, "'")
	if !found || s.Installation {
		return nil
	}
	for _, step := range s.Layout.Steps {
		if step.Kind == fs.Hidden && strings.HasSuffix(step.Path, "/"+name) {
			return []policy.Problem{problem(code.HiddenFromGit, "list it in .gitignore or .git/info/exclude, or leave out its --hide",
				"git cannot add %s, as it is hidden", printable.Word(step.Path))}
		}
	}
	return nil
}

// GitFailedInWorktree explains why git could not use a linked worktree's repository, given the
// end of a failed command's output.
func (s Sandbox) GitFailedInWorktree(output string) []policy.Problem {
	missing, readOnly := strings.Contains(output, "not a git repository"), strings.Contains(output, ".lock': Read-only file system")
	dir, fromHost := s.Layout.HostPath(s.Layout.Workdir)
	if !missing && !readOnly || !fromHost || s.Installation {
		return nil
	}
	w, found := toolchain.FindWorktree(s.Host, dir)
	show, change := "--with git", "--with git"
	if s.hasRoot() { // That refuses --with.
		show, change = flags("--write", w.Repository)+" (or --read)", flags("--write", w.Repository)
	}
	switch {
	case !found:
	case missing && !s.Layout.Shows(w.Repository) && !slices.Contains(s.Policy.With, "git"):
		return []policy.Problem{problem(code.HiddenFromGit, "add "+show,
			"%s is a linked worktree, and its repository %s is not visible",
			printable.Word(path.Dir(w.File)), printable.Word(w.Repository))}
	case readOnly && s.over(s.Layout.Workdir).Kind == fs.Overlay && !s.writable(w.Repository):
		return []policy.Problem{problem(code.HiddenFromGit, "to add or commit, use --write in place of --overlay, and "+change,
			"the linked worktree %s is an overlay, so its repository %s is read-only",
			printable.Word(path.Dir(w.File)), printable.Word(w.Repository))}
	}
	return nil
}

// repository returns the folder that all of a repository's worktrees share.
func (c checkout) repository() string {
	if parent := path.Dir(c.gitDir); path.Base(parent) == "worktrees" {
		return path.Dir(parent)
	}
	return c.gitDir
}

// writable reports whether a path inside is the host's, and can be changed.
func (s Sandbox) writable(inside string) bool {
	if !path.IsAbs(inside) {
		return false
	}
	_, fromHost := s.Layout.HostPath(inside)
	return fromHost && s.over(inside).Writable
}

// checkoutOf returns the one that git would find from a folder inside, or the
// zero value. It keeps its answers in known.
func (s Sandbox) checkoutOf(dir string, known map[string]checkout) checkout {
	c, isKnown := known[dir]
	if _, fromHost := s.Layout.HostPath(dir); isKnown || !fromHost || len(known) > maxEntries {
		return c
	}
	dotGit, _ := s.Layout.HostPath(path.Join(dir, ".git"))
	if dotGit != "" && s.mode(dotGit).IsDir() {
		c = checkout{dir, path.Join(dir, ".git")}
	} else if target, isLinked := strings.CutPrefix(s.firstLine(dotGit), "gitdir: "); isLinked {
		c = checkout{dir, from(dir, target)}
	} else {
		c = s.checkoutOf(path.Dir(dir), known)
	}
	known[dir] = c
	return c
}

// from returns where a path leads from a folder.
func from(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

func (s Sandbox) hiddenButTracked(c checkout, hidden []string) []policy.Problem {
	gitDir, _ := s.Layout.HostPath(c.gitDir)
	// The index is sorted, so nothing after last can be in a hidden path. "0" follows "/".
	isHidden, last := map[string]bool{}, ""
	for _, inside := range hidden {
		name := strings.TrimPrefix(inside, c.top+"/")
		isHidden[name], last = true, max(last, name+"0")
	}
	var tracked []string
	for _, index := range s.indexFiles(gitDir) {
		for name := range s.trackedIn(index) {
			if name > last {
				break
			}
			for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
				if !isHidden[name[:end]] {
					continue
				}
				if _, shownAgain := s.Layout.HostPath(path.Join(c.top, name)); !shownAgain {
					tracked = append(tracked, path.Join(c.top, name[:end]))
					delete(isHidden, name[:end])
				}
			}
		}
	}
	if len(tracked) == 0 {
		return nil
	}
	hint := "to keep git from recording that: " + flags("--read", gitDir) +
		"; to let it commit the rest, mark those files on the host with git update-index --skip-worktree"
	return []policy.Problem{problem(code.HiddenFromGit, hint, "git tracks what is hidden at %s, and would take it for deleted", list(tracked))}
}

// indexFiles returns the index, and the files that have the rest of it under core.splitIndex.
func (s Sandbox) indexFiles(gitDir string) []string {
	files := []string{path.Join(gitDir, "index")}
	if !s.mode(gitDir).IsDir() {
		return nil
	}
	for _, entry := range entries(s.Host, gitDir[1:]) {
		if strings.HasPrefix(entry.Name(), "sharedindex.") && len(files) < 3 {
			files = append(files, path.Join(gitDir, entry.Name()))
		}
	}
	return files
}

// invisibleWorktrees finds those that `git worktree prune` would remove: git
// keeps one that is locked, or whose .git file it can see.
func (s Sandbox) invisibleWorktrees(repository string) []policy.Problem {
	inside := path.Join(repository, "worktrees")
	if !s.writable(inside) {
		return nil
	}
	records, _ := s.Layout.HostPath(inside)
	if !s.mode(records).IsDir() {
		return nil
	}
	var worktrees, dotGits []string
	found := entries(s.Host, records[1:])
	for _, entry := range found[:min(len(found), maxFolders)] {
		record := path.Join(records, entry.Name())
		dotGit := from(record, s.firstLine(path.Join(record, "gitdir")))
		// A run can write the record, so the hint names only a file that is a worktree's.
		isWorktree := path.Base(dotGit) == ".git" && strings.HasPrefix(s.firstLine(dotGit), "gitdir: ")
		isSafe := s.mode(path.Join(record, "locked")).IsRegular() || !s.writable(path.Join(inside, entry.Name()))
		if isWorktree && !isSafe && !s.Layout.Shows(dotGit) && !slices.Contains(dotGits, dotGit) {
			worktrees, dotGits = append(worktrees, path.Dir(dotGit)), append(dotGits, dotGit)
		}
	}
	if len(worktrees) == 0 {
		return nil
	}
	hint := "to keep git from that: " + flags("--read", dotGits...) + "; or, on the host, git worktree lock"
	return []policy.Problem{problem(code.HiddenFromGit, hint,
		"git cannot see %s, so git worktree prune would remove that from the worktrees of %s",
		list(worktrees), printable.Word(path.Dir(records)))}
}
