//go:build integration

package files

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// ownListener loads a filter that allows everything, with a listener.
const ownListener = `
import ctypes, platform, struct
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
def load(flags: int) -> bool:
    number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
    return libc.syscall(number, 1, flags, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0
print(load(0), load(8))
`

func expectNoWarning(r harness.Result) {
	r.T.Helper()
	r.Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
}

func expectRefusal(r harness.Result, call, hint string) {
	r.T.Helper()
	for _, w := range r.Warnings {
		if w.Code == "SYSCALL_REFUSED" && strings.Contains(w.Message, call) && strings.Contains(w.Hint, hint) {
			return
		}
	}
	r.Expect(false, "a warning about %s with the hint %q, got %+v", call, hint, r.Warnings)
}

func TestARefusedCallIsNamed(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		expectRefusal(h.Sh("", "unshare -U true || :"), "unshare", "--permit user-namespaces")
		expectRefusal(h.Run("", "perf", "stat", "-e", "task-clock", "true"), "perf_event_open", "--permit perf")
		const ioUring = "import ctypes; ctypes.CDLL(None).syscall(425, 0, 0); sys.exit(int(sys.argv[1]))"
		expectNoWarning(h.Python("", ioUring, 0))
		expectRefusal(h.Python("", ioUring, 1), "io_uring_setup", "no permit")
		h.Run("", "setarch", "-R", "cat", "/proc/self/personality").Prints("00040000")
	})
}

func TestTheCommandCannotAnswerItsOwnCalls(t *testing.T) {
	h := harness.New(t)
	// The kernel's own refusal, EBUSY, lasts only while postern's listener is open.
	h.Python("", ownListener+"print(os.strerror(ctypes.get_errno()))").Prints("True False\nOperation not permitted")
	h.Sh("", "ls -l /proc/self/fd | grep -c seccomp || :").Prints("0")
	h.Python("--permit user-namespaces --user 4242:4242", ownListener).Prints("True True")
}

func TestCallsAreRefusedWhereTheListenerIsTaken(t *testing.T) {
	h := harness.New(t)
	// The listener's descriptor has to stay open across the exec.
	taken := harness.PythonArgv(ownListener + "os.set_inheritable(3, True); os.execv(sys.argv[1], sys.argv[1:])")
	h.Exec(append(taken, harness.RunArgv("", []string{"unshare", "-U", "true"})...)...).Fails().Says("not permitted")
	h.Exec(append(taken, harness.RunArgv("--trace-files", []string{"true"})...)...).Exits(125).Says("only one")
}

func TestRootsToolsWork(t *testing.T) {
	h := harness.New(t)
	h.Exec("sh", "-ec", `mkdir -p src/shared && echo x > src/shared/f && cp /bin/true src/tool && ln -s tool src/link
		chown -hR 1000:1000 src && chmod 2775 src/shared && chmod 6755 src/tool && tar cf src.tar src && mkdir out && chmod 2755 out`).Exits(0)
	r := h.Sh("--read . --write out", `cd out; tar xf ../src.tar; cp -a ../src copy; python3 -m tarfile -e ../src.tar py
		mkdir d; chmod u+w d; cp -a d e; chmod g-s d; chmod g+s d; install -d -m 2770 i`)
	r.Exits(0)
	r.Warns("SYSCALL_REFUSED", "setuid").Warns("SYSCALL_REFUSED", "no owner")
	h.Exec("sh", "-c", "cd out; stat -c '%u %a' src/shared copy/shared src/tool copy/tool d i | xargs").
		Prints("0 2775 0 2775 0 755 0 755 0 2755 0 2770")
	h.Exec("find", "out", "!", "-type", "d", "-perm", "/6000").Prints("")
	expectNoWarning(h.Sh("--read . --write out", "cd out; chmod g+s e; chown 0:0 e"))

	// postern changes no more than the command itself could.
	h.Must(os.Mkdir(h.Path("closed"), 0o755))
	h.Must(os.Symlink(h.Path("closed"), h.Path("out/away")))
	h.Sh("--read . --write out", "chmod g+s closed").Fails().Says("Read-only")
	h.Sh("--read . --write out", "chown 7 closed").Fails().Says("Read-only")
	h.Python("--write out", "os.chmod(sys.argv[1], 0o2777)", h.Path("out/away")).Fails().Says("FileNotFoundError")
	h.Exec("chown", "1000", "closed").Exits(0)
	h.Sh("--write .", "chmod 2777 closed").Fails().Says("not permitted")
	h.Exec("stat", "-c", "%a", "closed").Prints("755")
}

func TestRootChangesFilesThroughItsOwnLinks(t *testing.T) {
	h := harness.New(t)
	h.Sh("--write .", `mkdir a b c; chown 5 /dev/stdout /dev/stderr /proc/self/cwd /proc/self/cwd/a
		chmod g+s /dev/fd/3 3<a; chmod g+s /dev/stdin <b; chmod g+s /proc/self/cwd/c; find a b c -perm -2000`).Prints("a\nb\nc")
	h.Sh("--read .", "chmod 2777 /dev/fd/3 3<a").Fails().Says("Read-only")
	h.Sh("--read .", "chmod 2777 /proc/self/cwd/a").Fails().Says("Read-only")
}
