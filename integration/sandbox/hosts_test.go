//go:build integration

package sandbox

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestEveryCallerGetsTheSameConfinement(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		owner := h.Exec("stat", "-c", "%u:%g", ".").Out
		h.Sh("-w . -w new/folder --result result",
			`echo $(id -u):$(id -g); git init -q repo; git -C repo status >/dev/null; touch new/folder/f`).Prints(owner)
		h.Exec("sh", "-c", "stat -c %u:%g repo new new/folder/f result | uniq").Prints(owner)
		h.Sh("", `grep -cE '^(Cap...:\s0+|NoNewPrivs:\s1|Seccomp:\s2)$' /proc/self/status; whoami >/dev/null
			! cat /etc/shadow && ! touch /usr/x && ! touch /x && ! unshare -U true && ! cat /proc/1/environ && touch ~/mine`).Prints("7")
		h.Sh("-a web.example", "curl -s web.example; ! curl -s "+lab.Forbidden4).Prints("hello from web.example")
	})
}

func TestUnderSudoFilesAreOpenedAsTheCaller(t *testing.T) {
	h := harness.New(t)
	closed := h.Folder()
	policy := h.Write(closed+"/p.yaml", "")
	h.Must(os.Chmod(closed, 0o700))
	flags := []string{"-p " + policy, "--ceiling " + policy, "-r " + policy, "-w " + closed + "/new",
		"--result " + closed + "/r", "--events " + closed + "/e"}
	h.UnderSudo()
	for _, flag := range flags {
		h.Run(flag, "true").Refused("PATH_NOT_FOUND")
	}
	h.Exec("ls", closed).Prints("p.yaml")
	h.Env = nil
	for _, flag := range flags {
		h.Run(flag, "true").Exits(0)
	}
}

func TestUserFlag(t *testing.T) {
	h := harness.New(t)
	h.Sh("--user nobody -w out", "id -un; touch "+h.Path("out/f")+" ~/f").Prints("nobody")
	h.Exec("stat", "-c", "%U", "out", "out/f").Prints("nobody\nnobody")
	h.Sh("--user 4242:4343", "id -u; id -G").Prints("4242\n4343")
	h.Sh("--user 4242:0 -w .", "touch /tmp/f; chmod 2755 /tmp/f; stat -c %a /tmp/f").Prints("755")
	h.Run("--user no-such-user", "true").Refused("INVALID_VALUE").Says("no-such-user")
	h.WithoutRoot()
	h.Run("--user 0", "true").Refused("HOST_UNSUPPORTED").Says("sudo")
}

func TestOrdinaryUsesOfScratchSpaceWork(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Write("f", "under /tmp")
		h.Sh("-w .", `mktemp -d >/dev/null; head -c 256000000 /dev/zero > /dev/shm/big; echo > /dev/stderr
			/usr/bin/python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))'; cat /dev/stdin f`).
			Prints("3\nunder /tmp")
	})
}

func TestLinkedWorktreeNeedsTheMainGitFolder(t *testing.T) {
	h := harness.New(t)
	h.Exec("sh", "-ec", "git init -q main; cd main; git -c user.name=t -c user.email=t@example commit -qm one --allow-empty; "+
		"git worktree add -q ../linked").Exits(0)
	h.Run("-w linked -C linked", "git", "log", "--format=%s").Fails()
	h.Run("-w linked -C linked -w main/.git", "git", "log", "--format=%s").Prints("one")
}

func TestNothingOutlivesOrHoldsUpTheCommand(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		before := harness.Processes()
		h.Sh("", "sleep 600 & setsid sh -c 'trap \"\" TERM HUP; sleep 600' & echo done").Prints("done")
		h.Sh("--timeout 200ms --grace 100ms", "trap '' TERM; sleep 600 & kill -STOP $$").Ends("timeout", 124)
		if after := harness.Processes(); len(after) != len(before) {
			h.Errorf("before %v, after %v", before, after)
		}
	})
}

func TestAStalledReaderStopsNeitherTimeoutNorSignalNorEvents(t *testing.T) {
	h := harness.New(t)
	stalled := func(flags string, argv ...string) (wait func() int, signal func(os.Signal) error) {
		unread, pipe, err := os.Pipe()
		h.Must(err)
		h.Cleanup(func() { unread.Close() })
		cmd := h.Command(harness.RunArgv(flags, argv)...)
		cmd.Stdout, cmd.Stderr = pipe, pipe
		h.Must(cmd.Start())
		pipe.Close()
		_, err = unread.Read(make([]byte, 1))
		h.Must(err)
		return func() int { return h.Status(cmd, cmd.Wait()) }, cmd.Process.Signal
	}
	wait, _ := stalled("--timeout 1s --events events", "sh", "-c", "yes & sleep .2; curl -s other.example; wait")
	if status, events := wait(), h.Read("events"); status != 124 || !strings.Contains(events, `"denied"`) ||
		!strings.Contains(events, `"ended"`) {
		t.Errorf("status %d, events %s", status, events)
	}
	wait, signal := stalled("", "yes")
	h.Must(signal(syscall.SIGTERM))
	if status := wait(); status != 143 {
		t.Errorf("status %d", status)
	}
}

// remountCgroups is a script for a mount namespace of the test's own. mode is "ro" or "rw".
func remountCgroups(mode string) string {
	return `for m in $(awk '$3 ~ /^cgroup/ {print $2}' /proc/mounts); do mount -o remount,bind,` + mode + " $m; done\n"
}

func TestAHostThatCannotEnforceIsRefusedWithTheRemedy(t *testing.T) {
	// A user namespace of the test's own has limits that it may lower.
	const noUserNamespaces = `cat > lower <<-'END'
		#!/usr/bin/python3
		import ctypes, os, sys
		ready, go = os.pipe(), os.pipe()
		if (child := os.fork()) == 0:
		    ctypes.CDLL(None).unshare(0x10020000); os.write(ready[1], b"."); os.read(go[0], 1)
		    open("/proc/sys/user/max_user_namespaces", "w").write(os.getenv("MOST", "0")); os.system("mount -t tmpfs -o mode=755 none /run")
		    os.setuid(int(sys.argv[1])); os.execv(sys.argv[2], sys.argv[2:])
		os.read(ready[0], 1)
		for ids in "uid", "gid": open(f"/proc/{child}/{ids}_map", "w").write("0 0 65536")
		os.write(go[1], b"."); sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
		END
		chmod +x lower; `
	const (
		asRoot      = noUserNamespaces + `wrap="./lower 0"`
		withoutRoot = noUserNamespaces + `mount -t tmpfs none /var/tmp; export XDG_RUNTIME_DIR=/var/tmp
			chown 4242 /var/tmp; chmod 700 /var/tmp; wrap="./lower 4242"`
		// Each way to follow a remedy is flags, or else a further line of the script.
		raise, sudo, user = "export MOST=9", "export SUDO_UID=4242 SUDO_GID=4242", "--user nobody"
	)
	for name, c := range map[string]struct {
		script, flags, remedy string
		usable                bool
		ways                  []string
	}{
		"no CAP_NET_ADMIN":       {`wrap="setpriv --bounding-set=-net_admin"`, "", "CAP_NET_ADMIN", false, nil},
		"unprivileged container": {`wrap="setpriv --bounding-set=-net_admin,-sys_admin"`, "", "--cap-add SYS_ADMIN", false, nil},
		"no user namespaces":     {asRoot, "", "user.max_user_namespaces", false, []string{raise, sudo, user}},
		"the same without root":  {withoutRoot, "", "user.max_user_namespaces", false, []string{raise}},
		"masked /proc":           {"mount --bind /dev/null /proc/meminfo", "", "systempaths=unconfined", false, []string{user}},
		"read-only /run":         {"mount -t tmpfs -o ro none /run", "", "writable runtime folder", false, nil},
		"read-only cgroups":      {remountCgroups("ro"), "--pids 9", "read-only", true, []string{remountCgroups("rw")}},
		"no idmapped mounts":     {"mount -t ramfs none . ; cd $PWD", "-w .", "--user", true, []string{user}},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			out := h.PosternAfter(c.script, strings.Fields("run "+c.flags+" -- echo started")...).Exits(125).Says(c.remedy)
			out.Expect(out.Out == "", "no start")
			h.PosternAfter(c.script, "doctor").Exits(map[bool]int{true: 0, false: 1}[c.usable]).Says(c.remedy)
			for _, way := range c.ways {
				script, flags := c.script+"\n"+way, c.flags
				if strings.HasPrefix(way, "--") {
					script, flags = c.script, c.flags+" "+way
				}
				h.PosternAfter(script, strings.Fields("run "+flags+" -- echo started")...).Prints("started")
			}
		})
	}
}

func TestWorkspaceOnOverlayfs(t *testing.T) {
	h := harness.New(t)
	const overlay = "mkdir -p low up work w; chmod 777 up; echo old > low/f; " +
		"mount -t overlay -o lowerdir=low,upperdir=up,workdir=work none w; cd w"
	h.PosternAfter(overlay, "run", "--user", "nobody", "-w", ".", "--", "cp", "f", "g").Exits(0)
	h.PosternAfter(overlay, "run", "-r", ".", "--", "cat", "g").Prints("old")
	// Root's own writes need an idmapped mount, which a kernel may not offer here.
	if out := h.PosternAfter(overlay, "run", "-w", ".", "--", "touch", "h"); out.Exit == 0 {
		h.Exec("stat", "-c", "%u", "up/h").Prints("0")
	} else {
		out.Exits(125).Says("idmapped", "--user")
	}
}

func TestManyMountsAndNamesDoNotStopARun(t *testing.T) {
	h := harness.New(t)
	var names []string
	for n := range 500 {
		names = append(names, fmt.Sprintf("host%d.example", n))
	}
	h.Write("p.yaml", "network: {grants: ["+strings.Join(names, ",")+"]}")
	const mounts = `mkdir m; mount -t tmpfs none m; mkdir m/0; mount --bind m/0 m/0
		for n in $(seq 9); do mkdir m/$n; mount --rbind m m/$n; done; test $(wc -l < /proc/self/mountinfo) -gt 1000`
	h.PosternAfter(mounts, "run", "-p", "p.yaml", "--", "sh", "-c", "test $(wc -l < /proc/self/mountinfo) -lt 100").Exits(0)
	if h.Asked("host") {
		t.Error("names were resolved at the start")
	}
}

func TestDoctorOnAGoodHost(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Postern("doctor").Exits(0).
			Says("ok       veth and nftables", "ok       sandbox and seccomp", "ok       resolver", "ok       --write",
				"ok       binary grants")
		h.Postern("doctor", "--json").Says(`"ok":true`)
		listed := h.Postern("ps", "--all").Exits(0)
		listed.Expect(!strings.Contains(listed.Out, "doctor-"), "none of doctor's runs")
		if h.Asked("invalid") {
			h.Error("a name server was asked")
		}
	})
}
