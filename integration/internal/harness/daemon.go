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

// The address of [Host.UpstreamProxy], and the password of its user "ci".
const (
	ProxyAddress  = "203.0.113.88"
	ProxyPassword = "opens-the-proxy"
)

// UpstreamProxy runs tinyproxy on port 8888, and returns it as a value of --upstream-proxy.
// It keeps the name server that the host has now.
func (h *Host) UpstreamProxy() (url string, log func() string) {
	h.Helper()
	config := h.Write(h.Folder()+"/tinyproxy.conf",
		"Listen "+ProxyAddress+"\nPort 8888\nMaxClients 50\nTimeout 60\nLogLevel Connect\nBasicAuth ci "+ProxyPassword+"\n")
	log = h.Daemon(ProxyAddress+":8888", map[string]string{"/etc/resolv.conf": h.Read("/etc/resolv.conf")},
		"stdbuf", "-oL", "tinyproxy", "-d", "-c", config)
	return "http://ci:" + ProxyPassword + "@" + ProxyAddress + ":8888", log
}

func (h *Host) ReapAtEnd(cmd *exec.Cmd) {
	h.Cleanup(func() {
		// Both fail only because it is ending.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}
