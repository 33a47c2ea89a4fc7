//go:build integration

package integration

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/postern/postern/integration/internal/lab"
)

const dockerCapabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW " +
	"SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"

// dockerSpec is what `docker run --network host OPTIONS` gives runc. Its root is the folder "root".
func (h *host) dockerSpec(options []string, argv []string) *specs.Spec {
	inert := []string{"nosuid", "noexec", "nodev"}
	bind := func(path string) specs.Mount {
		return specs.Mount{Destination: path, Type: "bind", Source: path, Options: []string{"rbind"}}
	}
	spec := &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{Args: argv, Cwd: "/srv", Env: []string{"PATH=/usr/sbin:/usr/bin", "HOME=/root"}},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: inert},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: append(inert, "ro")},
			bind("/sys/fs/cgroup"), bind("/etc/resolv.conf"), bind("/etc/nsswitch.conf"), bind(lab.CABundle),
			bind(world.Postern), bind(h.path("binary.yaml")),
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: "mount"}, {Type: "pid"}, {Type: "ipc"}, {Type: "uts"}},
			MaskedPaths: strings.Fields(`/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys
				/proc/latency_stats /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware`),
			ReadonlyPaths: strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
		},
	}
	var capabilities []string
	for _, name := range strings.Fields(dockerCapabilities) {
		capabilities = append(capabilities, "CAP_"+name)
	}
	profile := "default.json"
	for _, option := range options {
		if name, ok := strings.CutPrefix(option, "--cap-add "); ok {
			capabilities = append(capabilities, "CAP_"+name)
		} else if file, ok := strings.CutPrefix(option, "--security-opt seccomp="); ok {
			profile = file
		} else if option == "--security-opt systempaths=unconfined" {
			spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = nil, nil
		} else if option != "--security-opt apparmor=unconfined" { // runc applies no profile unless it is given one
			h.Fatalf("this test does not know %s", option)
		}
	}
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities}
	var err error
	spec.Linux.Seccomp, err = moby.LoadProfile(h.read(profile), spec)
	h.must(err)
	return spec
}

// inContainer runs argv with runc, on an overlay of this machine's files. With the
// cgroups read-only and --rootless, runc leaves the machine's cgroups alone.
func (h *host) inContainer(options []string, argv ...string) outcome {
	h.Helper()
	config, err := json.Marshal(h.dockerSpec(options, argv))
	h.must(err)
	h.write("config.json", string(config))
	return h.exec("unshare", "--mount", "sh", "-ec", remountCgroups("ro")+`
		mkdir -p layers root; mount -t tmpfs none layers; mkdir -p layers/up/srv layers/work; chown nobody layers/up/srv
		mount -t overlay -o lowerdir=/,upperdir=layers/up,workdir=layers/work none root
		rm -rf root/run/postern root/run/netns
		exec runc --rootless true --root layers/state run "$0"`, rand.Text())
}

// dockerRecipe follows docs/hosts.md up to `docker run`, and returns its options and its command.
func (h *host) dockerRecipe() (options, argv []string) {
	page := h.examples("docs/hosts.md")
	at := slices.IndexFunc(page, func(e example) bool { return strings.Contains(e.text, "docker run") })
	before, flags, _ := strings.Cut(page[at].text, "docker run")
	flags, command, _ := strings.Cut(flags, "IMAGE postern")

	profile, err := json.Marshal(moby.DefaultProfile())
	h.must(err)
	h.write("default.json", string(profile))
	h.exec("sh", "-ec", before).exits(0)
	return regexp.MustCompile(`--\S+ \S+`).FindAllString(flags, -1), append([]string{world.Postern}, strings.Fields(command)...)
}

func TestTheDockerRecipeWorks(t *testing.T) {
	h := newHost(t)
	options, argv := h.dockerRecipe()
	h.onlyFor("/usr/bin/curl")
	h.inContainer(options, argv...).exits(0)

	const job = `curl -fsS https://web.example >page; cat page; ! curl -s other.example; ! curl -s ` + lab.Forbidden4 + `
		! bash -c ': </dev/tcp/web.example/443'`
	flags := "--user nobody -w . -p " + h.path("binary.yaml")
	h.inContainer(options, runArgv(flags, []string{"sh", "-ec", job})...).prints("hello from web.example").says("denied other.example")
	h.inContainer(options, world.Postern, "doctor", "--user", "nobody").exits(0).says("ok       --write", "ok       binary grants")
}

func TestDockersSystemPathsRuleOutRootPingAndLowPorts(t *testing.T) {
	h := newHost(t)
	options, _ := h.dockerRecipe()
	h.onlyFor("/usr/bin/curl")
	const unconfined = "--security-opt systempaths=unconfined"
	for _, c := range []struct {
		argv    []string
		failure string
	}{
		{runArgv("", []string{"true"}), unconfined},
		{runArgv("--user nobody", pythonArgv(`socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_ICMP)`)), "PermissionError"},
		{runArgv("--user nobody", pythonArgv(`socket.create_server(("", 80))`)), "PermissionError"},
	} {
		h.inContainer(options, c.argv...).says(c.failure)
		h.inContainer(append(options, unconfined), c.argv...).exits(0)
	}
}

func TestEachOptionOfTheDockerRecipeIsAskedFor(t *testing.T) {
	h := newHost(t)
	options, argv := h.dockerRecipe()
	h.onlyFor("/usr/bin/curl")
	for i, option := range options {
		remedy := option
		if strings.Contains(option, "apparmor") {
			continue
		} else if strings.Contains(option, "seccomp") {
			remedy = "seccomp profile that allows pivot_root"
		}
		h.inContainer(slices.Delete(slices.Clone(options), i, i+1), argv...).exits(125).says(remedy)
	}
}

func TestARefusalNamesTheCapabilityThatIsMissing(t *testing.T) {
	h := newHost(t)
	h.must(os.Chmod(h.dir, 0o777))
	needed := "SYS_ADMIN NET_ADMIN SYS_PTRACE NET_RAW NET_BIND_SERVICE SYS_CHROOT SETUID SETGID CHOWN DAC_OVERRIDE"
	with := func(capabilities, flags string) outcome {
		set := "-all,+" + strings.Join(strings.Fields(strings.ToLower(capabilities)), ",+")
		return h.exec(append([]string{"setpriv", "--bounding-set", set}, runArgv(flags+" -w "+rand.Text(), []string{"true"})...)...)
	}
	for _, flags := range []string{"", "--user nobody"} {
		with(needed+" KILL", flags).exits(0)
		for _, name := range strings.Fields(needed) {
			with(strings.Replace(needed, name, "KILL", 1), flags).exits(125).
				says("give postern CAP_" + name + "; for Docker: --cap-add " + name + "\n")
		}
	}
}
