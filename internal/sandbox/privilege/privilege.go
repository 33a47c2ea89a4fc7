// Package privilege names the capabilities that postern needs as root and lacks.
// It only explains a failure: some runs work without one or another of them.
package privilege

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Missing is a list of capabilities, by their names without "CAP_".
type Missing []string

// Find returns what this process lacks. That is nothing for a user other than
// root, who gets all capabilities in a user namespace.
func Find() Missing {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if os.Geteuid() != 0 || unix.Capget(&header, &sets[0]) != nil {
		return nil
	}
	return missingFrom(sets[0].Effective)
}

// missingFrom takes capabilities 0 to 31 as a bit mask.
func missingFrom(effective uint32) (missing Missing) {
	for _, needed := range []struct {
		bit  int
		name string
	}{
		{unix.CAP_SYS_ADMIN, "SYS_ADMIN"},               // namespaces and mounts
		{unix.CAP_NET_ADMIN, "NET_ADMIN"},               // the veth link and nftables
		{unix.CAP_SYS_PTRACE, "SYS_PTRACE"},             // libcontainer opens /proc/PID/ns/mnt of a non-dumpable process
		{unix.CAP_NET_RAW, "NET_RAW"},                   // the gateway's raw sockets
		{unix.CAP_NET_BIND_SERVICE, "NET_BIND_SERVICE"}, // the resolver's port
		{unix.CAP_SYS_CHROOT, "SYS_CHROOT"},             // setns into a mount namespace
		{unix.CAP_SETUID, "SETUID"},
		{unix.CAP_SETGID, "SETGID"},
		{unix.CAP_CHOWN, "CHOWN"},               // the command's pipes and new folders
		{unix.CAP_DAC_OVERRIDE, "DAC_OVERRIDE"}, // files that the command's user owns
		{unix.CAP_KILL, "KILL"},                 // the sandbox runs as another user
	} {
		if effective&(1<<needed.bit) == 0 {
			missing = append(missing, needed.name)
		}
	}
	return missing
}

// Hint names the capabilities, and the flags that add them to a container.
func (m Missing) Hint() string {
	return "give postern CAP_" + strings.Join(m, ", CAP_") + "; for Docker: --cap-add " + strings.Join(m, " --cap-add ")
}

// Remedy returns a hint if missing capabilities can explain an error, or else "".
// It goes by the text, which is all that another process's error consists of.
func Remedy(message string) string {
	refused := strings.Contains(message, unix.EPERM.Error()) || strings.Contains(message, unix.EACCES.Error()) ||
		// libcontainer looks for newuidmap when it may not write an id map itself.
		strings.Contains(message, "mapping tool not present")
	if !refused {
		return ""
	}
	missing := Find()
	if len(missing) == 0 {
		return ""
	}
	return missing.Hint()
}
