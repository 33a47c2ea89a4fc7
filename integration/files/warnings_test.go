//go:build integration

package files

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// hinted returns the first run of flags in the hint of the problem with this code.
func hinted(r harness.Result, code string) string {
	r.T.Helper()
	for _, problem := range append(r.Warnings, r.Errors...) {
		if flags := regexp.MustCompile(`( --[a-z]+ [^ ;,]+)+`).FindString(problem.Hint); problem.Code == code && flags != "" {
			return flags
		}
	}
	r.T.Fatalf("want %s with a flag in its hint, got %+v %+v\n%s", code, r.Warnings, r.Errors, r.Err)
	return ""
}

func unwarned(r harness.Result) harness.Result {
	r.T.Helper()
	r.Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
	return r
}

// prepareAsCaller runs a script on the host, and gives what it made to the folder's owner.
func prepareAsCaller(h *harness.Host, script string) {
	h.Helper()
	h.Exec("sh", "-ec", script+"\nchown -hR --reference=. .").Exits(0)
}

func TestAnInvisibleWorkingFolderIsNamed(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		unwarned(h.Sh("", "mkdir ~/.cache; mktemp")).Exits(0)
		unwarned(h.Sh("--workdir /tmp", "false"))
		unwarned(h.Sh("--read .", "false"))
		h.Sh("", "false").Warns("WORKDIR_NOT_VISIBLE", h.Dir)
		lost := h.Run("", "touch", "built").Warns("WORKDIR_NOT_VISIBLE", h.Dir).Warns("WRITES_DISCARDED", "built")
		unwarned(h.Run(hinted(lost, "WORKDIR_NOT_VISIBLE"), "touch", "built")).Expect(h.Exists("built"), "the file on the host")
	})
}

func TestWritesBesideANamedPathAreNotLostSilently(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		prepareAsCaller(h, "mkdir p")
		const flags, script = "--write p --workdir p", "echo x > ../out.txt"
		unwarned(h.Sh(flags, "echo x > f; mkdir ~/.cache; mktemp")).Exits(0)
		h.Postern("run", "-w", "p", "-C", "p", "--", "sh", "-c", script).Exits(0).Says(h.Path("out.txt"), "--write "+h.Dir)
		quiet := h.Postern("run", "-q", "-w", "p", "-C", "p", "--", "sh", "-c", script)
		quiet.Expect(quiet.Err == "", "nothing on stderr")
		unwarned(h.Sh(flags+hinted(h.Sh(flags, script), "WRITES_DISCARDED"), script)).Expect(h.Exists("out.txt"), "the file on the host")

		h.Sh("--mount p:~/src/p:rw", "touch ~/src/out").Warns("WRITES_DISCARDED", "src/out")
		unwarned(h.Sh("--mount p:~/.cache/p:rw -C /tmp", "touch ~/.cache/other")).Exits(0)
		h.Sh(flags, `touch ~/"$(printf 'a\033b')"; cd; seq 2000 | xargs touch`).Warns("WRITES_DISCARDED", " more")
	})
}

func TestAnInstallationIsToldNoPathAndNoFlag(t *testing.T) {
	h := harness.New(t)
	h.Install("")
	unwarned(h.Call("false"))
	r := h.Call("touch ~/work").Warns("WRITES_DISCARDED", "work")
	r.Expect(len(r.Warnings) == 1 && !strings.Contains(r.Warnings[0].Message, "/") && r.Warnings[0].Hint == "", "got %+v", r.Warnings)
}

func TestAFullScratchSpaceIsNamed(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const script = "head -c 3000000 /dev/zero > /tmp/big"
		full := h.Sh("--read . --scratch 1MiB", script).Warns("SCRATCH_FULL", "is full")
		flag := regexp.MustCompile(`--scratch \d\w+`).FindString(full.Warnings[0].Hint)
		unwarned(h.Sh("--read . "+flag, script)).Exits(0)
		h.Sh("--read . --scratch 1MiB", "cd /tmp; seq 6000 | xargs touch 2>/dev/null").Warns("SCRATCH_FULL", "files")
	})
}

func TestHintsAboutProgramsAreEnough(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		// Each program needs a file in its prefix, outside its bin.
		prepareAsCaller(h, `
			program() {
				mkdir -p $1/bin $1/share; echo "my $2" > $1/share/$2
				printf '#!/bin/sh\ncat %s\n' $PWD/$1/share/$2 > $1/bin/$2; chmod +x $1/bin/$2
			}
			program one uname; program two linked; program three lang
			mkdir links p p/bin; ln -s ../two/bin/linked links/linked
			echo '#!/usr/bin/env uname' > p/by-env; echo '#!/usr/bin/env lang' > p/by-missing; echo "#!$PWD/three/bin/lang" > p/by-path
			printf '#!/bin/sh\ncat data\n' > p/bin/local; echo mine > data; chmod +x p/by-* p/bin/local`)
		h.Env = append(h.Env, "PATH="+h.Path("one/bin")+":"+h.Path("links")+":"+h.Path("three/bin")+":/usr/bin:/bin")
		for _, c := range []struct{ flags, command, code, want string }{
			{"", "uname", "PROGRAM_DIFFERS", "my uname"},
			{"-r p -C p", "./by-env", "PROGRAM_DIFFERS", "my uname"},
			{"-r p -C p", "./by-missing", "PROGRAM_DIFFERS", "my lang"},
			{"-r p -C p", "./by-path", "PATH_NOT_FOUND", "my lang"},
			{"", "linked", "PATH_NOT_FOUND", "my linked"},
			{"-r links", "linked", "PATH_NOT_FOUND", "my linked"},
			{"", h.Path("p/by-missing"), "PATH_NOT_FOUND", "my lang"},
			{"", "p/bin/local", "PATH_NOT_FOUND", "mine"},
		} {
			unwarned(h.Run(c.flags+hinted(h.Run(c.flags, c.command), c.code), c.command)).Prints(c.want)
		}
	})
}

func TestAHintNamesTheToolchainThatThePathLeadsTo(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		prepareAsCaller(h, `
			for venv in first second; do /usr/bin/python3 -m venv --without-pip $venv; done
			mkdir p; printf '#!/usr/bin/env python3\nimport sys; print(sys.prefix)\n' > p/test; chmod +x p/test`)
		h.Env = append(h.Env, "PATH="+h.Path("first/bin")+":/usr/bin:/bin")
		flags := hinted(h.Run("-r p", h.Path("p/test")), "PROGRAM_DIFFERS")
		unwarned(h.Run("-r p"+flags, h.Path("p/test"))).Prints(h.Path("first")).Expect(flags == " --with python", "--with, got %s", flags)

		other := []string{h.Path("second/bin/python3"), "-c", "import sys; print(sys.prefix)"}
		unwarned(h.Run(hinted(h.Run("", other...), "PATH_NOT_FOUND"), other...)).Prints(h.Path("second"))
	})
}

func TestGitIsNotMisledSilently(t *testing.T) {
	const commit = "git -c user.name=a -c user.email=a@a.example commit -q"
	harness.EachCaller(t, func(h *harness.Host) {
		prepareAsCaller(h, `git init -q r; cd r; mkdir vault; touch vault/key f .env; git -c safe.directory=* add vault f; `+commit+` -m x; cd ..`)
		const checkout = "-w r -C r "
		unwarned(h.Run(checkout+"--hide r/.env", "true"))
		h.Sh(checkout+"--hide r/.env", "git add -A").Warns("HIDDEN_FROM_GIT", ".env")
		unwarned(h.Sh(checkout+"--hide r/.env", "echo .env >> .git/info/exclude; git add -A")).Exits(0)
		unwarned(h.Run("-r r --hide r/vault", "true"))
		unwarned(h.Run(checkout+"--hide r/vault -r r/vault/key", "true"))
		h.Run("--mount r:/work:rw --hide r/vault", "true").Warns("HIDDEN_FROM_GIT", "/work/vault")
		warned := h.Run("-w . --hide r/vault", "true").Warns("HIDDEN_FROM_GIT", h.Path("r/vault"))
		unwarned(h.Sh(checkout+"--hide r/vault"+hinted(warned, "HIDDEN_FROM_GIT"), commit+" -am y")).Fails()
		h.Sh(checkout, "git update-index --skip-worktree vault/key").Exits(0)
		unwarned(h.Sh(checkout+"--hide r/vault", "echo 2 > f; "+commit+" -am y; git ls-tree -r --name-only HEAD")).Prints("f\nvault/key")

		h.Sh("-w . -C r", "git worktree add -q ../other").Exits(0)
		unwarned(h.Run("-w .", "true"))
		warned = h.Run(checkout, "true").Warns("HIDDEN_FROM_GIT", h.Path("other"))
		unwarned(h.Sh(checkout+hinted(warned, "HIDDEN_FROM_GIT"), "git worktree prune; ls .git/worktrees")).Prints("other")
		h.Sh(checkout, "git worktree lock other").Exits(0)
		unwarned(h.Sh(checkout, "git worktree prune; ls .git/worktrees")).Prints("other")

		h.Sh(checkout, "rm .git/index; mkfifo .git/index").Exits(0)
		h.Run(checkout+"--hide r/vault", "true").Exits(0)
	})
}

func TestRenamesThatMountsPreventAreExplained(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		prepareAsCaller(h, "mkdir a b; touch a/f; echo old > tool.conf")
		unwarned(h.Sh("-r . -w a -w b -w tool.conf", "false"))

		save := "sed -i s/old/new/ " + h.Path("tool.conf")
		h.Sh("-r . -w tool.conf", save).Warns("HOST_UNSUPPORTED", "tool.conf")
		refused := h.Sh("-C /tmp -w tool.conf", save).Warns("HOST_UNSUPPORTED", "tool.conf")
		unwarned(h.Sh(hinted(refused, "HOST_UNSUPPORTED"), save+"; cat tool.conf")).Prints("new")

		refused = h.Sh("-r . -w a -w b", "ln a/f b/f").Warns("HOST_UNSUPPORTED", "EXDEV")
		unwarned(h.Sh(hinted(refused, "HOST_UNSUPPORTED"), "ln a/f b/f")).Exits(0)
		const fromTemp = "ln $(mktemp) saved"
		unwarned(h.Sh("-w ."+hinted(h.Sh("-w .", fromTemp), "HOST_UNSUPPORTED"), fromTemp)).Exits(0)
	})
}

func TestAPathInDockersFormCreatesNothing(t *testing.T) {
	h := harness.New(t)
	h.Run("--write new --write a:/workspace", "true").Refused("PATH_NOT_FOUND").Says("--mount")
	made, err := os.ReadDir(h.Dir)
	if err != nil || len(made) > 0 {
		t.Errorf("want an empty folder, got %v (%v)", made, err)
	}
}

func TestThePublicIndexIsNotAdvisedInPlaceOfTheCallers(t *testing.T) {
	h := harness.New(t)
	advice := func(flags string) harness.Outcome {
		return h.Exec(harness.RunArgv("-C /tmp "+flags, []string{"getent", "hosts", "pypi.org"})...)
	}
	h.Env = []string{"PIP_CONFIG_FILE=" + h.Path("pip.conf"), "XDG_CONFIG_HOME=" + h.Dir, "HOME=" + h.Dir}
	advice("").Says("--allow pypi.org", "--allow preset:pypi")
	h.Write("pip.conf", "[global]\nindex-url = https://web.example/simple\n")
	unseen := advice("").Says(h.Path("pip.conf"), "--with python")
	unseen.Expect(!strings.Contains(unseen.Err, "--allow"), "no grant of the public index")
	advice("--read pip.conf").Says("--allow pypi.org")
}
