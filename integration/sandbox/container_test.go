//go:build integration

package sandbox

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

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

const dockerCapabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW " +
	"SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"

// dockerSpec is what `docker run --network host OPTIONS` gives runc. Its root is the folder "root".
func dockerSpec(h *harness.Host, options []string, argv []string) *specs.Spec {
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
			bind(harness.Lab.Postern), bind(h.Path("binary.yaml")),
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
	spec.Linux.Seccomp, err = moby.LoadProfile(h.Read(profile), spec)
	h.Must(err)
	return spec
}

// inContainer runs argv with runc, on an overlay of this machine's files. With the
// cgroups read-only and --rootless, runc leaves the machine's cgroups alone.
func inContainer(h *harness.Host, options []string, argv ...string) harness.Outcome {
	h.Helper()
	config, err := json.Marshal(dockerSpec(h, options, argv))
	h.Must(err)
	h.Write("config.json", string(config))
	return h.Exec("unshare", "--mount", "sh", "-ec", remountCgroups("ro")+`
		mkdir -p layers root; mount -t tmpfs none layers; mkdir -p layers/up/srv layers/work; chown nobody layers/up/srv
		mount -t overlay -o lowerdir=/,upperdir=layers/up,workdir=layers/work none root
		rm -rf root/run/postern root/run/netns
		exec runc --rootless true --root layers/state run "$0"`, rand.Text())
}

// dockerRecipe follows docs/hosts.md up to `docker run`, and returns its options and its command.
func dockerRecipe(h *harness.Host) (options, argv []string) {
	page := h.Examples("docs/hosts.md")
	at := slices.IndexFunc(page, func(e harness.Example) bool { return strings.Contains(e.Text, "docker run") })
	before, flags, _ := strings.Cut(page[at].Text, "docker run")
	flags, command, _ := strings.Cut(flags, "IMAGE postern")

	profile, err := json.Marshal(moby.DefaultProfile())
	h.Must(err)
	h.Write("default.json", string(profile))
	h.Exec("sh", "-ec", before).Exits(0)
	return regexp.MustCompile(`--\S+ \S+`).FindAllString(flags, -1), append([]string{harness.Lab.Postern}, strings.Fields(command)...)
}

func TestTheDockerRecipeWorks(t *testing.T) {
	h := harness.New(t)
	options, argv := dockerRecipe(h)
	h.OnlyFor("/usr/bin/curl")
	inContainer(h, options, argv...).Exits(0)

	const job = `curl -fsS https://web.example >page; cat page
		! curl -s other.example && ! curl -s ` + lab.Forbidden4 + ` && ! bash -c ': </dev/tcp/web.example/443'`
	flags := "--user nobody -w . -p " + h.Path("binary.yaml")
	inContainer(h, options, harness.RunArgv(flags, []string{"sh", "-ec", job})...).Prints("hello from web.example").
		Says("denied other.example")
	inContainer(h, options, harness.Lab.Postern, "doctor", "--user", "nobody").Exits(0).Says("ok       --write", "ok       binary grants")
}

func TestDockersSystemPathsRuleOutRootPingAndLowPorts(t *testing.T) {
	h := harness.New(t)
	options, _ := dockerRecipe(h)
	h.OnlyFor("/usr/bin/curl")
	const unconfined = "--security-opt systempaths=unconfined"
	for _, c := range []struct {
		argv    []string
		failure string
	}{
		{harness.RunArgv("", []string{"true"}), unconfined},
		{harness.RunArgv("--user nobody",
			harness.PythonArgv(`socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_ICMP)`)), "PermissionError"},
		{harness.RunArgv("--user nobody", harness.PythonArgv(`socket.create_server(("", 80))`)), "PermissionError"},
	} {
		inContainer(h, options, c.argv...).Says(c.failure)
		inContainer(h, append(options, unconfined), c.argv...).Exits(0)
	}
}

func TestEachOptionOfTheDockerRecipeIsAskedFor(t *testing.T) {
	h := harness.New(t)
	options, argv := dockerRecipe(h)
	h.OnlyFor("/usr/bin/curl")
	for i, option := range options {
		remedy := option
		if strings.Contains(option, "apparmor") {
			continue
		} else if strings.Contains(option, "seccomp") {
			remedy = "seccomp profile that allows pivot_root"
		}
		inContainer(h, slices.Delete(slices.Clone(options), i, i+1), argv...).Exits(125).Says(remedy)
	}
}

func TestARefusalNamesTheCapabilityThatIsMissing(t *testing.T) {
	h := harness.New(t)
	h.Must(os.Chmod(h.Dir, 0o777))
	needed := "SYS_ADMIN NET_ADMIN SYS_PTRACE NET_RAW NET_BIND_SERVICE SYS_CHROOT SETUID SETGID CHOWN DAC_OVERRIDE"
	with := func(capabilities, flags string) harness.Outcome {
		set := "-all,+" + strings.Join(strings.Fields(strings.ToLower(capabilities)), ",+")
		return h.Exec(append([]string{"setpriv", "--bounding-set", set}, harness.RunArgv(flags+" -w "+rand.Text(), []string{"true"})...)...)
	}
	for _, flags := range []string{"", "--user nobody"} {
		with(needed+" KILL", flags).Exits(0)
		for _, name := range strings.Fields(needed) {
			with(strings.Replace(needed, name, "KILL", 1), flags).Exits(125).
				Says("give postern CAP_" + name + "; for Docker: --cap-add " + name + "\n")
		}
	}
}
