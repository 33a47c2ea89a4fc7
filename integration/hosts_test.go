//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

func TestEveryCallerGetsTheSameConfinement(t *testing.T) {
	eachCaller(t, func(h *host) {
		owner := h.exec("stat", "-c", "%u:%g", ".").stdout
		h.sh("-w . -w new/folder --result result", `echo $(id -u):$(id -g); git init -q repo; git -C repo status >/dev/null; touch new/folder/f`).prints(owner)
		h.exec("sh", "-c", "stat -c %u:%g repo new new/folder/f result | uniq").prints(owner)
		h.sh("", `grep -cE '^(Cap...:\s0+|NoNewPrivs:\s1|Seccomp:\s2)$' /proc/self/status; whoami >/dev/null
			! cat /etc/shadow && ! touch /usr/x && ! touch /x && ! unshare -U true && ! cat /proc/1/environ && touch ~/mine`).prints("7")
		h.sh("-a web.example", "curl -s web.example; ! curl -s "+lab.Forbidden4).prints("hello from web.example")
	})
}

func TestUnderSudoFilesAreOpenedAsTheCaller(t *testing.T) {
	h := newHost(t)
	closed := h.folder()
	policy := h.write(closed+"/p.yaml", "")
	h.must(os.Chmod(closed, 0o700))
	flags := []string{"-p " + policy, "--ceiling " + policy, "-r " + policy, "-w " + closed + "/new", "--result " + closed + "/r", "--events " + closed + "/e"}
	h.underSudo()
	for _, flag := range flags {
		h.run(flag, "true").refused("PATH_NOT_FOUND")
	}
	h.exec("ls", closed).prints("p.yaml")
	h.env = nil
	for _, flag := range flags {
		h.run(flag, "true").exits(0)
	}
}

func TestUserFlag(t *testing.T) {
	h := newHost(t)
	h.sh("--user nobody -w out", "id -un; touch "+h.path("out/f")+" ~/f").prints("nobody")
	h.exec("stat", "-c", "%U", "out", "out/f").prints("nobody\nnobody")
	h.sh("--user 4242:4343", "id -u; id -G").prints("4242\n4343")
	h.sh("--user 4242:0 -w .", "touch /tmp/f; chmod g+s /tmp/f").fails()
	h.run("--user no-such-user", "true").refused("INVALID_VALUE").says("no-such-user")
	h.withoutRoot()
	h.run("--user 0", "true").refused("HOST_UNSUPPORTED").says("sudo")
}

func TestOrdinaryUsesOfScratchSpaceWork(t *testing.T) {
	eachCaller(t, func(h *host) {
		h.write("f", "under /tmp")
		h.sh("-w .", `mktemp -d >/dev/null; head -c 256000000 /dev/zero > /dev/shm/big; echo > /dev/stderr
			/usr/bin/python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))'; cat /dev/stdin f`).prints("3\nunder /tmp")
	})
}

func TestLinkedWorktreeNeedsTheMainGitFolder(t *testing.T) {
	h := newHost(t)
	h.exec("sh", "-ec", "git init -q main; cd main; git -c user.name=t -c user.email=t@example commit -qm one --allow-empty; git worktree add -q ../linked").exits(0)
	h.run("-w linked -C linked", "git", "log", "--format=%s").fails()
	h.run("-w linked -C linked -w main/.git", "git", "log", "--format=%s").prints("one")
}

func TestNothingOutlivesOrHoldsUpTheCommand(t *testing.T) {
	eachCaller(t, func(h *host) {
		before := processes()
		h.sh("", "sleep 600 & setsid sh -c 'trap \"\" TERM HUP; sleep 600' & echo done").prints("done")
		h.sh("--timeout 200ms --grace 100ms", "trap '' TERM; sleep 600 & kill -STOP $$").ends("timeout", 124)
		if after := processes(); len(after) != len(before) {
			h.Errorf("before %v, after %v", before, after)
		}
	})
}

func TestAStalledReaderStopsNeitherTimeoutNorSignalNorEvents(t *testing.T) {
	h := newHost(t)
	stalled := func(flags string, argv ...string) (wait func() int, signal func(os.Signal) error) {
		unread, pipe, err := os.Pipe()
		h.must(err)
		h.Cleanup(func() { unread.Close() })
		cmd := h.command(runArgv(flags, argv)...)
		cmd.Stdout, cmd.Stderr = pipe, pipe
		h.must(cmd.Start())
		pipe.Close()
		_, err = unread.Read(make([]byte, 1))
		h.must(err)
		return func() int { return h.status(cmd, cmd.Wait()) }, cmd.Process.Signal
	}
	wait, _ := stalled("--timeout 1s --events events", "sh", "-c", "yes & sleep .2; curl -s other.example; wait")
	if status, events := wait(), h.read("events"); status != 124 || !strings.Contains(events, `"denied"`) || !strings.Contains(events, `"ended"`) {
		t.Errorf("status %d, events %s", status, events)
	}
	wait, signal := stalled("", "yes")
	h.must(signal(syscall.SIGTERM))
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
			h := newHost(t)
			out := h.onOddHost(c.script, strings.Fields("run "+c.flags+" -- echo started")...).exits(125).says(c.remedy)
			out.expect(out.stdout == "", "no start")
			h.onOddHost(c.script, "doctor").exits(map[bool]int{true: 0, false: 1}[c.usable]).says(c.remedy)
			for _, way := range c.ways {
				script, flags := c.script+"\n"+way, c.flags
				if strings.HasPrefix(way, "--") {
					script, flags = c.script, c.flags+" "+way
				}
				h.onOddHost(script, strings.Fields("run "+flags+" -- echo started")...).prints("started")
			}
		})
	}
}

func TestWorkspaceOnOverlayfs(t *testing.T) {
	h := newHost(t)
	const overlay = "mkdir -p low up work w; chmod 777 up; echo old > low/f; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work none w; cd w"
	h.onOddHost(overlay, "run", "--user", "nobody", "-w", ".", "--", "cp", "f", "g").exits(0)
	h.onOddHost(overlay, "run", "-r", ".", "--", "cat", "g").prints("old")
	// Root's own writes need an idmapped mount, which a kernel may not offer here.
	if out := h.onOddHost(overlay, "run", "-w", ".", "--", "touch", "h"); out.status == 0 {
		h.exec("stat", "-c", "%u", "up/h").prints("0")
	} else {
		out.exits(125).says("idmapped", "--user")
	}
}

func TestManyMountsAndNamesDoNotStopARun(t *testing.T) {
	h := newHost(t)
	var names []string
	for n := range 500 {
		names = append(names, fmt.Sprintf("host%d.example", n))
	}
	h.write("p.yaml", "network: {grants: ["+strings.Join(names, ",")+"]}")
	const mounts = `mkdir m; mount -t tmpfs none m; mkdir m/0; mount --bind m/0 m/0
		for n in $(seq 9); do mkdir m/$n; mount --rbind m m/$n; done; test $(wc -l < /proc/self/mountinfo) -gt 1000`
	h.onOddHost(mounts, "run", "-p", "p.yaml", "--", "sh", "-c", "test $(wc -l < /proc/self/mountinfo) -lt 100").exits(0)
	if h.asked("host") {
		t.Error("names were resolved at the start")
	}
}

func TestDoctorOnAGoodHost(t *testing.T) {
	eachCaller(t, func(h *host) {
		h.postern("doctor").exits(0).says("ok       veth and nftables", "ok       sandbox and seccomp", "ok       resolver", "ok       --write",
			"ok       binary grants")
		h.postern("doctor", "--json").says(`"ok":true`)
		if h.asked("invalid") {
			h.Error("a name server was asked")
		}
	})
}
