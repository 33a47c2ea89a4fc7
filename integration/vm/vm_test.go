//go:build integration && vm

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// These tests run only in the guest of `make test-vm`, where systemd has logged
// a user in. They start in that login's cgroup, and may change its limits.
const (
	loginUser = 1000
	userSlice = "/sys/fs/cgroup/user.slice/user-1000.slice"
	// What `systemd-run --user --scope` made.
	delegatedScope = userSlice + "/user@1000.service/app.slice/delegated.scope"

	hog   = "dd if=/dev/zero of=/dev/null bs=100M count=1"
	forks = "for i in $(seq 80); do sleep 1000 & done; echo all started"
)

// session returns the login's cgroup, which holds this process.
func session(h *harness.Host) string {
	h.Helper()
	dir := "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(h.Read("/proc/self/cgroup"), "0::"))
	if ok, _ := filepath.Match(userSlice+"/session-*.scope", dir); !ok {
		h.Fatalf("want a login's cgroup on cgroup v2, got %s: use make test-vm", dir)
	}
	return dir
}

// asLoginUser is withoutRoot for the user that systemd knows.
func asLoginUser(h *harness.Host) {
	runtimeDir := h.Folder()
	h.Exec("chown", "1000:1000", h.Dir, runtimeDir).Exits(0)
	h.User = &syscall.Credential{Uid: loginUser, Gid: loginUser}
	h.Env = append(h.Env, "XDG_RUNTIME_DIR="+runtimeDir, "HOME=/home/login")
}

// eachLogin runs test for the two callers that can set limits, with the caller's cgroup.
func eachLogin(t *testing.T, test func(h *harness.Host, own string)) {
	t.Run("sudo", func(t *testing.T) {
		h := harness.New(t)
		h.UnderSudo()
		test(h, session(h))
	})
	t.Run("delegated", func(t *testing.T) {
		h := harness.New(t)
		session := session(h)
		h.Write(delegatedScope+"/cgroup.procs", "0")
		h.Cleanup(func() { h.Write(session+"/cgroup.procs", "0") })
		asLoginUser(h)
		test(h, delegatedScope)
	})
}

func TestLoginSetsLimits(t *testing.T) {
	eachLogin(t, func(h *harness.Host, _ string) {
		h.Sh("--memory 48MiB", "exec "+hog).Ends("oom", 137)
		h.Sh("--pids 10", forks).Fails().Says("fork")
		r := h.Sh("--memory 256MiB --pids 100", hog+"; "+forks)
		r.Prints("all started").Expect(r.Usage.PeakMemoryBytes >= 100<<20, "a peak above 100 MiB, got %d", r.Usage.PeakMemoryBytes)

		run := h.Start("--cpus 0.1", "sh", "-c", "echo ready; while :; do :; done")
		groups := harness.Cgroups(run.ID)
		if len(groups) != 1 || !strings.HasPrefix(groups[0], userSlice+"/") {
			h.Fatalf("want one cgroup, under the limits of the user's slice, got %v", groups)
		}
		h.Exec("cat", groups[0]+"/cpu.max").Prints("10000 100000")
		h.Eventually(func() error { return h.Command("grep", "-q", "^nr_throttled [1-9]", groups[0]+"/cpu.stat").Run() })
	})
}

// The command leaves the caller's cgroup to get a limit, and must gain nothing by it.
func TestLoginKeepsItsOwnLimits(t *testing.T) {
	eachLogin(t, func(h *harness.Host, own string) {
		under := func(file, limit string, check func()) {
			old := h.Read(own + "/" + file)
			defer h.Write(own+"/"+file, old)
			h.Write(own+"/"+file, limit)
			check()
		}
		under("memory.max", "90M", func() {
			h.Sh("--memory 1GiB", "exec "+hog).Ends("oom", 137)
			h.Sh("--pids 100", "exec "+hog).Ends("oom", 137)
		})
		under("pids.max", "70", func() { h.Sh("--memory 1GiB", forks).Fails().Says("fork") })
		h.Sh("--memory 1GiB", hog+"; "+forks).Prints("all started")
	})
}

// inService makes a cgroup like a service's, and returns it with a script that enters it.
func inService(h *harness.Host) (dir, enter string) {
	session(h)
	for _, ancestor := range []string{"/sys/fs/cgroup", filepath.Dir(userSlice), userSlice} {
		h.Write(ancestor+"/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")
	}
	dir = userSlice + "/" + h.Name()
	h.Must(os.Mkdir(dir, 0o755))
	h.Cleanup(func() { h.Exec("find", dir, "-depth", "-type", "d", "-delete").Exits(0) })
	return dir, "echo $$ >" + dir + "/cgroup.procs\n"
}

func TestLoginKeepsTheLimitsOfOtherControllers(t *testing.T) {
	h := harness.New(t)
	service, enter := inService(h)
	disk := strings.TrimSpace(h.Read("/sys/block/vda/dev"))
	h.Write(service+"/io.max", disk+" wbps=50000000")
	h.Write(service+"/cpuset.cpus", "0")
	const script = `mkfifo ready; "$0" run --pids 10 -- sh -c 'echo; exec sleep 1000' >ready & read -r _ <ready
		cat ` + userSlice + `/postern-*/postern-*/../cpuset.cpus ` + userSlice + `/postern-*/postern-*/../io.max; kill $!; wait`
	h.Exec("sh", "-c", enter+script, harness.Lab.Postern).Prints("0\n" + disk + " rbps=max wbps=50000000 riops=max wiops=max")
	h.Exec("find", userSlice, "-name", "postern-*").Prints("")
}

func TestLoginBoundsTheSumOfItsRuns(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	limit := session(h) + "/pids.max"
	defer h.Write(limit, h.Read(limit))
	h.Write(limit, "150")
	first := h.Start("--memory 1GiB", "sh", "-c", "for i in $(seq 80); do sleep 1000 & done; echo ready; wait")
	h.Sh("--memory 1GiB", forks).Fails().Says("fork")
	first.Signal(syscall.SIGTERM)
	first.End()
	h.Sh("--memory 1GiB", forks).Prints("all started")
	h.Exec("find", userSlice, "-name", "postern-*").Prints("")
}

func TestLoginKeepsCommandsInADelegatedService(t *testing.T) {
	h := harness.New(t)
	service, enter := inService(h)
	recipe := regexp.MustCompile(`(?m)(^    .*\n)+`).FindString(h.Read(h.Checkout("docs/hosts.md")))
	out := h.Exec("sh", "-ec", enter+recipe+`"$0" run --pids 10 --cpus 1 --memory 64MiB -- cat /proc/self/cgroup`, harness.Lab.Postern)
	out.Exits(0).Says(fmt.Sprintf("0::%s/postern-", strings.TrimPrefix(service, "/sys/fs/cgroup")))
}

func TestKernelWithoutTCPDiagRefusesBinaryGrants(t *testing.T) {
	h := harness.New(t)
	session(h) // Only the guest's modules may be unloaded.
	flags := h.OnlyFor("/usr/bin/curl")
	block := h.Write("/etc/modprobe.d/postern-test.conf", "install tcp_diag /bin/false\n")
	h.Exec("modprobe", "-r", "tcp_diag").Exits(0)
	h.Curl(flags, "web.example").Refused("HOST_UNSUPPORTED").Says("modprobe -a inet_diag tcp_diag")
	h.Curl("-a web.example", "web.example").Exits(0)
	h.Postern("doctor").Exits(0).Says("warning  binary grants", "CONFIG_INET_DIAG")

	h.Must(os.Remove(block))
	h.Exec("modprobe", "-a", "inet_diag", "tcp_diag").Exits(0)
	h.Curl(flags, "web.example").Exits(0)
}

func TestLoginWithoutDelegationIsToldTheRemedy(t *testing.T) {
	h := harness.New(t)
	session(h)
	asLoginUser(h)
	for _, limit := range []string{"--memory 64MiB", "--pids 10", "--cpus 1"} {
		r := h.Run(limit, "echo", "started").Refused("HOST_UNSUPPORTED")
		r.Says("systemd-run --user --scope").Expect(r.Out == "", "no start")
	}
	h.Run("", "echo", "started").Prints("started")
}

func TestLoginLeavesNoCgroupAfterKill9(t *testing.T) {
	eachLogin(t, func(h *harness.Host, _ string) {
		run := h.Start(harness.AllResources, "sh", "-c", harness.DaemonScript+"echo ready; wait")
		groups := harness.Cgroups(run.ID)
		if len(groups) != 1 {
			h.Fatalf("want one cgroup, got %v", groups)
		}
		run.Signal(syscall.SIGKILL)
		run.End().Exits(137)
		h.Eventually(func() error { return h.Command("grep", "-q", "^populated 0", groups[0]+"/cgroup.events").Run() })
		out := h.Run("", "true").Exits(0)
		_, err := os.Stat(groups[0])
		out.Expect(os.IsNotExist(err), "%s to be gone, got %v", groups[0], err)
	})
}
