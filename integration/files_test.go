//go:build integration

package integration

import (
	"os"
	"strings"
	"testing"
)

func TestNamespacesAreFresh(t *testing.T) {
	h := newHost(t)
	list := []string{"sh", "-c", "cd /proc/self/ns; echo ready; echo $(readlink net mnt pid ipc uts); cat"}
	all := strings.Fields(strings.TrimPrefix(h.exec(list...).stdout, "ready") + h.start("", list...).line() + " " + h.start("", list...).line())
	distinct := map[string]bool{}
	for _, namespace := range all {
		distinct[namespace] = true
	}
	if len(distinct) != 15 {
		t.Errorf("want five namespaces each for the host and two runs, got %v", all)
	}
	h.sh("", "set -- /proc/[0-9]*; echo $#").prints("2")
}

func TestSystemFoldersAreReadOnly(t *testing.T) {
	h := newHost(t)
	// The lab's certificate bundle is a mount below /etc.
	h.python("", `
for path in "/", "/usr", "/etc", "/bin", "/lib", "/etc/ssl/certs/ca-certificates.crt":
    if not os.statvfs(path).f_flag & os.ST_RDONLY:
        print(path, "is writable")`).prints("")
}

func TestOnlyNamedPathsAreVisible(t *testing.T) {
	h := newHost(t)
	file := h.write("note", "private")
	h.write("policy.yaml", "env: [A=1]")
	h.sh("--policy policy.yaml", "for p in "+file+" "+h.path("policy.yaml")+" /run/postern /run/netns /var/log /var/lib/dpkg; do ! test -e $p || echo $p; done").prints("")
	h.run("--read note", "cat", file).prints("private")
}

func TestScratchIsPrivateAndEmpty(t *testing.T) {
	h := newHost(t)
	name := newID()
	script := `for d in /tmp /var/tmp /dev/shm "$HOME"; do ls -A "$d"; echo x >"$d/` + name + `"; done; mktemp >/dev/null; echo x >/dev/stderr`
	for range 2 {
		h.sh("", script).prints("")
	}
	for _, dir := range []string{"/tmp/", "/var/tmp/", "/dev/shm/", "/root/"} {
		if h.exists(dir + name) {
			t.Errorf("%s was written on the host", dir+name)
		}
	}
}

func TestReadAndWrite(t *testing.T) {
	h := newHost(t)
	h.write("data/in", "input")
	h.sh("--read .", "cat data/in").prints("input")
	h.sh("--read .", "echo changed >data/in").fails()
	h.sh("--read . --write new/folder", "cp data/in new/folder/out").exits(0)
	h.exec("cat", "data/in", "new/folder/out").prints("inputinput")
	h.sh("--write data/in", "echo changed >"+h.path("data/in")).exits(0)
	h.exec("cat", "data/in").prints("changed")
}

func TestPathsWithSpacesAndLinks(t *testing.T) {
	h := newHost(t)
	file := h.write("my files/a b", "spaced")
	h.postern("run", "--read", "my files", "--", "cat", file).prints("spaced")
	h.must(os.Symlink("my files", h.path("link")))
	h.run("--read link", "cat", h.path("link/a b")).prints("spaced")
}

func TestReadOnlyInsideWritable(t *testing.T) {
	h := newHost(t)
	h.write(".git/hooks/pre-commit", "reviewed")
	const flags = "--write . --read .git/hooks"
	h.sh(flags, "echo ok >.git/index").exits(0)
	h.sh(flags, "echo changed >.git/hooks/pre-commit").fails()
	h.sh(flags, "mv .git moved").fails()
	h.exec("cat", ".git/hooks/pre-commit").prints("reviewed")
}

func TestHide(t *testing.T) {
	h := newHost(t)
	h.write(".env", "token")
	h.write("keys/private", "token")
	h.write("keys/public/key", "shared")
	const script = "cat .env keys/private keys/public/key 2>/dev/null || :"
	h.sh("--write .", script).prints("tokentokenshared")
	h.sh("--write . --hide .env --hide keys --hide absent", script).prints("")
	h.sh("--write . --hide .env --hide keys --read keys/public", script).prints("shared")
	h.exec("ls", "-A").prints(".env\nkeys")
}

func TestWorkdir(t *testing.T) {
	h := newHost(t)
	h.write("sub/file", "")
	h.run("", "pwd").prints("/root")
	h.run("--read .", "pwd").prints(h.dir)
	h.run("--read . --workdir sub", "pwd").prints(h.path("sub"))
	h.run("--workdir sub", "pwd").ends("refused", 125).says("sub")
}
