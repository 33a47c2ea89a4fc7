package harness

import (
	"os"
	"syscall"
	"testing"
)

// Someone is an ordinary user, who is in no user database.
const Someone = 4242

// UnderSudo makes the next programs root's, on someone's behalf.
func (h *Host) UnderSudo() {
	h.Must(os.Chown(h.Dir, Someone, Someone))
	h.Env = append(h.Env, "SUDO_UID=4242", "SUDO_GID=4242", "SUDO_USER=someone")
}

// WithoutRoot makes the next programs someone's own.
func (h *Host) WithoutRoot() {
	runtimeDir := h.Folder()
	for _, dir := range []string{h.Dir, runtimeDir} {
		h.Must(os.Chown(dir, Someone, Someone))
	}
	h.User = &syscall.Credential{Uid: Someone, Gid: Someone}
	h.Env = append(h.Env, "XDG_RUNTIME_DIR="+runtimeDir, "HOME=/home/someone", "USER=someone")
}

// EachCaller runs test as root, under sudo, and without root. The current folder
// is the command's user's.
func EachCaller(t *testing.T, test func(h *Host)) {
	for _, caller := range []struct {
		name   string
		become func(*Host)
	}{{"root", func(*Host) {}}, {"sudo", (*Host).UnderSudo}, {"rootless", (*Host).WithoutRoot}} {
		t.Run(caller.name, func(t *testing.T) {
			h := New(t)
			caller.become(h)
			test(h)
		})
	}
}

// PosternAfter runs postern after script, as root in a mount namespace of its own.
func (h *Host) PosternAfter(script string, args ...string) Outcome {
	h.Helper()
	return h.Exec(append([]string{"unshare", "--mount", "sh", "-ec", script + "\n" + `exec $wrap "$@"`, "sh", Lab.Postern}, args...)...)
}
