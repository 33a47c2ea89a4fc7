//go:build integration

package toolchains

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func (u user) configureGit() {
	u.write(".gitconfig", "[user]\n\tname = Some One\n\temail = home@lab.example\n[commit]\n\tgpgsign = true\n"+
		"[http]\n\textraHeader = Authorization: "+secret+"\n[includeIf \"gitdir:~/project/\"]\n\tpath = .gitconfig-work\n")
	u.write(".gitconfig-work", "[user]\n\temail = work@lab.example\n")
	u.write(".config/git/ignore", "*.local\n")
}

const commit = `date +%N >file; touch notes.local; git add -A; git commit -qm change; git log -1 --format='%an %ae'; git ls-files`

func TestGitCommit(t *testing.T) {
	u := newUser(t)
	u.configureGit()
	u.sh("git init -q project")
	u.eachCaller(nil, func(h *harness.Host) {
		h.Sh("--with git -w .", commit).Prints("Some One work@lab.example\nfile")
		expectNoSecret(h, "--with git")
	})
}

func TestHiddenSettingsAreNotCopied(t *testing.T) {
	u := newUser(t)
	u.configureGit()
	const script = "git config user.email || echo nobody; cat ~/.config/git/ignore || echo nothing"
	u.eachCaller(nil, func(h *harness.Host) {
		h.Sh("--with git -w . --hide ~/.gitconfig", script).Prints("nobody\n*.local")
		h.Sh("--with git -w . --hide ../.gitconfig-work --hide ../.config", script).Prints("home@lab.example\nnothing")
	})
}

func TestGitCommitInAWorktree(t *testing.T) {
	u := newUser(t)
	u.configureGit()
	u.sh(`git init -q project/main; cd project/main; git commit -qm first --allow-empty --no-gpg-sign
		git remote add origin https://me:` + secret + `@git.example/; git worktree add -q ../other; git worktree add -q ../topic
		cd .git; git init -q --bare modules/lib/a; git init -q --bare worktrees/topic/modules/b
		for name in config.worktree worktrees/{other,topic}/config.worktree modules/lib/a/config worktrees/topic/modules/b/config; do
			git config -f $name http.extraheader ` + secret + `
		done`)
	u.Dir += "/topic"
	u.eachCaller(nil, func(h *harness.Host) {
		head := h.Sh("--with git -w .", "{ "+commit+"; } >/dev/null; git rev-parse HEAD").Exits(0)
		head.Prints(u.sh("git -C project/main rev-parse topic"))
		h.Sh("--with git -w .", `git worktree prune || true
			cd ../main/.git; for name in hooks/pre-commit config worktrees/topic/commondir worktrees/other/HEAD ../../topic/.git; do
				if (echo >>$name) || mv $name $name.old; then echo changed $name; fi
			done; echo done`).Prints("done")
		u.sh("git -C project/other status")
		h.Sh("--with git -r .", "git status -s; git commit -qm no --allow-empty || echo refused").Prints("refused")
		expectNoSecret(h, "--with git -w .")
		h.Sh("--with git -w .", "grep -rl "+secret+" ../main/.git || echo none").Prints("none")
	})
}

func TestAFailureInAWorktreeNamesItsCure(t *testing.T) {
	u := newUser(t)
	u.configureGit()
	u.sh("git init -q project/main; cd project/main; git commit -qm first --allow-empty --no-gpg-sign; git worktree add -q ../topic")
	u.Dir += "/topic"
	u.eachCaller(nil, func(h *harness.Host) {
		const script = "git commit -qm change --allow-empty"
		for flags, cure := range map[string]string{
			"-w .": "add --with git", "--overlay . --with git": "--write in place of --overlay",
		} {
			r := h.Sh(flags, script)
			r.Fails()
			r.Warns("HIDDEN_FROM_GIT", u.home+"/project/main/.git")
			r.Expect(strings.Contains(fmt.Sprint(r.Warnings), cure), "the hint %q, got %v", cure, r.Warnings)
		}
		h.Sh("-w . --with git", script).Exits(0)
	})
}
