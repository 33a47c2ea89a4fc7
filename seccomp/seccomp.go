// Package seccomp builds the sandbox's system call filter as classic BPF.
//
// The filter is the default profile of github.com/moby/profiles/seccomp for a
// process with no capabilities, narrowed in four ways: a call through a
// foreign ABI kills the process, the ioctls that type into a terminal are
// refused, so are changes to the limits and the scheduling of PID 1, and sockets
// are limited to Unix, IPv4, IPv6 and netlink.
//
// A refused call fails with EPERM. A call that is newer than the profile fails
// with ENOSYS, so that libraries fall back as they do on an older kernel.
package seccomp

//go:generate go test -run ^TestTablesMatchProfile$ -update

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Options adjusts the filter.
type Options struct {
	// NoSetID refuses to create or mark a file as setuid or setgid. It is for
	// a command whose files belong to root on the host.
	NoSetID bool
	// UserNamespaces allows the calls that a nested sandbox needs. CgroupNamespaces
	// adds that kind, in which a process can mount its own cgroup.
	UserNamespaces, CgroupNamespaces bool
	// KeepMounts refuses the ways to a mount namespace that lacks the sandbox's mounts.
	KeepMounts bool
	// Perf allows perf_event_open for single processes.
	Perf bool
	// Notify sends the calls that would fail with EPERM to a listener, which has to
	// refuse them. The process cannot have a listener of its own, which could allow them.
	Notify bool
	// NoChown refuses to give a file to a user or group other than root.
	NoChown bool
	// UID and GID, unless UID is 0, are the only ids of the process's user namespace. A call that
	// names another one then fails with EPERM, as it does outside, and not with EINVAL.
	UID, GID uint32
	// Watch names calls that go to the listener when they are allowed, and only then.
	// Spaces separate the names, as a slice would keep callers from comparing Options.
	Watch string
}

// Filter returns the program for the running architecture. The caller sets
// no_new_privs and loads it with SECCOMP_SET_MODE_FILTER.
func Filter(o Options) []unix.SockFilter { return compile(native, o) }

// Name returns the name of a call on the running architecture.
func Name(number uint32) string {
	for n, name := range native.calls {
		if n == number && name != "-" {
			return name
		}
	}
	return "system call " + strconv.Itoa(int(number))
}

// abi is one architecture's numbering. The values are generated, in tables.go.
type abi struct {
	audit   uint32     // AUDIT_ARCH_*
	x32     bool       // x32 shares this audit value and differs by a bit in the number
	newest  uint32     // the highest number that the profile mentions
	allowed []span     // what the profile allows whatever the arguments
	special []numbered // what has a rule of its own
	names   string     // of all calls from number 0 on, with "-" for a gap
}

// calls yields each call's number and name.
func (a *abi) calls(yield func(uint32, string) bool) {
	var n uint32
	for name := range strings.FieldsSeq(a.names) {
		if !yield(n, name) {
			return
		}
		n++
	}
}

type span struct{ first, last uint32 }

type numbered struct {
	call   call
	number uint32
}

// call names a system call that has a rule of its own, on any architecture.
type call uint8

const (
	sysChmod call = iota
	sysClone
	sysClone3
	sysCreat
	sysFchmod
	sysFchmodat
	sysFchmodat2
	sysIoctl
	sysMknod
	sysMknodat
	sysOpen
	sysOpenat
	sysOpenat2
	sysPersonality
	sysPrlimit64
	sysSchedSetaffinity
	sysSchedSetattr
	sysSchedSetparam
	sysSchedSetscheduler
	sysSetpriority
	sysSocket
	sysSocketpair
)

const (
	namespaceFlags = unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWUSER |
		unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWCGROUP
	setID = unix.S_ISUID | unix.S_ISGID
	// O_TMPFILE includes O_DIRECTORY, which by itself creates nothing.
	creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY

	personaUname26  = 0x20000
	personaLinux32  = 0x8
	personaQuery    = 0xffffffff
	personaNoRandom = 0x40000 // ADDR_NO_RANDOMIZE
	minusOne        = 0xffffffff
)

// rule returns the code that decides c, or nil to leave it to the profile.
func (c call) rule(o Options) code {
	switch c {
	case sysClone:
		if o.UserNamespaces {
			return refuseBits(0, o.refusedNamespaces())
		}
		return refuseBits(0, namespaceFlags)
	case sysClone3:
		// Its flags are behind a pointer. On ENOSYS, libc falls back to clone.
		return verdict(enosys)
	case sysIoctl:
		return oneOf(1, eperm, allow, unix.TIOCSTI, unix.TIOCLINUX)
	case sysPersonality:
		const harmless = personaLinux32 | personaUname26 | personaNoRandom
		return slices.Concat(code{loadArg(0), jump(unix.BPF_JEQ, personaQuery, 0, 1)}, verdict(allow),
			refuseBits(0, ^uint32(harmless)))
	case sysPrlimit64, sysSchedSetaffinity, sysSchedSetattr, sysSchedSetparam, sysSchedSetscheduler:
		// PID 1 has the command's user id, and the kernel checks no more than that.
		return refuseValue(0, 1, verdict(allow))
	case sysSetpriority:
		return refuseValue(1, 1, verdict(allow))
	case sysSocket, sysSocketpair:
		// Other families, such as vsock, are not confined by a network namespace.
		// Neither is SMC, which can also be asked for as a protocol of IP.
		return refuseValue(2, unix.IPPROTO_SMC, oneOf(0, allow, eperm, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK))
	}
	if !o.NoSetID {
		return nil
	}
	switch c {
	case sysChmod, sysFchmod, sysCreat, sysMknod:
		return refuseBits(1, setID)
	case sysFchmodat, sysFchmodat2, sysMknodat:
		return refuseBits(2, setID)
	case sysOpen:
		return whenBits(1, creating, refuseBits(2, setID))
	case sysOpenat:
		return whenBits(2, creating, refuseBits(3, setID))
	case sysOpenat2:
		// Its mode is behind a pointer. On ENOSYS, callers fall back to openat.
		return verdict(enosys)
	}
	return nil
}
