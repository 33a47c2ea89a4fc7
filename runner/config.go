package runner

import (
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/boundary"
)

// containerConfig is libcontainer's part: the namespaces, /proc, the terminals,
// and the loss of privilege. The stage has built the rest of the root by then.
func (r *run) containerConfig(network *boundary.Boundary) configs.Config {
	userns, netns := network.Namespaces()
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	config := configs.Config{
		Rootfs: r.entry.Dir, Readonlyfs: true, RootPropagation: unix.MS_REC | unix.MS_PRIVATE,
		Hostname: hostname, Umask: &r.caller.Umask,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWNET, Path: netns},
			{Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWIPC}, {Type: configs.NEWUTS},
		},
		Mounts: []*configs.Mount{
			{Source: "proc", Destination: "/proc", Device: "proc", Flags: inert | unix.MS_NODEV},
			{Source: "devpts", Destination: "/dev/pts", Device: "devpts", Flags: inert, Data: "newinstance,ptmxmode=0666,mode=0620,max=256"},
		},
		// The command is never the host's root, so /proc's own modes keep it out
		// of the rest. /proc/sys and /proc/keys answer to the user's id.
		ReadonlyPaths: []string{"/proc/sys"},
		// Interrupt counts would show when keys are pressed on the host.
		MaskPaths: []string{"/proc/keys", "/proc/interrupts"},
		// Nil would keep every capability.
		Capabilities: &configs.Capabilities{}, NoNewPrivileges: true,
		// Keyrings count against a host-wide quota, and seccomp refuses them anyway.
		NoNewKeyring: true,
		// Rootless is what lets a container go without the cgroups that it lacks.
		Cgroups: &cgroups.Cgroup{Name: "postern-" + r.id, Rootless: true, Resources: &cgroups.Resources{}},
	}
	if r.who.mode != direct {
		config.Namespaces.Add(configs.NEWUSER, userns)
		config.UIDMappings, config.GIDMappings = r.who.uids, r.who.gids
	}
	if r.who.mode == rootless {
		config.RootlessEUID, config.RootlessCgroups = true, true
		// PID 1 needs it to map this namespace's root into the next, and then drops it.
		setfcap := []string{"CAP_SETFCAP"}
		config.Capabilities = &configs.Capabilities{Bounding: setfcap, Permitted: setfcap, Effective: setfcap}
	}
	return config
}

// noCgroups names, for either version, a cgroup that does not and cannot exist.
// An empty map would mean the default ones.
func noCgroups() map[string]string {
	if cgroups.IsCgroup2UnifiedMode() {
		return map[string]string{"": "/proc/no-cgroup"}
	}
	return map[string]string{"none": "/proc/no-cgroup"}
}
