package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/integration/internal/lab"
)

// Daemon runs a real server in the internet until the test ends, and waits for it
// to listen at address. It sees each path in files with that text instead. The
// result reads its log.
func (h *Host) Daemon(address string, files map[string]string, argv ...string) (log func() string) {
	h.Helper()
	dir := h.Folder()
	var script strings.Builder
	for path, text := range files {
		fmt.Fprintf(&script, "mount --bind %s %s\n", h.Write(dir+path, text), path)
	}
	output, err := os.Create(dir + "/log")
	h.Must(err)
	defer output.Close()
	log = func() string { return h.Read(output.Name()) }

	cmd := exec.Command("sh", append([]string{"-ec", script.String() + `exec "$@"`, "sh"}, argv...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, output, output
	// Its children and its shared memory end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWNS}
	h.Must(lab.InInternet(cmd.Start))
	h.ReapAtEnd(cmd)
	h.Eventually(func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err != nil {
			return fmt.Errorf("%s: %w\n%s", argv[0], err, log())
		}
		return conn.Close()
	})
	return log
}

func (h *Host) ReapAtEnd(cmd *exec.Cmd) {
	h.Cleanup(func() {
		// Both fail only because it is ending.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}
