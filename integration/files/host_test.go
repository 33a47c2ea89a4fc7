//go:build integration

package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/internal/sandbox/cgroup"
)

// readMemoryLimit reads where a script would, on either cgroup version.
const readMemoryLimit = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes"

func TestSysHasTheProcessorsAndNothingElse(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const topology = "lscpu --parse; nproc --all; getconf _NPROCESSORS_ONLN"
		h.Sh("", topology).Prints(h.Exec("sh", "-c", topology).Exits(0).Out)
		h.Sh("", `find /sys \( -path /sys/fs -o -name cpu -o -name node -o -name transparent_hugepage \) -prune -o -print |
			grep -vxE '/sys(/devices(/system)?|/kernel(/mm)?)?' || :`).Prints("")
	})
}

// expectLimits has the JVM and Node report a limit of 256 MiB, and the JVM one processor.
func expectLimits(h *harness.Host, run func(script string) harness.Outcome) {
	h.Helper()
	run(readMemoryLimit).Prints("268435456")
	run("node -p 'process.constrainedMemory()'").Prints("268435456")
	run("java -XX:MaxRAMPercentage=50 -Xlog:gc+init -version").Says("Heap Max Capacity: 128M", " 1 available")
}

func TestRuntimesSeeTheRunsLimits(t *testing.T) {
	h := harness.New(t)
	run := func(script string) harness.Outcome {
		return h.PosternAfter("umask 077", "run", "--memory", "256MiB", "--cpus", "1", "--", "sh", "-c", script)
	}
	expectLimits(h, run)
	h.UnderSudo()
	expectLimits(h, run)
}

// joinLimitedCgroup returns a script that moves the shell to a new cgroup with these limits.
func joinLimitedCgroup(h *harness.Host, limits cgroup.Limits) (script string) {
	group, err := cgroup.Plan("test-"+harness.NewID(), limits)
	h.Must(err)
	joins, err := group.Create()
	h.Must(err)
	h.Cleanup(func() { h.Must(cgroup.Remove(group.Dirs())) })
	for _, join := range joins {
		script += "echo 0 >" + join.Name() + "\n"
		join.Close()
	}
	return script
}

func TestRuntimesSeeInheritedLimits(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		join := joinLimitedCgroup(h, cgroup.Limits{Memory: 256 << 20, CPUs: 1})
		if h.User != nil {
			h.User, join = nil, join+"wrap='setpriv --reuid 4242 --regid 4242 --clear-groups'"
		}
		run := func(script string) harness.Outcome { return h.PosternAfter(join, "run", "--", "sh", "-c", script) }
		expectLimits(h, run)
		// The caller's cgroup has other processes in it.
		run("find /sys/fs/cgroup -name cgroup.procs").Prints("")
	})
}

func TestTheTighterLimitIsShown(t *testing.T) {
	h := harness.New(t)
	join := joinLimitedCgroup(h, cgroup.Limits{Memory: 256 << 20})
	h.PosternAfter(join, "run", "--memory", "1GiB", "--", "sh", "-c", readMemoryLimit).Prints("268435456")
	h.PosternAfter(join, "run", "--memory", "128MiB", "--", "sh", "-c", readMemoryLimit).Prints("134217728")
}

func TestCommandCannotChangeItsCgroup(t *testing.T) {
	h := harness.New(t)
	r := h.Python("--memory 256MiB --pids 50", `
lists = 0
for folder, _, files in os.walk("/sys/fs/cgroup"):
    lists += "cgroup.procs" in files
    for path in [folder] + [folder + "/" + name for name in files]:
        if not os.statvfs(path).f_flag & os.ST_RDONLY:
            print(path, "is writable")
print(1 <= lists <= 2)`).Ends("exited", 0)
	r.Prints("True")
	if left := harness.Cgroups(r.ID); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestPolicyOverrulesTheViewOfLimits(t *testing.T) {
	h := harness.New(t)
	h.Sh("--memory 256MiB --hide /sys", "test -e /sys").Exits(1)
	h.Sh("--memory 256MiB --read /sys", "ls /sys/fs/cgroup").Prints(h.Exec("ls", "/sys/fs/cgroup").Out)
}

func TestPackageDatabaseIsReadable(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Run("", "dpkg-query", "--show", "--showformat=${Package}", "bash").Prints("bash")
		h.Run("--hide /var/lib", "test", "-e", "/var/lib/dpkg").Exits(1)
	})
}

func TestTrustStoreInVarLib(t *testing.T) {
	h := harness.New(t)
	h.Write("lib/ca-certificates/ca-bundle.pem", h.Read("/etc/ssl/certs/ca-certificates.crt"))
	h.Write("lib/service/key", "private")
	h.Must(os.Mkdir(h.Path("certs"), 0o755))
	for name, target := range map[string]string{"ca-certificates.crt": "ca-certificates/ca-bundle.pem", "key": "service/key"} {
		h.Must(os.Symlink("/var/lib/"+target, filepath.Join(h.Path("certs"), name)))
	}
	h.PosternAfter("mount --bind lib /var/lib; mount --bind certs /etc/ssl/certs; grep -q private /etc/ssl/certs/key",
		"run", "-a", "web.example", "--", "sh", "-c", "curl -sS https://web.example; ! test -e /etc/ssl/certs/key").
		Prints("hello from web.example")
}

// The host here is a new root with the machine's folders, and a store and a system profile as NixOS has them.
func TestNixStoreAndSystemProfile(t *testing.T) {
	h := harness.New(t)
	h.Must(os.Chmod(h.Write("nix/store/a-system/sw/bin/greet", "#!/bin/sh\necho hello"), 0o755))
	h.Write("nix/var/nix/daemon-socket/socket", "")
	script := strings.Join([]string{
		"root=" + h.Folder(), `mount -t tmpfs -o mode=755 root "$root"`, `cp -a nix "$root"`,
		`for d in /*; do
			if [ -L "$d" ]; then cp -P "$d" "$root"
			elif [ -d "$d" ] && [ "$d" != /nix ]; then mkdir "$root$d"; mount --rbind "$d" "$root$d"; fi
		done`,
		`cd "$root"; mkdir old; pivot_root . old; cd /`,
		"mount -t tmpfs -o mode=755 run /run; ln -s /nix/store/a-system /run/current-system",
		"PATH=/run/current-system/sw/bin:$PATH",
	}, "\n")
	h.PosternAfter(script, "run", "--", "sh", "-c", "greet; ! test -e /nix/var/nix/daemon-socket").Prints("hello")
}
