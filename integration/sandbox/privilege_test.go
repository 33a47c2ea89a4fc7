//go:build integration

package sandbox

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestNoPrivilege(t *testing.T) {
	harness.New(t).Sh("", `grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | tr -d '\t' | sed 's/:0*$/:0/'`).
		Prints("CapInh:0\nCapPrm:0\nCapEff:0\nCapBnd:0\nCapAmb:0\nNoNewPrivs:1\nSeccomp:2")
}

func TestSandboxCannotBeRearranged(t *testing.T) {
	h := harness.New(t)
	for _, script := range []string{"unshare --user true", "mount -t tmpfs none /tmp", "ip link set lo down", "nft add table inet mine"} {
		h.Sh("", script).Fails()
	}
	h.Python("", "socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)").Fails().Says("PermissionError")
	h.Python("", "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)").Fails().Says("PermissionError")
}

func TestRootsOwnFilesStayUnreadable(t *testing.T) {
	h := harness.New(t)
	// A file of the test's own, mounted in a system folder.
	own := h.Write("own", "root's")
	read := func() harness.Outcome {
		return h.PosternAfter("mount --bind own "+lab.CABundle, "run", "--", "cat", lab.CABundle)
	}
	read().Prints("root's")
	h.Must(os.Chmod(own, 0o600))
	read().Fails().Says("Permission denied")
}

func TestNoSetuidFileIsLeft(t *testing.T) {
	h := harness.New(t)
	h.Sh("--write .", "touch plain; chmod 755 plain").Exits(0)
	h.Sh("--write .", "chmod 4755 plain").Warns("SYSCALL_REFUSED", "setuid")
	h.Python("--write .", `os.open("created", os.O_CREAT | os.O_WRONLY, 0o6755)`).Fails()
	h.Exec("find", ".", "-perm", "/6000").Prints("")
	h.Exec("stat", "-c", "%u %a", "plain").Prints("0 755")
}

// Without root, other ids do not exist in the user namespace, for which the kernel's own error is EINVAL.
func TestAnotherIDIsRefusedAsOutside(t *testing.T) {
	for _, become := range []func(*harness.Host){(*harness.Host).UnderSudo, (*harness.Host).WithoutRoot} {
		h := harness.New(t)
		become(h)
		r := h.Python("--read .", `file = open("/tmp/own", "w")
for call, count in ((os.setuid, 1), (os.setgid, 1), (os.setreuid, 2), (os.setregid, 2), (os.setresuid, 3), (os.setresgid, 3),
        (lambda *ids: os.chown(file.name, *ids), 2), (lambda *ids: os.fchown(file.fileno(), *ids), 2)):
    own = [os.getuid()] * count
    call(*own)
    for n in range(count):
        try: call(*own[:n], 7, *own[n + 1:])
        except PermissionError: print(end="x")
sys.exit(3)`).Ends("exited", 3)
		r.Expect(r.Out == strings.Repeat("x", 16) && len(r.Warnings) == 0, "16 refusals and no warning")
	}
}

func TestUnderSudoTheCallerRuns(t *testing.T) {
	h := harness.New(t)
	h.Must(os.Chown(h.Dir, 65534, 65534))
	h.Env = []string{"SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody"}
	h.Sh("--write .", "id -u; touch made").Prints("65534")
	h.Exec("stat", "-c", "%u:%g", "made").Prints("65534:65534")
}

func TestInitIsOutOfReach(t *testing.T) {
	h := harness.New(t)
	h.Sh("", "cat /proc/1/environ").Fails()
	h.Sh("", "readlink /proc/1/fd/0").Fails()
	h.Sh("", "kill -KILL 1 || :; echo alive").Prints("alive")
}

func TestOnlyStandardStreamsAreInherited(t *testing.T) {
	h := harness.New(t)
	h.Exec(append([]string{"sh", "-c", `exec "$@" 7<.`, "sh"}, harness.RunArgv("", []string{"sh", "-c", "ls /proc/$$/fd; :"})...)...).
		Prints("0\n1\n2")
}

func TestEnvironmentIsClosed(t *testing.T) {
	h := harness.New(t)
	h.Env = []string{"TOKEN=hidden", "PASSED=a=b c", "LANG=C.UTF-8", "TERM=xterm", "PATH=" + h.Dir + ":" + os.Getenv("PATH")}
	r := h.Run("--env PASSED --env SET=1 --env EMPTY= --env UNSET", "env")
	r.Says("PASSED=a=b c\n", "SET=1\n", "EMPTY=\n", "HOME=/root\n", "USER=root\n", "/usr/bin")
	for line := range strings.Lines(r.Out) {
		name, _, _ := strings.Cut(line, "=")
		r.Expect(slices.Contains(strings.Fields("PATH HOME USER LANG TERM PASSED SET EMPTY"), name), "no variable %s", name)
	}
	r.Expect(!strings.Contains(r.Out, h.Dir), "no invisible folder in PATH")
	r.Expect(len(r.Warnings) == 1 && strings.Contains(r.Warnings[0].Message, "UNSET"), "a warning about UNSET, got %+v", r.Warnings)
	h.Run("--read .", "printenv", "PATH").Says(h.Dir + ":")
}

func TestLimitIsRefusedWithoutACgroup(t *testing.T) {
	h := harness.New(t)
	h.User = &syscall.Credential{Uid: 65534, Gid: 65534}
	h.Env = []string{"HOME=/nonexistent"}
	// This user has no cgroup of its own here.
	r := h.Run("--memory 64MiB", "echo", "started").Refused("HOST_UNSUPPORTED")
	r.Expect(r.Out == "" && len(r.Errors) > 0 && r.Errors[0].Hint != "", "no start, and a remedy")
}
