//go:build integration

package integration

import (
	"os"
	"syscall"
	"testing"
)

// someone is an ordinary user, who is in no user database.
const someone = 4242

// underSudo makes the next programs root's, on someone's behalf.
func (h *host) underSudo() {
	h.must(os.Chown(h.dir, someone, someone))
	h.env = append(h.env, "SUDO_UID=4242", "SUDO_GID=4242", "SUDO_USER=someone")
}

// withoutRoot makes the next programs someone's own.
func (h *host) withoutRoot() {
	runtimeDir := h.folder()
	for _, dir := range []string{h.dir, runtimeDir} {
		h.must(os.Chown(dir, someone, someone))
	}
	h.user = &syscall.Credential{Uid: someone, Gid: someone}
	h.env = append(h.env, "XDG_RUNTIME_DIR="+runtimeDir, "HOME=/home/someone", "USER=someone")
}

// eachCaller runs test as root, under sudo, and without root. The current folder
// is the command's user's.
func eachCaller(t *testing.T, test func(h *host)) {
	for _, caller := range []struct {
		name   string
		become func(*host)
	}{{"root", func(*host) {}}, {"sudo", (*host).underSudo}, {"rootless", (*host).withoutRoot}} {
		t.Run(caller.name, func(t *testing.T) {
			h := newHost(t)
			caller.become(h)
			test(h)
		})
	}
}

// onOddHost runs postern after script, as root in a mount namespace of its own.
func (h *host) onOddHost(script string, args ...string) outcome {
	h.Helper()
	return h.exec(append([]string{"unshare", "--mount", "sh", "-ec", script + "\n" + `exec $wrap "$@"`, "sh", world.Postern}, args...)...)
}
