//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// listing has the name, kind, mode, owner, size and time of all in a folder.
func (h *host) listing(dir string) string {
	return h.exec("find", dir, "-mindepth", "1", "-printf", `%P %M %U %s %T@\n`).exits(0).stdout
}

func TestWhatIsNoStoreIsLeftAlone(t *testing.T) {
	h := newHost(t)
	h.must(unix.Mknod(h.path("device"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	h.exec("sh", "-ec", `mkfifo fifo; mkdir folder; ln -s device link; touch theirs; chown 4242 theirs
		echo > byte; echo some text > text; chmod 666 device fifo theirs byte; chmod 4755 text`).exits(0)
	h.exec(pythonArgv("import sqlite3; sqlite3.connect('database').execute('create table t (c)')")...).exits(0)
	before := h.listing(".")
	const irregular = "not a regular file"
	for name, why := range map[string]string{
		"device": irregular, "fifo": irregular, "folder": irregular, "link": irregular,
		"theirs": "another user's", "byte": "not a database", "text": "not a database", "database": "other program's",
	} {
		h.env = []string{"POSTERN_STORE=" + h.path(name)}
		h.postern("workspace", "add", "acme", "--admin", "admin").exits(125).says(why)
		h.call("true").exits(125)
		if name != "theirs" { // to a reader, an empty file is an empty store
			h.postern("workspace", "list").exits(125).says(why)
		}
	}
	if after := h.listing("."); after != before {
		t.Errorf("before:\n%safter:\n%s", before, after)
	}
	// Nor is it hidden from a run, as a store would be.
	h.env = []string{"POSTERN_STORE=" + h.path("folder")}
	h.run("-r .", "ls", "folder").exits(0)
}

func TestOnlyAChangeCreatesAStore(t *testing.T) {
	h := newHost(t)
	h.write("empty", "")
	before := h.listing(".")
	for _, store := range []string{"new/store.db", "store.db", "empty"} {
		h.env = []string{"POSTERN_STORE=" + h.path(store)}
		for _, list := range []string{"workspace list", "package list", "installation list", "agent-run list", "audit"} {
			h.postern(strings.Fields(list + " --json")...).exits(0).prints("[]")
		}
		h.admin("show", tool).exits(1).says("NOT_FOUND")
		h.admin("set", tool, "--dry-run").exits(1).says("NOT_FOUND")
		h.postern("package", "show", "tool@sha256:0").exits(1)
		h.postern("explain", "--installation", tool, "web.example").exits(125)
		h.call("true").refused("NOT_FOUND")
		h.run("--installation "+tool+" -a web.example", "true").refused("INVALID_VALUE")
	}
	if after := h.listing("."); after != before {
		t.Errorf("before:\n%safter:\n%s", before, after)
	}
	h.postern("workspace", "add", "acme", "--admin", "admin").exits(0)
	h.exec("stat", "-c", "%a", "empty").prints("600")
}

// withinMemory runs a program, and checks the peak memory of its largest process.
func (h *host) withinMemory(mostMiB int, argv ...string) outcome {
	h.Helper()
	const script = `import resource, subprocess
status = subprocess.call(sys.argv[1:])
open("peak", "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10))
sys.exit(status)`
	out := h.exec(append(pythonArgv(script), argv...)...).exits(0)
	var peak int
	_, err := fmt.Sscan(h.read("peak"), &peak)
	h.must(err)
	h.Logf("%d MiB for %q", peak, argv[1:])
	return out.expect(peak <= mostMiB, "at most %d MiB of memory, got %d", mostMiB, peak)
}

func TestALargePackageWorksInLittleMemory(t *testing.T) {
	h := newHost(t)
	h.useStore()
	mebibytes := size(130, 512)
	h.write("dist/model", "first\n")
	h.exec("sh", "-ec", fmt.Sprintf("truncate -s %d dist/model; echo last >> dist/model", mebibytes<<20-5)).exits(0)
	h.write("large.yaml", "name: tool\ncommand: [/usr/bin/env]\nfiles: dist")
	ref := decode[struct{ Ref string }](h.withinMemory(100, world.Postern, "package", "add", "large.yaml", "--json")).Ref
	h.postern("workspace", "add", "acme", "--admin", "admin").exits(0)
	h.admin("add", ref, "--workspace", "acme").exits(0)
	script := "cd /package; head -c 6 model; tail -c 5 model; stat -c %s model"
	h.withinMemory(100, runArgv("--installation "+tool, []string{"sh", "-c", script})...).
		prints(fmt.Sprint("first\nlast\n", mebibytes<<20))

	h.must(os.Truncate(h.path("dist/model"), 512<<20+1))
	h.postern("package", "add", "large.yaml").exits(1).says("over 512 MiB")
}

func TestTheLargestStateIsKept(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.install("state: {path: /state/s, maxSize: 64MiB}")
	h.call("yes old | head -c 64M > /state/s").exits(0)
	h.call("yes old | head -c 64M | cmp - /state/s; yes new | head -c 64M > /state/s").exits(0)
	h.call("yes new | head -c 64M | cmp - /state/s").exits(0)
}

func TestUnderSudoAPackageIsReadAsTheCaller(t *testing.T) {
	h := newHost(t)
	h.useStore()
	h.underSudo()
	h.write("package.yaml", "name: tool\ncommand: x\nfiles: dist")
	h.must(os.Chmod(h.write("dist/data", "root's"), 0o600))
	h.postern("package", "add", "package.yaml").exits(1).says("permission denied")
	h.must(os.Chmod(h.path("dist/data"), 0o644))
	h.postern("package", "add", "package.yaml").exits(0)
}

func TestACommitIsPrivateAndSurvivesAPowerCut(t *testing.T) {
	h := newHost(t)
	dir := h.path("a b&c+d")
	journal := dir + "/store.db-journal"
	h.env = []string{"POSTERN_STORE=" + dir + "/store.db"}
	h.install("")
	var modes []os.FileMode
	var synced bool
	argv := []string{world.Postern, "workspace", "add", "second", "--admin", "admin"}
	h.intercepted(argv, func(_ *os.Process, call systemCall) syscall.Errno {
		info, err := os.Stat(journal)
		if err == nil && info.Size() > 0 {
			modes = append(modes, info.Mode())
		} else if err != nil && len(modes) > 0 && call.number == unix.SYS_FDATASYNC && call.file() == dir {
			synced = true
		}
		return 0
	}).exits(0)
	if modes = slices.Compact(modes); !slices.Equal(modes, []os.FileMode{0o600}) || !synced {
		t.Errorf("the journal's modes: %v; its folder synced after its removal: %v", modes, synced)
	}
}

func TestAStoresWriteAheadLogIsHidden(t *testing.T) {
	h := newHost(t)
	store := h.useStore()
	h.install("")
	h.write(store+"-wal", "log")
	h.write(store+"-shm", "index")
	h.write(store+".other", "beside")
	script := fmt.Sprintf("cat %[1]s-wal %[1]s-shm %[1]s.other || true", store)
	h.sh("-r "+strings.TrimSuffix(store, "store.db"), script).prints("beside")
}
