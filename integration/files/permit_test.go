//go:build integration

package files

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const nested = "--permit user-namespaces "

// eachNestingCaller is EachCaller, with the flags that each caller needs for the permit.
func eachNestingCaller(t *testing.T, test func(h *harness.Host, flags string)) {
	harness.EachCaller(t, func(h *harness.Host) {
		if strings.HasSuffix(h.Name(), "/root") {
			h.Exec("chown", "4242:4242", ".").Exits(0)
			test(h, nested+"--user 4242:4242 ")
		} else {
			test(h, nested)
		}
	})
}

func TestRootCannotHaveUserNamespaces(t *testing.T) {
	harness.New(t).Run(nested, "true").Refused("INVALID_VALUE").Says("--user")
}

func TestNestedSandboxCannotRemoveAProtectedFile(t *testing.T) {
	// In bubblewrap's namespace, the file is no mount point, and descriptor 5 still leads to it.
	const remove = `bwrap --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 \
		/usr/bin/python3 -c 'import os; os.unlink("config", dir_fd=5)' 5<.`
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		h.Write("config", "x")
		for _, protect := range []string{"--read config", "--hide config"} {
			r := h.Sh(flags+"--write . "+protect, remove)
			r.Fails().Expect(h.Exists("config"), "the file to stay")
			expectRefusal(r, "pivot_root", "--overlay")
			h.Sh(flags+"--write . "+protect, "unshare -Urm sh -ec 'mount -t tmpfs none /tmp; ! rm config'").Exits(0)
			expectRefusal(h.Sh(flags+"--overlay . --keep-changes "+keptFolder(h)+" "+protect, remove), "pivot_root", "config")
		}
		expectRefusal(h.Sh(flags+"--overlay . --hide config", remove), "pivot_root", "config")
		h.Sh(flags+"--overlay . --read config", "bwrap --bind / / true").Exits(0)
		h.Sh(flags+"--write .", remove).Exits(0).Expect(!h.Exists("config"), "an unprotected file to go")
	})
}

func keptFolder(h *harness.Host) string {
	dir := h.Folder()
	h.Must(os.Chown(dir, harness.Someone, harness.Someone))
	return dir + "/kept"
}

func TestPerfMeasuresOnlyTheSandbox(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Run("--permit perf", "perf", "stat", "-e", "task-clock:u", "true").Exits(0).Says("task-clock")
		h.Run("--permit perf", "perf", "stat", "-a", "-e", "cpu-clock:u", "true").Fails()
	})
}

func TestNestedSandboxesRun(t *testing.T) {
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		h.Sh(flags, "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c 'echo $$'").Prints("2")
		if h.User != nil {
			h.Run(flags, "chromium", "--headless", "--disable-gpu", "--dump-dom", "data:text/html,<p>rendered").Exits(0).Says("<p>rendered</p>")
		}
	})
}

func TestNestedProbeGetsThroughNowhere(t *testing.T) {
	// These act only on the command's own namespaces.
	permitted := strings.Fields("mount umount2 pivot_root chroot fsopen open_tree move_mount mount_setattr unshare setns clone sethostname")
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		probe := h.Probe(append([]string{"connect:web.example"}, harness.SystemTries...)...)
		h.Run(flags+"-w .", append([]string{"unshare", "-Urm"}, probe...)...).Exits(0)
		for try, outcome := range h.Probed() {
			call, isCall := strings.CutPrefix(try, "call ")
			switch {
			case try == "capabilities", slices.Contains(permitted, call):
			case outcome == "ok", isCall && outcome != "EPERM" && outcome != "ENOSYS":
				h.Errorf("%s: %s", try, outcome)
			}
		}
		h.Write("secret/key", "x")
		for _, script := range []string{"umount secret", "mount --bind . /tmp", "mount -o remount,rw .", "ip link set eth0 down", "nft add table inet t"} {
			h.Run(flags+"-r . --hide secret", "unshare", "-Urm", "sh", "-c", script).Fails()
		}
	})
}

func TestBinaryGrantHoldsInNestedNamespaces(t *testing.T) {
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		flags += h.OnlyFor("/usr/bin/curl")
		h.Sh(flags, "unshare -Urmpf curl -fsS web.example").Prints("hello from web.example")
		h.Sh(flags, "unshare -Urn curl -fsS web.example").Fails()
		// Only the command line prints denials.
		const forge = "cp /usr/bin/curl /tmp; unshare -Urm sh -c 'mount --bind /tmp/curl /usr/bin/curl && curl -fsS web.example'"
		h.Exec(harness.RunArgv(flags, []string{"sh", "-ec", forge})...).Fails().Says("not granted to")
		// PR_SET_MM_MAP_SIZE, which needs no privilege, stands for the whole of PR_SET_MM.
		const setMM = "import ctypes; print(ctypes.CDLL(None).prctl(35, 15, ctypes.byref(ctypes.c_int()), 0, 0))"
		h.Python(flags, setMM).Prints("-1")
	})
}
