package changes

import (
	"path"
	"slices"
	"strings"
)

// startFiles are what shells, editors, agents and version control run or obey
// without being asked to. Each matches whole parts of a path, at any depth.
const startFiles = `.gitconfig .config/git .githooks .husky .pre-commit-config.yaml .hg/hgrc .envrc
	.vscode/tasks.json .vscode/settings.json .mcp.json .claude/settings.json .claude/settings.local.json .claude/hooks
	.profile .bashrc .bash_profile .bash_login .bash_logout .zshenv .zprofile .zshrc .zlogin .config/fish
	.ssh .config/autostart .config/systemd`

// gitFiles are the entries of a git folder that hold commands, or lead to another git folder.
const gitFiles = "hooks config config.worktree commondir rebase-merge"

// runsCode returns the paths of the changes that would run code later, and of those
// below them. The changes are in order. onHost reports whether the host has a path.
func runsCode(all []Change, onHost func(string) bool) map[string]bool {
	made := map[string]bool{}
	for _, c := range all {
		made[fold(c.path())] = c.New != nil || made[fold(c.path())]
	}
	has := func(folder, name string) bool { return made[fold(folder+"/"+name)] || onHost(folder+"/"+name) }
	// This is how git knows a bare repository, or the folder that a .git file names.
	isGitFolder := func(folder string) bool {
		return has(folder, "HEAD") && (has(folder, "objects") || has(folder, "commondir"))
	}
	found := map[string]bool{}
	for _, c := range all {
		if found[path.Dir(c.path())] || c.New != nil && !c.onlyMode() && (isStartFile(c) || steersGit(c, isGitFolder)) {
			found[c.path()] = true
		}
	}
	return found
}

func isStartFile(c Change) bool {
	name := fold(c.path()) + "/"
	for pattern := range strings.FieldsSeq(startFiles) {
		// A link in place of the folder could lead to a file of any name.
		folder, _, _ := strings.Cut(pattern, "/")
		if strings.Contains(name, "/"+pattern+"/") || c.New.is(Link) && strings.HasSuffix(name, "/"+folder+"/") {
			return true
		}
	}
	return false
}

func steersGit(c Change, isGitFolder func(string) bool) bool {
	parts, folded := strings.Split(c.path(), "/"), strings.Split(fold(c.path()), "/")
	// A .git that is no folder names one elsewhere, and a link inside one could stand for any part of it.
	if folded[len(folded)-1] == ".git" && !c.New.is(Folder) || c.New.is(Link) && slices.Contains(folded, ".git") {
		return true
	}
	for n := 1; n < len(parts); n++ {
		if !isGitFile(folded[n]) {
			continue
		}
		above := strings.Join(folded[:n], "/")
		if folded[n-1] == ".git" || strings.Contains(above, "/.git/modules/") || strings.Contains(above, "/.git/worktrees/") ||
			isGitFolder(strings.Join(parts[:n], "/")) {
			return true
		}
	}
	return false
}

func isGitFile(name string) bool { return slices.Contains(strings.Fields(gitFiles), name) }

// fold spells a path as the most lenient file system reads it: in any case, without
// final dots and spaces, and with the short name that FAT and NTFS give to .git.
func fold(name string) string {
	parts := strings.Split(strings.ToLower(strings.ToUpper(name)), "/")
	for n, part := range parts {
		parts[n] = strings.TrimRight(part, ". ")
		if parts[n] == "git~1" {
			parts[n] = ".git"
		}
	}
	return strings.Join(parts, "/")
}

func (k *Kept) runsCode() map[string]bool {
	return runsCode(k.Changes, func(name string) bool {
		found, _ := host.stat(name)
		return found != nil
	})
}

// RunsCode reports, from its name alone, whether a path holds what would run later without being asked to.
func RunsCode(name string) bool {
	c := Change{Path: Name(name), New: &New{Kind: Folder}}
	return isStartFile(c) || steersGit(c, func(string) bool { return false })
}
