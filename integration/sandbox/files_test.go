//go:build integration

package sandbox

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestNamespacesAreFresh(t *testing.T) {
	h := harness.New(t)
	list := []string{"sh", "-c", "cd /proc/self/ns; echo ready; echo $(readlink net mnt pid ipc uts); cat"}
	all := strings.Fields(strings.TrimPrefix(h.Exec(list...).Out, "ready") + h.Start("", list...).Line() + " " +
		h.Start("", list...).Line())
	distinct := map[string]bool{}
	for _, namespace := range all {
		distinct[namespace] = true
	}
	if len(distinct) != 15 {
		t.Errorf("want five namespaces each for the host and two runs, got %v", all)
	}
	h.Sh("", "set -- /proc/[0-9]*; echo $#").Prints("2")
}

func TestSystemFoldersAreReadOnly(t *testing.T) {
	h := harness.New(t)
	// The lab's certificate bundle is a mount below /etc.
	h.Python("", `
for path in "/", "/usr", "/etc", "/bin", "/lib", "/etc/ssl/certs/ca-certificates.crt":
    if not os.statvfs(path).f_flag & os.ST_RDONLY:
        print(path, "is writable")`).Prints("")
}

func TestOnlyNamedPathsAreVisible(t *testing.T) {
	h := harness.New(t)
	file := h.Write("note", "private")
	h.Write("policy.yaml", "env: [A=1]")
	h.Sh("--policy policy.yaml", "for p in "+file+" "+h.Path("policy.yaml")+
		" /run/postern /run/netns /var/log /var/cache /sys/class; do ! test -e $p || echo $p; done").Prints("")
	h.Run("--read note", "cat", file).Prints("private")
}

func TestScratchIsPrivateAndEmpty(t *testing.T) {
	h := harness.New(t)
	name := harness.NewID()
	script := `for d in /tmp /var/tmp /dev/shm "$HOME"; do ls -A "$d"; echo x >"$d/` + name +
		`"; done; mktemp >/dev/null; echo x >/dev/stderr`
	for range 2 {
		h.Sh("", script).Prints("")
	}
	for _, dir := range []string{"/tmp/", "/var/tmp/", "/dev/shm/", "/root/"} {
		if h.Exists(dir + name) {
			t.Errorf("%s was written on the host", dir+name)
		}
	}
}

func TestReadAndWrite(t *testing.T) {
	h := harness.New(t)
	h.Write("data/in", "input")
	h.Sh("--read .", "cat data/in").Prints("input")
	h.Sh("--read .", "echo changed >data/in").Fails()
	h.Sh("--read . --write new/folder", "cp data/in new/folder/out").Exits(0)
	h.Exec("cat", "data/in", "new/folder/out").Prints("inputinput")
	h.Sh("--write data/in", "echo changed >"+h.Path("data/in")).Exits(0)
	h.Exec("cat", "data/in").Prints("changed")
}

func TestPathsWithSpacesAndLinks(t *testing.T) {
	h := harness.New(t)
	file := h.Write("my files/a b", "spaced")
	h.Postern("run", "--read", "my files", "--", "cat", file).Prints("spaced")
	h.Must(os.Symlink("my files", h.Path("link")))
	h.Run("--read link", "cat", h.Path("link/a b")).Prints("spaced")
}

func TestReadOnlyInsideWritable(t *testing.T) {
	h := harness.New(t)
	h.Write(".git/hooks/pre-commit", "reviewed")
	const flags = "--write . --read .git/hooks"
	h.Sh(flags, "echo ok >.git/index").Exits(0)
	h.Sh(flags, "echo changed >.git/hooks/pre-commit").Fails()
	h.Sh(flags, "mv .git moved").Fails()
	h.Exec("cat", ".git/hooks/pre-commit").Prints("reviewed")
}

func TestHide(t *testing.T) {
	h := harness.New(t)
	h.Write(".env", "token")
	h.Write("keys/private", "token")
	h.Write("keys/public/key", "shared")
	const script = "cat .env keys/private keys/public/key 2>/dev/null || :"
	h.Sh("--write .", script).Prints("tokentokenshared")
	h.Sh("--write . --hide .env --hide keys --hide absent", script).Prints("")
	h.Sh("--write . --hide .env --hide keys --read keys/public", script).Prints("shared")
	h.Exec("ls", "-A").Prints(".env\nkeys")
}

func TestWorkdir(t *testing.T) {
	h := harness.New(t)
	h.Write("sub/file", "")
	h.Run("", "pwd").Prints("/root")
	h.Run("--read .", "pwd").Prints(h.Dir)
	h.Run("--read . --workdir sub", "pwd").Prints(h.Path("sub"))
	h.Run("--workdir sub", "pwd").Ends("refused", 125).Says("sub")
}
