//go:build integration

// These tests cover the action's inputs for files and variables.

package release

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/oci"
)

func TestActionKeepsTheWorkspaceWritableBesideACache(t *testing.T) {
	j := newJob(t)
	cache := j.home + "/cache"
	j.do(inputs{"write": cache, "run": "touch built " + cache + "/entry"}).Exits(0).
		Expect(j.Exists("built") && j.Exists(cache+"/entry"), "both files")
	// A path in the workspace still means that path alone.
	j.do(inputs{"write": "dist\n" + cache, "run": "cd " + j.Dir + "; touch dist/kept; touch other || true"}).Exits(0)
	j.do(inputs{"write": cache, "read": ".", "run": "! touch other"}).Exits(0).
		Expect(j.Exists("dist/kept") && !j.Exists("other"), "a file in dist only")
}

func TestActionOverlays(t *testing.T) {
	for _, sudo := range []string{"true", "false"} {
		t.Run("sudo="+sudo, func(t *testing.T) {
			j := newJob(t)
			j.Env = []string{"XDG_RUNTIME_DIR=" + j.temp}
			cache := j.home + "/cache"
			j.unwrapped("mkdir ~/cache .git sub; echo good >~/cache/entry; echo 'filesystem: {read: .}' >p.yaml").Exits(0)
			j.do(inputs{"sudo": sudo, "overlay": cache, "run": "echo bad >" + cache + "/entry; touch built; ! touch .git/config"}).
				Exits(0).Expect(j.Exists("built"), "a file in the workspace")
			j.Exec("cat", cache+"/entry").Prints("good")
			j.do(inputs{"sudo": sudo, "overlay": "..", "working-directory": "sub", "run": "touch new ../.git/config"}).
				Exits(0).Expect(!j.Exists("sub/new") && !j.Exists(".git/config"), "no change")
			j.do(inputs{"sudo": sudo, "overlay": j.home, "run": "! ls " + j.commandFile("env")}).Exits(0)
		})
	}
}

func TestActionProtectsAWorkspaceThatIsShownElsewhere(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`mkdir -p .github .git deep/.git; echo 'filesystem: {read: .}' >p.yaml
		echo 'filesystem: {write: [{path: .., at: /work}], workdir: /work}' >.github/moved.yaml`).Exits(0)
	j.do(inputs{"policy": ".github/moved.yaml", "run": `echo >>p.yaml; ln -s ../../_temp link
		for file in .git/config deep/.git/config .github/new.yml; do if touch $file; then exit 1; fi; done
		! mv deep aside`}).Exits(0)
	j.do(inputs{"policy": "p.yaml", "run": "true"}).Exits(125).Says("may have rewritten the policy")
	j.do(inputs{"write": "link", "run": "true"}).Exits(125).Says("may have made the link")
	j.do(inputs{"policy": ".github/moved.yaml", "run": "true"}).Exits(0)
}

func TestActionRefusesAnotherRoot(t *testing.T) {
	j := newJob(t)
	layout, err := oci.Image{Layers: []oci.Layer{{oci.File("file", "")}}}.Write(j.Folder())
	j.Must(err)
	j.Write("image.yaml", "image: '"+layout.Ref()+"'\n")
	root := j.Folder()
	j.Exec("ln", "-s", "usr/lib", "usr/lib64", root).Exits(0)
	j.Exec("chown", "-R", "nobody:", root).Exits(0)
	j.Write("rootfs.yaml", "{rootfs: "+root+", filesystem: {read: /usr}}")
	for _, file := range []string{"image.yaml", "rootfs.yaml"} {
		j.do(inputs{"policy": file, "run": "true"}).Exits(125).Says("cannot use a policy with image or rootfs")
	}
}

func TestActionPatternsLeaveOutTheRunnersOwnVariables(t *testing.T) {
	j := newJob(t)
	j.Write("patterns.yaml", "env: ['ACTIONS_*', 'GITHUB_*', 'CI_*'] # not GITHUB_TOKEN\n")
	j.Write("named.yaml", "env: [GITHUB_TOKEN]\n")
	j.Env = []string{"CI_A=1", "CI_B=two\nlines", "CIRCLE=no", "GITHUB_SHA=abc", "GITHUB_TOKEN=t0ken", "ACTIONS_RUNTIME_TOKEN=t0ken"}
	for _, with := range []inputs{{"env": "CI_*\nGITHUB_*\nACTIONS_*\nPOSTERN_*"}, {"policy": "patterns.yaml"}} {
		with["run"] = "env"
		out := j.do(with).Exits(0).Says("CI_A=1", "CI_B=two\nlines", "GITHUB_SHA=abc")
		for _, text := range []string{"t0ken", "CIRCLE", "_runner_file_commands", "POSTERN_INPUT"} {
			out.Expect(!strings.Contains(out.Out, text), "no %s", text)
		}
	}
	j.do(inputs{"env": "GITHUB_TOKEN", "run": "env"}).Exits(0).Says("GITHUB_TOKEN=t0ken")
	j.do(inputs{"policy": "named.yaml", "run": "env"}).Exits(0).Says("GITHUB_TOKEN=t0ken")
	j.do(inputs{"env": "CI_*", "secrets": "CI_B", "run": "env"}).Exits(0).Says("CI_B=[masked:CI_B]")
	for _, with := range []inputs{{"env": "*"}, {"env": "*_A"}, {"secrets": "CI_*"}} {
		with["run"] = "true"
		j.do(with).Exits(125).Says("takes one variable's name")
	}
}

func TestActionShowsAToolchain(t *testing.T) {
	j := newJob(t)
	j.unwrapped("git init -q; /usr/bin/python3 -m venv --without-pip ~/venv").Exits(0)
	j.Env = []string{"PATH=" + j.home + "/venv/bin:" + os.Getenv("PATH")}
	const script = `python3 -c 'import sys; print("prefix", sys.prefix)'; ! touch .git/config`
	j.do(inputs{"run": script}).Exits(0).Says("prefix /usr")
	j.do(inputs{"with": "python\ngit", "run": script}).Exits(0).Says("prefix " + j.home + "/venv")
}

func TestActionKeepsAWorktreesRepositoryReadOnly(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`git init -q; git config user.name lab; git config user.email lab@example
		git commit -qm first --allow-empty; git worktree add -q ~/tree`).Exits(0)
	with := inputs{"with": "git", "working-directory": j.home + "/tree"}
	with["run"] = "git log; cd " + j.Path(".git") + `
		for file in worktrees/tree/config.worktree refs/new objects/new; do if touch $file; then exit 1; fi; done`
	j.do(with).Exits(0).Says("first")
	with["write"], with["run"] = ".\n"+j.Path(".git"), "git commit -m second --allow-empty"
	j.do(with).Exits(0)
}

func TestActionReportsWarnings(t *testing.T) {
	j := newJob(t)
	j.do(inputs{"env": "ABSENT", "run": "true"}).Exits(0).Says("::warning title=postern::ABSENT is not set")
	j.summary().Says("Warning: `ABSENT is not set")
}

func TestActionReportsLostFiles(t *testing.T) {
	j := newJob(t)
	j.unwrapped("mkdir cache").Exits(0)
	out := j.do(inputs{"overlay": "cache", "run": `touch cache/entry ../lost$'\n'::error::x`}).Exits(0)
	_, annotations, _ := strings.Cut(out.Out, "::warning title=postern::")
	out.Expect(strings.Contains(annotations, "lost") && !strings.Contains(annotations, "\n::error"), "one warning")
	j.summary().Says("Warning: ", "lost", "| `"+j.Path("cache/entry")+"` | `added` |")
}
