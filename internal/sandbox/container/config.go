package container

import (
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

// config is libcontainer's part: the namespaces, /proc, the terminals,
// and the loss of privilege. The stage has built the rest of the root by then.
func config(spec Spec) configs.Config {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	config := configs.Config{
		Rootfs: spec.Root.Dir, Readonlyfs: true, RootPropagation: unix.MS_REC | unix.MS_PRIVATE,
		Hostname: spec.Hostname, Umask: &spec.Umask,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWNET, Path: spec.NetNamespace},
			{Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWIPC}, {Type: configs.NEWUTS},
		},
		Mounts: []*configs.Mount{
			{Source: "proc", Destination: "/proc", Device: "proc", Flags: inert | unix.MS_NODEV},
			{Source: "devpts", Destination: "/dev/pts", Device: "devpts", Flags: inert, Data: "newinstance,ptmxmode=0666,mode=0620,max=256"},
		},
		// The command is never the host's root, so file modes protect most of /proc.
		// /proc/sys and /proc/keys grant access by the user's id, and need more.
		ReadonlyPaths: []string{"/proc/sys"},
		// Interrupt counts would show when keys are pressed on the host.
		MaskPaths: []string{"/proc/keys", "/proc/interrupts"},
		// Nil would keep every capability.
		Capabilities: &configs.Capabilities{}, NoNewPrivileges: true,
		// Keyrings count against a host-wide quota, and seccomp refuses them anyway.
		NoNewKeyring: true,
	}
	if spec.User.Mode != Direct {
		config.Namespaces.Add(configs.NEWUSER, spec.UserNamespace)
		config.UIDMappings, config.GIDMappings = spec.User.uids, spec.User.gids
	}
	if spec.User.Mode == Rootless {
		config.RootlessEUID, config.RootlessCgroups = true, true
		// PID 1 needs this to map uid 0 into its second user namespace, and then drops it.
		setfcap := []string{"CAP_SETFCAP"}
		config.Capabilities = &configs.Capabilities{Bounding: setfcap, Permitted: setfcap, Effective: setfcap}
	}
	if spec.ForeignRoot {
		config.Capabilities = withPivot(config.Capabilities)
	}
	return config
}
