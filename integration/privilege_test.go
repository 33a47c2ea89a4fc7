//go:build integration

package integration

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestNoPrivilege(t *testing.T) {
	newHost(t).sh("", `grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | tr -d '\t' | sed 's/:0*$/:0/'`).
		prints("CapInh:0\nCapPrm:0\nCapEff:0\nCapBnd:0\nCapAmb:0\nNoNewPrivs:1\nSeccomp:2")
}

func TestSandboxCannotBeRearranged(t *testing.T) {
	h := newHost(t)
	for _, script := range []string{"unshare --user true", "mount -t tmpfs none /tmp", "ip link set lo down", "nft add table inet mine"} {
		h.sh("", script).fails()
	}
	h.python("", "socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)").fails().says("PermissionError")
	h.python("", "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)").fails().says("PermissionError")
}

func TestRootsOwnFilesStayUnreadable(t *testing.T) {
	h := newHost(t)
	// A file of the test's own, mounted in a system folder.
	own := h.write("own", "root's")
	read := func() outcome {
		return h.onOddHost("mount --bind own "+lab.CABundle, "run", "--", "cat", lab.CABundle)
	}
	read().prints("root's")
	h.must(os.Chmod(own, 0o600))
	read().fails().says("Permission denied")
}

func TestNoSetuidFileIsLeft(t *testing.T) {
	h := newHost(t)
	h.sh("--write .", "touch plain; chmod 755 plain").exits(0)
	h.sh("--write .", "chmod 4755 plain").fails()
	h.python("--write .", `os.open("created", os.O_CREAT | os.O_WRONLY, 0o6755)`).fails()
	h.exec("find", ".", "-perm", "/6000").prints("")
	h.exec("stat", "-c", "%u %a", "plain").prints("0 755")
}

func TestUnderSudoTheCallerRuns(t *testing.T) {
	h := newHost(t)
	h.must(os.Chown(h.dir, 65534, 65534))
	h.env = []string{"SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody"}
	h.sh("--write .", "id -u; touch made").prints("65534")
	h.exec("stat", "-c", "%u:%g", "made").prints("65534:65534")
}

func TestInitIsOutOfReach(t *testing.T) {
	h := newHost(t)
	h.sh("", "cat /proc/1/environ").fails()
	h.sh("", "readlink /proc/1/fd/0").fails()
	h.sh("", "kill -KILL 1 || :; echo alive").prints("alive")
}

func TestOnlyStandardStreamsAreInherited(t *testing.T) {
	h := newHost(t)
	h.exec(append([]string{"sh", "-c", `exec "$@" 7<.`, "sh"}, runArgv("", []string{"sh", "-c", "ls /proc/$$/fd; :"})...)...).prints("0\n1\n2")
}

func TestEnvironmentIsClosed(t *testing.T) {
	h := newHost(t)
	h.env = []string{"TOKEN=hidden", "PASSED=a=b c", "LANG=C.UTF-8", "TERM=xterm", "PATH=" + h.dir + ":" + os.Getenv("PATH")}
	r := h.run("--env PASSED --env SET=1 --env EMPTY= --env UNSET", "env")
	r.says("PASSED=a=b c\n", "SET=1\n", "EMPTY=\n", "HOME=/root\n", "USER=root\n", "/usr/bin")
	for line := range strings.Lines(r.stdout) {
		name, _, _ := strings.Cut(line, "=")
		r.expect(slices.Contains(strings.Fields("PATH HOME USER LANG TERM PASSED SET EMPTY"), name), "no variable %s", name)
	}
	r.expect(!strings.Contains(r.stdout, h.dir), "no invisible folder in PATH")
	r.expect(len(r.Warnings) == 1 && strings.Contains(r.Warnings[0].Message, "UNSET"), "a warning about UNSET, got %+v", r.Warnings)
	h.run("--read .", "printenv", "PATH").says(h.dir + ":")
}

func TestLimitIsRefusedWithoutACgroup(t *testing.T) {
	h := newHost(t)
	h.user = &syscall.Credential{Uid: 65534, Gid: 65534}
	h.env = []string{"HOME=/nonexistent"}
	// This user has no cgroup of its own here.
	r := h.run("--memory 64MiB", "echo", "started").refused("HOST_UNSUPPORTED")
	r.expect(r.stdout == "" && len(r.Errors) > 0 && r.Errors[0].Hint != "", "no start, and a remedy")
}
