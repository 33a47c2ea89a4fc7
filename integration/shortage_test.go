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

// smallDisk mounts a small file system on a new folder. fill leaves no room on it.
func (h *host) smallDisk() (dir string, fill, free func()) {
	dir = h.folder()
	h.must(syscall.Mount("small", dir, "tmpfs", 0, "size=1m,mode=755"))
	h.Cleanup(func() { h.must(syscall.Unmount(dir, 0)) })
	return dir, func() { h.exec("cp", "/dev/zero", dir+"/filler").exits(1) }, func() { h.must(os.Remove(dir + "/filler")) }
}

func TestAFullDiskGivesAClearError(t *testing.T) {
	const full = "no space left on device"
	t.Run("runtime folder", func(t *testing.T) {
		h := newHost(t)
		for _, options := range []string{"size=4k", "nr_inodes=2", "nr_inodes=5", "nr_inodes=6", "nr_inodes=7"} {
			out := h.onOddHost("mount -t tmpfs -o mode=755,"+options+" none /run; head -c 4096 /dev/zero > /run/filler", "run", "--", "echo", "started")
			out.exits(125).says(full, "/run", "free").expect(out.stdout == "", "no start")
		}
	})
	t.Run("result and events", func(t *testing.T) {
		h := newHost(t)
		dir, fill, _ := h.smallDisk()
		fill()
		h.postern("run", "--result", dir+"/out", "--", "true").exits(125).says(full, dir+"/out")
		h.postern("run", "--events", dir+"/out", "--", "true").exits(0).says("warning", full, dir+"/out")
	})
	t.Run("output", func(t *testing.T) {
		newHost(t).exec(append([]string{"sh", "-c", `exec "$@" >/dev/full`, "sh"}, runArgv("", []string{"echo", "lost"})...)...).exits(125).says(full, "output")
	})
	t.Run("store", func(t *testing.T) {
		h := newHost(t)
		dir, fill, free := h.smallDisk()
		h.env = []string{"POSTERN_STORE=" + dir + "/store.db"}
		h.install("settings: [N]\nstate: {path: /state/s}", "--setting", "N=old")
		h.call("echo old > /state/s").exits(0)
		fill()
		h.admin("set", tool, "--setting", "N=new").exits(125).says("full", dir+"/store.db")
		h.call("echo new > /state/s").ends("failed", 125).says("full", dir+"/store.db")
		free()
		h.call("echo $N; cat /state/s").prints("old\nold")
	})
}

func TestADeadResolverGivesAClearError(t *testing.T) {
	h := newHost(t)
	h.silence()
	for _, server := range []string{lab.Other4, silent4} { // One refuses, and one says nothing.
		h.replace("/etc/resolv.conf", "nameserver "+server+"\noptions timeout:1 attempts:1\n")
		h.exec(runArgv("-a web.example", []string{"curl", "-s", "web.example"})...).fails().says("did not resolve", server, "/etc/resolv.conf")
		h.curl("-a "+lab.Web4, lab.Web4).prints("hello from " + lab.Web4)
	}
}

func TestALowDescriptorLimitGivesAClearError(t *testing.T) {
	eachCaller(t, func(h *host) {
		limited := func(limit int, argv ...string) outcome {
			return h.exec(append([]string{"prlimit", fmt.Sprint("--nofile=", limit)}, runArgv("-a other.example:7 -w .", argv)...)...)
		}
		// With fewer than 8, the Go runtime itself cannot start.
		for limit := 8; limit < 64 && !h.Failed(); limit++ {
			if out := limited(limit, "echo", "started"); out.status != 0 {
				out.exits(125).says("ulimit -n").expect(out.stdout == "", "no start")
			}
		}
		// The command can hold more connections than postern, which needs two descriptors for each.
		out := limited(200, pythonArgv(`
held = []
try:
    while True: held.append(socket.create_connection(("other.example", 7)))
except ConnectionRefusedError:
    held[0].send(b"a"); print(held[0].recv(1).decode())`)...).prints("a")
		out.expect(strings.Contains(out.stderr, "ulimit -n"), "the remedy")
	})
}
