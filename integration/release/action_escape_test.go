//go:build integration

// These tests check that a step wrapped by the action cannot get code run outside its sandbox.

package release

import (
	"os"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// planted is a program that leaves a mark if it runs outside a sandbox.
func (j job) planted() string { return "#!/bin/sh\n: >" + j.home + "/escaped\nexit 1\n" }

func (j job) expectNoEscape() {
	j.Helper()
	if j.Exists(j.home + "/escaped") {
		j.Error("a program from the workspace ran outside the sandbox")
	}
}

// plant puts programs in a folder of the workspace, which comes first on the job's PATH.
func (j job) plant(names ...string) {
	for _, name := range names {
		j.Must(os.Chmod(j.Write(".venv/bin/"+name, j.planted()), 0o755))
	}
	j.Env = append(j.Env, "PATH="+j.Path(".venv/bin")+":"+os.Getenv("PATH"))
}

// unwrapped runs a step that does not use the action.
func (j job) unwrapped(script string) harness.Outcome {
	return j.Exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "HOME="+j.home, "sh", "-ec", script)
}

func TestActionKeepsCheckoutsReadOnly(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`
		git config --global user.name lab; git config --global user.email lab@example
		git config --global protocol.file.allow always
		for name in . deep/second ~/module; do git init -q $name; git -C $name commit -qm first --allow-empty; done
		git submodule -q add ~/module full; git submodule -q add ~/module empty; git submodule -q deinit -f empty
		mkdir .github src; echo 'filesystem: {write: ..}' >.github/all.yaml; echo 'filesystem: {write: ../src}' >.github/src.yaml`).Exits(0)
	j.Must(os.Chmod(j.Write("hook", j.planted()), 0o755))
	attack := `touch works; git config core.fsmonitor "$PWD/hook" || true
		for file in .git/config deep/second/.git/config full/.git empty/.git .gitmodules .github/all.yaml; do
			if echo >>$file; then echo "wrote $file"; exit 1; fi
		done
		! mv deep aside`
	for _, with := range []inputs{{}, {"learn": "true"}, {"write": "."}, {"policy": ".github/all.yaml"}} {
		with["run"] = attack
		j.do(with).Exits(0)
	}
	j.do(inputs{"run": "chmod u-r deep"}).Exits(0)
	j.do(inputs{"run": "true"}).Exits(125).Says("cannot be searched for repositories")
	j.unwrapped("chmod u+r deep").Exits(0)

	// actions/checkout ends each job with this.
	const post = "git submodule foreach --recursive true"
	j.unwrapped(post).Exits(0)
	j.expectNoEscape()

	// Protecting .git does not show it to a step that could not see it.
	j.do(inputs{"policy": ".github/src.yaml", "run": "! ls " + j.Path(".git")}).Exits(0)
	j.do(inputs{"write": ".\n.git", "run": `git config core.fsmonitor "$PWD/hook"`}).Exits(0)
	j.unwrapped(post).Expect(j.Exists(j.home+"/escaped"), "the hook to run once .git is named")
}

func TestActionRunsNoProgramThatAStepPutOnPath(t *testing.T) {
	j := newJob(t)
	j.plant("sudo", "bash", "python3", "od")
	j.Env = append(j.Env, "BASH_ENV="+j.Path(".venv/bin/bash"))
	j.do(inputs{"run": "true"}).Exits(0)
	j.expectNoEscape()

	// Outside the workspace, what counts is whether an earlier step could write the folder.
	tools := j.home + "/tools"
	j.Env = append(j.Env, "PATH="+tools+":/usr/bin:/bin", "PLANTED="+j.planted())
	j.do(inputs{"write": tools, "env": "PLANTED", "run": "cd " + tools + `; tee go postern <<<"$PLANTED"; chmod +x *`}).Exits(0)
	j.do(inputs{"binary": "postern", "run": "true"}).Exits(125).Says("may have rewritten the input binary")
	j.do(inputs{"binary": "", "run": "true"}).Exits(125)
	j.expectNoEscape()
}

func TestActionConcealsTheRunnersFiles(t *testing.T) {
	j := newJob(t)
	credentials := j.temp + "/git-credentials-0b9f2c1e-7d4a-4e0b-9c55-3f6a8d21e7b4.config"
	j.unwrapped("echo token | tee ~/.credentials " + credentials).Exits(0)
	j.do(inputs{"write": j.home, "run": "! grep token " + j.home + "/.credentials && ! touch " + j.action + "/action/step.py"}).Exits(0)
	for _, folder := range []string{j.home, j.temp} {
		j.do(inputs{"write": folder, "run": "cd " + j.temp + `; touch works
			echo NODE_OPTIONS=x >>_runner_file_commands/env || true
			! grep token git-credentials-* && ! touch postern/history`}).Exits(0)
		j.Exec("cat", j.commandFile("env")).Prints("")
	}
	j.do(inputs{"read": credentials, "run": "grep token " + credentials}).Exits(0)
}

func TestActionFollowsNoPlantedLink(t *testing.T) {
	j := newJob(t)
	j.unwrapped("mkdir -p .git/hooks site; ln -s ../../_temp committed").Exits(0)
	j.do(inputs{"working-directory": "committed", "run": "true"}).Exits(125).Says("leads out of the workspace")
	j.do(inputs{"run": "ln -s ../../_temp web; ln -s .git/hooks hooks; ln -s site alias"}).Exits(0)
	for _, link := range []string{"web", "hooks"} {
		for _, input := range []string{"working-directory", "write", "read", "overlay"} {
			j.do(inputs{input: link, "run": "true"}).Exits(125).Says("link")
		}
	}
	j.do(inputs{"working-directory": "alias", "run": "touch made"}).Exits(0).Expect(j.Exists("site/made"), "a file in site")
	j.do(inputs{"working-directory": j.temp, "run": "touch made"}).Exits(0).Expect(j.Exists(j.temp+"/made"), "a file in temp")
}

func TestActionRefusesAPolicyThatAStepRewrote(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`mkdir .github moved open used
		echo 'filesystem: {write: ..}' | tee kept.yaml edited.yaml linked.yaml moved/p.yaml used/p.yaml .github/p.yaml
		echo 'network: {access: unrestricted}' >open/p.yaml`).Exits(0)
	j.do(inputs{"policy": "used/p.yaml", "run": `touch used/output
		cp -p open/p.yaml edited.yaml; ln -sf open/p.yaml linked.yaml; mv moved aside; cp -a open copy; mv open moved; mv copy open`}).
		Exits(0)
	for _, name := range []string{"edited.yaml", "linked.yaml", "moved/p.yaml"} {
		j.do(inputs{"policy": name, "run": "true"}).Exits(125).Says("may have rewritten the policy")
	}
	for _, name := range []string{"used/p.yaml", ".github/p.yaml", "kept.yaml"} {
		j.do(inputs{"policy": name, "run": "true"}).Exits(0)
	}
}
