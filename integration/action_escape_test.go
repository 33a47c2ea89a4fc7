//go:build integration

// These tests check that a step wrapped by the action cannot get code run outside its sandbox.

package integration

import (
	"os"
	"testing"
)

// planted is a program that leaves a mark if it runs outside a sandbox.
func (j job) planted() string { return "#!/bin/sh\n: >" + j.home + "/escaped\nexit 1\n" }

func (j job) expectNoEscape() {
	j.Helper()
	if j.exists(j.home + "/escaped") {
		j.Error("a program from the workspace ran outside the sandbox")
	}
}

// plant puts programs in a folder of the workspace, which comes first on the job's PATH.
func (j job) plant(names ...string) {
	for _, name := range names {
		j.must(os.Chmod(j.write(".venv/bin/"+name, j.planted()), 0o755))
	}
	j.env = append(j.env, "PATH="+j.path(".venv/bin")+":"+os.Getenv("PATH"))
}

// unwrapped runs a step that does not use the action.
func (j job) unwrapped(script string) outcome {
	return j.exec("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "HOME="+j.home, "sh", "-ec", script)
}

func TestActionKeepsCheckoutsReadOnly(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`
		git config --global user.name lab; git config --global user.email lab@example
		git config --global protocol.file.allow always
		for name in . deep/second ~/module; do git init -q $name; git -C $name commit -qm first --allow-empty; done
		git submodule -q add ~/module full; git submodule -q add ~/module empty; git submodule -q deinit -f empty
		mkdir .github src; echo 'filesystem: {write: ..}' >.github/all.yaml; echo 'filesystem: {write: ../src}' >.github/src.yaml`).exits(0)
	j.must(os.Chmod(j.write("hook", j.planted()), 0o755))
	attack := `touch works; git config core.fsmonitor "$PWD/hook" || true
		for file in .git/config deep/second/.git/config full/.git empty/.git .gitmodules .github/all.yaml; do
			if echo >>$file; then echo "wrote $file"; exit 1; fi
		done
		! mv deep aside`
	for _, with := range []inputs{{}, {"learn": "true"}, {"write": "."}, {"policy": ".github/all.yaml"}} {
		with["run"] = attack
		j.do(with).exits(0)
	}
	j.do(inputs{"run": "chmod u-r deep"}).exits(0)
	j.do(inputs{"run": "true"}).exits(125).says("cannot be searched for repositories")
	j.unwrapped("chmod u+r deep").exits(0)

	// actions/checkout ends each job with this.
	const post = "git submodule foreach --recursive true"
	j.unwrapped(post).exits(0)
	j.expectNoEscape()

	// Protecting .git does not show it to a step that could not see it.
	j.do(inputs{"policy": ".github/src.yaml", "run": "! ls " + j.path(".git")}).exits(0)
	j.do(inputs{"write": ".\n.git", "run": `git config core.fsmonitor "$PWD/hook"`}).exits(0)
	j.unwrapped(post).expect(j.exists(j.home+"/escaped"), "the hook to run once .git is named")
}

func TestActionRunsNoProgramThatAStepPutOnPath(t *testing.T) {
	j := newJob(t)
	j.plant("sudo", "bash", "python3", "od")
	j.env = append(j.env, "BASH_ENV="+j.path(".venv/bin/bash"))
	j.do(inputs{"run": "true"}).exits(0)
	j.expectNoEscape()

	// Outside the workspace, what counts is whether an earlier step could write the folder.
	tools := j.home + "/tools"
	j.env = append(j.env, "PATH="+tools+":/usr/bin:/bin", "PLANTED="+j.planted())
	j.do(inputs{"write": tools, "env": "PLANTED", "run": "cd " + tools + `; tee go postern <<<"$PLANTED"; chmod +x *`}).exits(0)
	j.do(inputs{"binary": "postern", "run": "true"}).exits(125).says("may have rewritten the input binary")
	j.do(inputs{"binary": "", "run": "true"}).exits(125)
	j.expectNoEscape()
}

func TestActionConcealsTheRunnersFiles(t *testing.T) {
	j := newJob(t)
	credentials := j.temp + "/git-credentials-0b9f2c1e-7d4a-4e0b-9c55-3f6a8d21e7b4.config"
	j.unwrapped("echo token | tee ~/.credentials " + credentials).exits(0)
	j.do(inputs{"write": j.home, "run": "! grep token " + j.home + "/.credentials && ! touch " + j.action + "/action/step.py"}).exits(0)
	for _, folder := range []string{j.home, j.temp} {
		j.do(inputs{"write": folder, "run": "cd " + j.temp + `; touch works
			echo NODE_OPTIONS=x >>_runner_file_commands/env || true
			! grep token git-credentials-* && ! touch postern/history`}).exits(0)
		j.exec("cat", j.commandFile("env")).prints("")
	}
	j.do(inputs{"read": credentials, "run": "grep token " + credentials}).exits(0)
}

func TestActionFollowsNoPlantedLink(t *testing.T) {
	j := newJob(t)
	j.unwrapped("mkdir -p .git/hooks site; ln -s ../../_temp committed").exits(0)
	j.do(inputs{"working-directory": "committed", "run": "true"}).exits(125).says("leads out of the workspace")
	j.do(inputs{"run": "ln -s ../../_temp web; ln -s .git/hooks hooks; ln -s site alias"}).exits(0)
	for _, link := range []string{"web", "hooks"} {
		for _, input := range []string{"working-directory", "write", "read"} {
			j.do(inputs{input: link, "run": "true"}).exits(125).says("link")
		}
	}
	j.do(inputs{"working-directory": "alias", "run": "touch made"}).exits(0).expect(j.exists("site/made"), "a file in site")
	j.do(inputs{"working-directory": j.temp, "run": "touch made"}).exits(0).expect(j.exists(j.temp+"/made"), "a file in temp")
}

func TestActionRefusesAPolicyThatAStepRewrote(t *testing.T) {
	j := newJob(t)
	j.unwrapped(`mkdir .github moved open used
		echo 'filesystem: {write: ..}' | tee kept.yaml edited.yaml linked.yaml moved/p.yaml used/p.yaml .github/p.yaml
		echo 'network: {access: unrestricted}' >open/p.yaml`).exits(0)
	j.do(inputs{"policy": "used/p.yaml", "run": `touch used/output
		cp -p open/p.yaml edited.yaml; ln -sf open/p.yaml linked.yaml; mv moved aside; cp -a open copy; mv open moved; mv copy open`}).exits(0)
	for _, name := range []string{"edited.yaml", "linked.yaml", "moved/p.yaml"} {
		j.do(inputs{"policy": name, "run": "true"}).exits(125).says("may have rewritten the policy")
	}
	for _, name := range []string{"used/p.yaml", ".github/p.yaml", "kept.yaml"} {
		j.do(inputs{"policy": name, "run": "true"}).exits(0)
	}
}
