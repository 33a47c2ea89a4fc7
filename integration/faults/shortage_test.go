//go:build integration

package faults

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// smallDisk mounts a small file system on a new folder. fill leaves no room on it.
func smallDisk(h *harness.Host) (dir string, fill, free func()) {
	dir = h.Folder()
	h.Must(syscall.Mount("small", dir, "tmpfs", 0, "size=1m,mode=755"))
	h.Cleanup(func() { h.Must(syscall.Unmount(dir, 0)) })
	return dir, func() { h.Exec("cp", "/dev/zero", dir+"/filler").Exits(1) }, func() { h.Must(os.Remove(dir + "/filler")) }
}

func TestAFullDiskGivesAClearError(t *testing.T) {
	const full = "no space left on device"
	t.Run("runtime folder", func(t *testing.T) {
		h := harness.New(t)
		for _, options := range []string{"size=4k", "nr_inodes=2", "nr_inodes=5", "nr_inodes=6", "nr_inodes=7"} {
			out := h.PosternAfter("mount -t tmpfs -o mode=755,"+options+" none /run; head -c 4096 /dev/zero > /run/filler",
				"run", "--", "echo", "started")
			out.Exits(125).Says(full, "/run", "free").Expect(out.Out == "", "no start")
		}
	})
	t.Run("result and events", func(t *testing.T) {
		h := harness.New(t)
		dir, fill, _ := smallDisk(h)
		fill()
		h.Postern("run", "--result", dir+"/out", "--", "true").Exits(125).Says(full, dir+"/out")
		h.Postern("run", "--events", dir+"/out", "--", "true").Exits(125).Says(full, dir+"/out")
	})
	t.Run("output", func(t *testing.T) {
		harness.New(t).Exec(append([]string{"sh", "-c", `exec "$@" >/dev/full`, "sh"},
			harness.RunArgv("", []string{"echo", "lost"})...)...).Exits(125).Says(full, "output")
	})
	t.Run("store", func(t *testing.T) {
		h := harness.New(t)
		dir, fill, free := smallDisk(h)
		h.Env = []string{"POSTERN_STORE=" + dir + "/store.db"}
		h.Install("settings: [N]\nstate: {path: /state/s}", "--setting", "N=old")
		h.Call("echo old > /state/s").Exits(0)
		live := h.Start("--installation "+harness.Installation, "sh", "-c", "echo ready; cat; echo new > /state/s")
		fill()
		live.Wait().Ends("failed", 125).Says("full", dir+"/store.db")
		h.Admin("set", harness.Installation, "--setting", "N=new").Exits(125).Says("full", dir+"/store.db")
		h.Call("echo new > /state/s").Ends("refused", 125).Says(full, dir+"/store.db") // it could not be recorded
		free()
		h.Call("echo $N; cat /state/s").Prints("old\nold")
	})
}

func TestADeadResolverGivesAClearError(t *testing.T) {
	h := harness.New(t)
	h.Silence()
	for _, server := range []string{lab.Other4, harness.Silent4} { // One refuses, and one says nothing.
		h.Replace("/etc/resolv.conf", "nameserver "+server+"\noptions timeout:1 attempts:1\n")
		h.Exec(harness.RunArgv("-a web.example", []string{"curl", "-s", "web.example"})...).Fails().
			Says("did not resolve", server, "/etc/resolv.conf")
		h.Curl("-a "+lab.Web4, lab.Web4).Prints("hello from " + lab.Web4)
	}
}

func TestALowDescriptorLimitGivesAClearError(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		limited := func(limit int, argv ...string) harness.Outcome {
			return h.Exec(append([]string{"prlimit", fmt.Sprint("--nofile=", limit)},
				harness.RunArgv("-a other.example:7 -w .", argv)...)...)
		}
		// With fewer than 8, the Go runtime itself cannot start.
		for limit := 8; limit < 64 && !h.Failed(); limit++ {
			if out := limited(limit, "echo", "started"); out.Exit != 0 {
				out.Exits(125).Says("ulimit -n").Expect(out.Out == "", "no start")
			}
		}
		// The command can hold more connections than postern, which needs two descriptors for each.
		out := limited(200, harness.PythonArgv(`
held = []
try:
    while True: held.append(socket.create_connection(("other.example", 7)))
except ConnectionRefusedError:
    held[0].send(b"a"); print(held[0].recv(1).decode())`)...).Prints("a")
		out.Expect(strings.Contains(out.Err, "ulimit -n"), "the remedy")
	})
}
