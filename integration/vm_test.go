//go:build integration && vm

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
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
func (h *host) session() string {
	h.Helper()
	dir := "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(h.read("/proc/self/cgroup"), "0::"))
	if ok, _ := filepath.Match(userSlice+"/session-*.scope", dir); !ok {
		h.Fatalf("want a login's cgroup on cgroup v2, got %s: use make test-vm", dir)
	}
	return dir
}

// asLoginUser is withoutRoot for the user that systemd knows.
func (h *host) asLoginUser() {
	runtimeDir := h.folder()
	h.exec("chown", "1000:1000", h.dir, runtimeDir).exits(0)
	h.user = &syscall.Credential{Uid: loginUser, Gid: loginUser}
	h.env = append(h.env, "XDG_RUNTIME_DIR="+runtimeDir, "HOME=/home/login")
}

// eachLogin runs test for the two callers that can set limits, with the caller's cgroup.
func eachLogin(t *testing.T, test func(h *host, own string)) {
	t.Run("sudo", func(t *testing.T) {
		h := newHost(t)
		h.underSudo()
		test(h, h.session())
	})
	t.Run("delegated", func(t *testing.T) {
		h := newHost(t)
		session := h.session()
		h.write(delegatedScope+"/cgroup.procs", "0")
		h.Cleanup(func() { h.write(session+"/cgroup.procs", "0") })
		h.asLoginUser()
		test(h, delegatedScope)
	})
}

func TestLoginSetsLimits(t *testing.T) {
	eachLogin(t, func(h *host, _ string) {
		h.sh("--memory 48MiB", "exec "+hog).ends("oom", 137)
		h.sh("--pids 10", forks).fails().says("fork")
		r := h.sh("--memory 256MiB --pids 100", hog+"; "+forks)
		r.prints("all started").expect(r.Usage.PeakMemoryBytes >= 100<<20, "a peak above 100 MiB, got %d", r.Usage.PeakMemoryBytes)

		run := h.start("--cpus 0.1", "sh", "-c", "echo ready; while :; do :; done")
		groups := cgroups(run.id)
		if len(groups) != 1 || !strings.HasPrefix(groups[0], userSlice+"/") {
			h.Fatalf("want one cgroup, under the limits of the user's slice, got %v", groups)
		}
		h.exec("cat", groups[0]+"/cpu.max").prints("10000 100000")
		h.eventually(func() error { return h.command("grep", "-q", "^nr_throttled [1-9]", groups[0]+"/cpu.stat").Run() })
	})
}

// The command leaves the caller's cgroup to get a limit, and must gain nothing by it.
func TestLoginKeepsItsOwnLimits(t *testing.T) {
	eachLogin(t, func(h *host, own string) {
		under := func(file, limit string, check func()) {
			old := h.read(own + "/" + file)
			defer h.write(own+"/"+file, old)
			h.write(own+"/"+file, limit)
			check()
		}
		under("memory.max", "90M", func() {
			h.sh("--memory 1GiB", "exec "+hog).ends("oom", 137)
			h.sh("--pids 100", "exec "+hog).ends("oom", 137)
		})
		under("pids.max", "70", func() { h.sh("--memory 1GiB", forks).fails().says("fork") })
		h.sh("--memory 1GiB", hog+"; "+forks).prints("all started")
	})
}

// inService makes a cgroup like a service's, and returns it with a script that enters it.
func (h *host) inService() (dir, enter string) {
	h.session()
	for _, ancestor := range []string{"/sys/fs/cgroup", filepath.Dir(userSlice), userSlice} {
		h.write(ancestor+"/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")
	}
	dir = userSlice + "/" + h.Name()
	h.must(os.Mkdir(dir, 0o755))
	h.Cleanup(func() { h.exec("find", dir, "-depth", "-type", "d", "-delete").exits(0) })
	return dir, "echo $$ >" + dir + "/cgroup.procs\n"
}

func TestLoginKeepsTheLimitsOfOtherControllers(t *testing.T) {
	h := newHost(t)
	service, enter := h.inService()
	disk := strings.TrimSpace(h.read("/sys/block/vda/dev"))
	h.write(service+"/io.max", disk+" wbps=50000000")
	h.write(service+"/cpuset.cpus", "0")
	const script = `mkfifo ready; "$0" run --pids 10 -- sh -c 'echo; exec sleep 1000' >ready & read -r _ <ready
		cat ` + userSlice + `/postern-*/postern-*/../cpuset.cpus ` + userSlice + `/postern-*/postern-*/../io.max; kill $!; wait`
	h.exec("sh", "-c", enter+script, world.Postern).prints("0\n" + disk + " rbps=max wbps=50000000 riops=max wiops=max")
	h.exec("find", userSlice, "-name", "postern-*").prints("")
}

func TestLoginBoundsTheSumOfItsRuns(t *testing.T) {
	h := newHost(t)
	h.underSudo()
	limit := h.session() + "/pids.max"
	defer h.write(limit, h.read(limit))
	h.write(limit, "150")
	first := h.start("--memory 1GiB", "sh", "-c", "for i in $(seq 80); do sleep 1000 & done; echo ready; wait")
	h.sh("--memory 1GiB", forks).fails().says("fork")
	first.signal(syscall.SIGTERM)
	first.end()
	h.sh("--memory 1GiB", forks).prints("all started")
	h.exec("find", userSlice, "-name", "postern-*").prints("")
}

func TestLoginKeepsCommandsInADelegatedService(t *testing.T) {
	h := newHost(t)
	service, enter := h.inService()
	recipe := regexp.MustCompile(`(?m)(^    .*\n)+`).FindString(h.read(h.checkout("docs/hosts.md")))
	out := h.exec("sh", "-ec", enter+recipe+`"$0" run --pids 10 --cpus 1 --memory 64MiB -- cat /proc/self/cgroup`, world.Postern)
	out.exits(0).says(fmt.Sprintf("0::%s/postern-", strings.TrimPrefix(service, "/sys/fs/cgroup")))
}

func TestKernelWithoutTCPDiagRefusesBinaryGrants(t *testing.T) {
	h := newHost(t)
	h.session() // Only the guest's modules may be unloaded.
	flags := h.onlyFor("/usr/bin/curl")
	block := h.write("/etc/modprobe.d/postern-test.conf", "install tcp_diag /bin/false\n")
	h.exec("modprobe", "-r", "tcp_diag").exits(0)
	h.curl(flags, "web.example").refused("HOST_UNSUPPORTED").says("modprobe -a inet_diag tcp_diag")
	h.curl("-a web.example", "web.example").exits(0)
	h.postern("doctor").exits(0).says("warning  binary grants", "CONFIG_INET_DIAG")

	h.must(os.Remove(block))
	h.exec("modprobe", "-a", "inet_diag", "tcp_diag").exits(0)
	h.curl(flags, "web.example").exits(0)
}

func TestLoginWithoutDelegationIsToldTheRemedy(t *testing.T) {
	h := newHost(t)
	h.session()
	h.asLoginUser()
	for _, limit := range []string{"--memory 64MiB", "--pids 10", "--cpus 1"} {
		r := h.run(limit, "echo", "started").refused("HOST_UNSUPPORTED")
		r.says("systemd-run --user --scope").expect(r.stdout == "", "no start")
	}
	h.run("", "echo", "started").prints("started")
}

func TestLoginLeavesNoCgroupAfterKill9(t *testing.T) {
	eachLogin(t, func(h *host, _ string) {
		run := h.start(everything, "sh", "-c", daemon+"echo ready; wait")
		groups := cgroups(run.id)
		if len(groups) != 1 {
			h.Fatalf("want one cgroup, got %v", groups)
		}
		run.signal(syscall.SIGKILL)
		run.end().exits(137)
		h.eventually(func() error { return h.command("grep", "-q", "^populated 0", groups[0]+"/cgroup.events").Run() })
		out := h.run("", "true").exits(0)
		_, err := os.Stat(groups[0])
		out.expect(os.IsNotExist(err), "%s to be gone, got %v", groups[0], err)
	})
}
