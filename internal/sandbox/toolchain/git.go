package toolchain

import (
	"cmp"
	iofs "io/fs"
	"path"
	"slices"
	"strings"
)

const gitKeys = `user.name user.email author.name author.email committer.name committer.email init.defaultbranch
	core.autocrlf core.eol pull.rebase pull.ff push.default push.autosetupremote merge.conflictstyle`

// maxIncludes is git's own limit on the depth of included files.
const maxIncludes = 10

func (f *finder) git() bool {
	program := f.lookUp(nil, "git")
	if program == "" {
		return false
	}
	f.use(program)
	files := []string{f.configHome() + "/git/config", f.Home + "/.gitconfig"}
	if only := f.place("GIT_CONFIG_GLOBAL", ""); only != "" {
		files = []string{only}
	}
	var all []setting
	for _, name := range files {
		all = append(all, f.gitSettings(name, map[string]bool{}, 0)...)
	}
	f.create("~/.gitconfig", writeSettings(all, gitKeys))
	// Without it, git add would take files that the caller never commits.
	ignore := cmp.Or(f.expand(lastValue(f.settings(files...), "core.excludesfile")), f.configHome()+"/git/ignore")
	if !HoldsCredentials(f.Home, f.real(ignore)) {
		f.create("~/.config/git/ignore", f.readUnlessHidden(ignore))
	}
	f.pass("GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL EMAIL")
	return true
}

// gitSettings reads a file with those that it includes, always or by the repository's folder.
func (f *finder) gitSettings(name string, seen map[string]bool, depth int) (all []setting) {
	if seen[name] || depth > maxIncludes {
		return nil
	}
	seen[name] = true
	for _, s := range f.settings(name) {
		kind, condition, _ := strings.Cut(strings.ToLower(s.section), " ")
		included := kind == "include" || kind == "includeif" && f.inGitDir(s.section[len(s.section)-len(condition):])
		if included && strings.EqualFold(s.key, "path") {
			file := relativeTo(path.Dir(name), f.expand(strings.Trim(withoutComment(s.value), `"`)))
			all = append(all, f.gitSettings(file, seen, depth+1)...)
		} else {
			all = append(all, s)
		}
	}
	return all
}

// inGitDir reports whether the caller's repository meets a condition such as "gitdir:~/work/".
func (f *finder) inGitDir(condition string) bool {
	kind, pattern, _ := strings.Cut(strings.Trim(condition, `" `), ":")
	dir := f.real(f.Dir) + "/.git"
	if worktree, found := FindWorktree(f.root, f.Dir); found {
		dir = worktree.own
	}
	pattern = path.Clean(f.expand(strings.TrimSuffix(pattern, "**")))
	if kind == "gitdir/i" {
		dir, pattern = strings.ToLower(dir), strings.ToLower(pattern)
	} else if kind != "gitdir" {
		return false
	}
	if !path.IsAbs(pattern) {
		return strings.Contains(dir+"/", "/"+strings.TrimPrefix(pattern, "**/")+"/")
	}
	return within(dir, pattern, f.real(pattern))
}

func relativeTo(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// Worktree is a linked worktree of a repository that lies elsewhere. Its paths have no links.
type Worktree struct {
	// File is its .git, and Repository the folder that it shares with the others.
	File, Repository string
	// Write has the folders that a commit changes. Read has the files that tell git
	// where its settings are, and so must not change.
	Write, Read []string

	own string
}

// FindWorktree returns the linked worktree that dir is in. A run may have written its .git,
// so the repository has to name the worktree too.
func FindWorktree(root iofs.FS, dir string) (_ Worktree, found bool) {
	h := host{root}
	dir = h.real(dir)
	for len(dir) > 1 && h.real(dir+"/.git") == "" {
		dir = path.Dir(dir)
	}
	w := Worktree{File: dir + "/.git"}
	target := func(file, prefix string) string {
		name, found := strings.CutPrefix(strings.TrimRight(h.read(file), "\n"), prefix)
		if !found || name == "" {
			return ""
		}
		return h.real(relativeTo(path.Dir(file), name))
	}
	w.own = target(w.File, "gitdir: ")
	w.Repository = path.Dir(path.Dir(w.own))
	if path.Base(path.Dir(w.own)) != "worktrees" || within(w.own, dir) || !h.isFile(w.Repository+"/HEAD") ||
		target(w.own+"/gitdir", "") != w.File || target(w.own+"/commondir", "") != w.Repository {
		return Worktree{}, false
	}
	missingOrLinked := func(name string) bool { return h.real(name) != name }
	w.Write = []string{w.own}
	for _, name := range []string{"objects", "refs", "reftable", "logs", "lfs", "rr-cache"} {
		w.Write = append(w.Write, w.Repository+"/"+name)
	}
	w.Write = slices.DeleteFunc(w.Write, missingOrLinked)
	w.Read = []string{w.File, w.own + "/gitdir", w.own + "/commondir", w.own + "/config.worktree", w.own + "/modules"}
	w.Read = slices.DeleteFunc(w.Read, missingOrLinked)
	return w, true
}

// Covers returns the settings of the repository, its worktrees and its submodules by path, without credentials.
func (w Worktree) Covers(root iofs.FS) map[string]string {
	h, covers := host{root}, map[string]string{}
	for dirs := []string{w.Repository}; len(dirs) > 0; dirs = dirs[1:] {
		dir := dirs[0]
		if h.real(dir) != dir {
			continue
		}
		// A submodule's name can have slashes, so its folder may be several levels down.
		if !h.isFile(dir + "/HEAD") {
			dirs = append(dirs, h.list(dir, "*")...)
			continue
		}
		dirs = append(dirs, dir+"/modules", dir+"/worktrees")
		for _, name := range []string{dir + "/config", dir + "/config.worktree"} {
			if h.real(name) != name {
				continue
			}
			text := h.read(name)
			kept := repositoryConfig(text)
			if name == w.Repository+"/config" {
				kept += noPacking
			}
			if kept != text { // Each cover costs a mount.
				covers[name] = kept
			}
		}
	}
	return covers
}

// noPacking turns off automatic packing, which would have to write to the repository's top folder.
const noPacking = "\n[gc]\nauto=0\n[maintenance]\nauto=false\n"

// repositoryConfig keeps all but the credentials, as git needs most of this file.
func repositoryConfig(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		settings := readSettings(line)
		if len(settings) == 0 || !(setting{key: settings[0].key}).named("extraheader helper *pass* *token* *secret* *key") {
			kept.WriteString(withoutCredentials(line))
		}
	}
	return kept.String()
}
