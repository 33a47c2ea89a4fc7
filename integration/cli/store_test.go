//go:build integration

package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
)

// listing has the name, kind, mode, owner, size and time of all in a folder.
func listing(h *harness.Host, dir string) string {
	return h.Exec("find", dir, "-mindepth", "1", "-printf", `%P %M %U %s %T@\n`).Exits(0).Out
}

func TestWhatIsNoStoreIsLeftAlone(t *testing.T) {
	h := harness.New(t)
	h.Must(unix.Mknod(h.Path("device"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	h.Exec("sh", "-ec", `mkfifo fifo; mkdir folder; ln -s device link; touch theirs; chown 4242 theirs
		echo > byte; echo some text > text; chmod 666 device fifo theirs byte; chmod 4755 text`).Exits(0)
	h.Exec(harness.PythonArgv("import sqlite3; sqlite3.connect('database').execute('create table t (c)')")...).Exits(0)
	before := listing(h, ".")
	const irregular = "not a regular file"
	for name, why := range map[string]string{
		"device": irregular, "fifo": irregular, "folder": irregular, "link": irregular,
		"theirs": "another user's", "byte": "not a database", "text": "not a database", "database": "other program's",
	} {
		h.Env = []string{"POSTERN_STORE=" + h.Path(name)}
		h.Postern("workspace", "add", "acme", "--admin", "admin").Exits(125).Says(why)
		h.Call("true").Exits(125)
		if name != "theirs" { // to a reader, an empty file is an empty store
			h.Postern("workspace", "list").Exits(125).Says(why)
		}
	}
	if after := listing(h, "."); after != before {
		t.Errorf("before:\n%safter:\n%s", before, after)
	}
	// Nor is it hidden from a run, as a store would be.
	h.Env = []string{"POSTERN_STORE=" + h.Path("folder")}
	h.Run("-r .", "ls", "folder").Exits(0)
}

func TestOnlyAChangeCreatesAStore(t *testing.T) {
	h := harness.New(t)
	h.Write("empty", "")
	before := listing(h, ".")
	for _, store := range []string{"new/store.db", "store.db", "empty"} {
		h.Env = []string{"POSTERN_STORE=" + h.Path(store)}
		for _, list := range []string{"workspace list", "package list", "installation list", "agent-run list", "audit"} {
			h.Postern(strings.Fields(list + " --json")...).Exits(0).Prints("[]")
		}
		h.Admin("show", harness.Installation).Exits(1).Says("NOT_FOUND")
		h.Admin("set", harness.Installation, "--dry-run").Exits(1).Says("NOT_FOUND")
		h.Postern("package", "show", "tool@sha256:0").Exits(1)
		h.Postern("explain", "--installation", harness.Installation, "web.example").Exits(125)
		h.Call("true").Refused("NOT_FOUND")
		h.Run("--installation "+harness.Installation+" -a web.example", "true").Refused("INVALID_VALUE")
	}
	if after := listing(h, "."); after != before {
		t.Errorf("before:\n%safter:\n%s", before, after)
	}
	h.Postern("workspace", "add", "acme", "--admin", "admin").Exits(0)
	h.Exec("stat", "-c", "%a", "empty").Prints("600")
}

// withinMemory runs a program, and checks the peak memory of its largest process.
func withinMemory(h *harness.Host, mostMiB int, argv ...string) harness.Outcome {
	h.Helper()
	const script = `import resource, subprocess
status = subprocess.call(sys.argv[1:])
open("peak", "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10))
sys.exit(status)`
	out := h.Exec(append(harness.PythonArgv(script), argv...)...).Exits(0)
	var peak int
	_, err := fmt.Sscan(h.Read("peak"), &peak)
	h.Must(err)
	h.Logf("%d MiB for %q", peak, argv[1:])
	return out.Expect(peak <= mostMiB, "at most %d MiB of memory, got %d", mostMiB, peak)
}

func TestALargePackageWorksInLittleMemory(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	mebibytes := harness.Size(130, 512)
	h.Write("dist/model", "first\n")
	h.Exec("sh", "-ec", fmt.Sprintf("truncate -s %d dist/model; echo last >> dist/model", mebibytes<<20-5)).Exits(0)
	h.Write("large.yaml", "name: tool\ncommand: [/usr/bin/env]\nfiles: dist")
	ref := harness.Decode[struct{ Ref string }](withinMemory(h, 100, harness.Lab.Postern, "package", "add", "large.yaml", "--json")).Ref
	h.Postern("workspace", "add", "acme", "--admin", "admin").Exits(0)
	h.Admin("add", ref, "--workspace", "acme").Exits(0)
	script := "cd /package; head -c 6 model; tail -c 5 model; stat -c %s model"
	withinMemory(h, 100, harness.RunArgv("--installation "+harness.Installation, []string{"sh", "-c", script})...).
		Prints(fmt.Sprint("first\nlast\n", mebibytes<<20))

	h.Must(os.Truncate(h.Path("dist/model"), 512<<20+1))
	h.Postern("package", "add", "large.yaml").Exits(1).Says("over 512 MiB")
}

func TestTheLargestStateIsKept(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.Install("state: {path: /state/s, maxSize: 64MiB}")
	h.Call("yes old | head -c 64M > /state/s").Exits(0)
	h.Call("yes old | head -c 64M | cmp - /state/s; yes new | head -c 64M > /state/s").Exits(0)
	h.Call("yes new | head -c 64M | cmp - /state/s").Exits(0)
}

func TestUnderSudoAPackageIsReadAsTheCaller(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	h.UnderSudo()
	h.Write("package.yaml", "name: tool\ncommand: x\nfiles: dist")
	h.Must(os.Chmod(h.Write("dist/data", "root's"), 0o600))
	h.Postern("package", "add", "package.yaml").Exits(1).Says("permission denied")
	h.Must(os.Chmod(h.Path("dist/data"), 0o644))
	h.Postern("package", "add", "package.yaml").Exits(0)
}

func TestACommitIsPrivateAndSurvivesAPowerCut(t *testing.T) {
	h := harness.New(t)
	dir := h.Path("a b&c+d")
	journal := dir + "/store.db-journal"
	h.Env = []string{"POSTERN_STORE=" + dir + "/store.db"}
	h.Install("")
	var modes []os.FileMode
	var synced bool
	argv := []string{harness.Lab.Postern, "workspace", "add", "second", "--admin", "admin"}
	h.Intercepted(argv, func(_ *os.Process, call harness.SystemCall) syscall.Errno {
		info, err := os.Stat(journal)
		if err == nil && info.Size() > 0 {
			modes = append(modes, info.Mode())
		} else if err != nil && len(modes) > 0 && call.Number == unix.SYS_FDATASYNC && call.File() == dir {
			synced = true
		}
		return 0
	}).Exits(0)
	modes = slices.Compact(modes)
	if !slices.Equal(modes, []os.FileMode{0o600}) || !synced {
		t.Errorf("the journal's modes: %v; its folder synced after its removal: %v", modes, synced)
	}
}

func TestAStoresWriteAheadLogIsHidden(t *testing.T) {
	h := harness.New(t)
	store := h.UseStore()
	h.Install("")
	h.Write(store+"-wal", "log")
	h.Write(store+"-shm", "index")
	h.Write(store+".other", "beside")
	script := fmt.Sprintf("cat %[1]s-wal %[1]s-shm %[1]s.other || true", store)
	h.Sh("-r "+strings.TrimSuffix(store, "store.db"), script).Prints("beside")
}
