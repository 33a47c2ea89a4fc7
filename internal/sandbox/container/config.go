package container

import (
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

// config is libcontainer's part: the namespaces, the pivot, the masks and the loss
// of privilege. The stage has built the root by then.
func (l *launch) config() configs.Config {
	config := configs.Config{
		Rootfs: l.Dir, Readonlyfs: true, RootPropagation: unix.MS_REC | unix.MS_PRIVATE,
		Hostname: l.Hostname, Umask: &l.Umask,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWNET, Path: l.netNamespace},
			{Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWIPC}, {Type: configs.NEWUTS},
		},
		Mounts: keepDev(l.Dir),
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
	if l.user.Mode == MappedRoot {
		config.Namespaces.Add(configs.NEWUSER, "")
		config.UIDMappings, config.GIDMappings = l.user.uids, l.user.gids
	}
	if l.user.Mode == Rootless { // The stage inherits the helper's user namespace.
		config.RootlessEUID, config.RootlessCgroups = true, true
		// PID 1 needs this to map uid 0 into its second user namespace, and then drops it.
		setfcap := []string{"CAP_SETFCAP"}
		config.Capabilities = &configs.Capabilities{Bounding: setfcap, Permitted: setfcap, Effective: setfcap}
	}
	if l.ForeignRoot {
		config.Capabilities = withPivot(config.Capabilities)
	}
	return config
}
