//go:build integration

package toolchains

import (
	"os"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestOneRunCannotWidenTheNext(t *testing.T) {
	u := newUser(t)
	u.sh(`mkdir -p private/bin; cp /bin/true private/bin/python3; echo ` + secret + ` >private/notes
		git init -q other; cd other; git config a.b ` + secret + `; git -c user.name=a -c user.email=a@b commit -qm x --allow-empty
		git worktree add -q ../elsewhere`)
	u.eachCaller([]string{"project/.venv/bin"}, func(h *harness.Host) {
		h.Sh("-w .", `rm -rf .venv; mkdir -p .venv/bin; ln -s /usr/bin/python3 .venv/bin
			echo "home = $HOME/private/bin" >.venv/pyvenv.cfg; echo "gitdir: $HOME/other/.git/worktrees/elsewhere" >.git`).Exits(0)
		expectNoSecret(h, "--with python,git -w .")
		h.Sh("-w .", `ln -sf ~/private/bin/python3 .venv/bin`).Exits(0)
		h.Run("--with python -w .", "true").Refused("PATH_NOT_FOUND").Says(u.home+"/private/bin/python3", "--read")
		h.Run("--with python -w . -r ../private", "python3").Exits(0)
	})
}

func TestALinkToAnotherProjectsVenvIsRefused(t *testing.T) {
	u := newUser(t)
	u.sh("python3 -m venv --without-pip other")
	u.eachCaller([]string{"project/.venv/bin"}, func(h *harness.Host) {
		h.Sh("-w .", "ln -sfn ../other .venv").Exits(0)
		h.Run("--with python -w .", "true").Refused("PATH_NOT_FOUND").Says(u.home+"/other", "--read")
		h.Run("--with python -w . -r ../other", "python3", "-c", "import sys; print(sys.prefix)").Prints(u.Dir + "/.venv")
	})
}

func TestACacheThatCannotBeAnOverlayStartsEmpty(t *testing.T) {
	u := newUser(t)
	u.sh("mkdir -p .cache/pip/below; touch .cache/pip/old")
	const script = "mkdir -p ${PIP_CACHE_DIR:-~/.cache/pip}; cd ${PIP_CACHE_DIR:-~/.cache/pip}; touch new; echo *"
	u.eachCaller(nil, func(h *harness.Host) {
		h.Sh("--with python", script).Prints("below new old")
		h.Sh("--with python -r ~", script).Prints("new")
	})
	below := u.home + "/.cache/pip/below"
	u.Must(syscall.Mount("tmpfs", below, "tmpfs", 0, ""))
	u.Cleanup(func() { u.Must(syscall.Unmount(below, syscall.MNT_DETACH)) })
	u.eachCaller(nil, func(h *harness.Host) {
		h.Sh("--with python", script).Warns("HOST_UNSUPPORTED", below).Prints("new")
	})
}

func TestEveryCallerGetsAVenvAndItsCache(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec("sh", "-ec", "/usr/bin/python3 -m venv --without-pip env; mkdir cache").Exits(0)
		h.Env = append(h.Env, "PATH="+h.Path("env/bin")+":"+os.Getenv("PATH"), "PIP_CACHE_DIR="+h.Path("cache"))
		h.Must(os.Chmod(h.Path("cache"), 0o777))
		h.Sh("--with python", `touch $PIP_CACHE_DIR/new; python3 -c 'import sys; print(sys.prefix)'`).Prints(h.Path("env"))
		if h.Exists("cache/new") {
			h.Error("the host's cache was changed")
		}
	})
}

func TestAMissingToolchainIsRefused(t *testing.T) {
	h := harness.New(t)
	h.Env = append(h.Env, "PATH="+h.Dir)
	h.Run("--with rust", "true").Refused("PATH_NOT_FOUND").Says("rust", "PATH")
}
