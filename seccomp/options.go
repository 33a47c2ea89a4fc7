package seccomp

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// adjust returns the code that decides the named call, given the code without options.
func (o Options) adjust(name string, rule code) code {
	if changed := o.optionalRule(name); changed != nil {
		rule = changed
	}
	idRule := o.idRule(name)
	if idRule != nil {
		rule = idRule
	}
	switch {
	case !o.Notify:
		return rule
	case slices.Contains(strings.Fields(o.Watch), name):
		return replace(rule, allow, notify)
	case idRule != nil: // The kernel would refuse it too, so there is nothing to report.
		return rule
	}
	return replace(rule, eperm, notify)
}

func (o Options) optionalRule(name string) code {
	switch {
	case name == "seccomp" && o.Notify:
		// The newest filter's listener gets the notification, and can let the call continue.
		return refuseBits(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	case name == "perf_event_open" && o.Perf:
		// A process id of -1, or a cgroup, would measure processes outside the sandbox.
		return refuseValue(1, minusOne, refuseBits(4, unix.PERF_FLAG_PID_CGROUP))
	case name == "fchownat" && o.NoChown:
		return onlyID(2, 0, onlyID(3, 0, verdict(allow)))
	case (name == "chown" || name == "fchown" || name == "lchown") && o.NoChown:
		return onlyID(1, 0, onlyID(2, 0, verdict(allow)))
	case o.UserNamespaces:
		return o.nestedRule(name)
	}
	return nil
}

// nestedRule allows what the kernel itself limits to the process's own namespaces.
func (o Options) nestedRule(name string) code {
	if o.KeepMounts {
		// Newer kernels have flags with which these calls make a namespace from a part of the mounts.
		const treeFlags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC |
			unix.AT_EMPTY_PATH | unix.AT_RECURSIVE | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
		switch name {
		case "pivot_root":
			return nil
		case "open_tree":
			return refuseBits(2, ^uint32(treeFlags))
		case "fsmount":
			return refuseBits(1, ^uint32(unix.FSMOUNT_CLOEXEC))
		}
	}
	switch name {
	case "unshare":
		// The list leaves out the flag for an empty mount namespace, and any later ones.
		const known = namespaceFlags | unix.CLONE_NEWTIME | unix.CLONE_FS | unix.CLONE_FILES | unix.CLONE_SYSVSEM |
			unix.CLONE_VM | unix.CLONE_SIGHAND | unix.CLONE_THREAD
		return refuseBits(0, ^uint32(known)|o.refusedNamespaces())
	case "setns", "chroot", "pivot_root", "mount", "umount2", "mount_setattr", "move_mount", "open_tree",
		"fsopen", "fsconfig", "fsmount", "fspick", "sethostname", "setdomainname":
		return verdict(allow)
	case "prctl":
		// In a user namespace this can change /proc/PID/exe, by which a binary grant knows its program.
		return refuseValue(0, unix.PR_SET_MM, verdict(allow))
	}
	return nil
}

func (o Options) refusedNamespaces() uint32 {
	if o.CgroupNamespaces {
		return 0
	}
	return unix.CLONE_NEWCGROUP
}

// idRule refuses the ids that are not o.UID and o.GID, if the call takes any.
func (o Options) idRule(name string) code {
	if o.UID == 0 {
		return nil
	}
	var first uint32 // the first argument that is an id
	var ids []uint32
	switch name {
	case "chown", "fchown", "lchown":
		first, ids = 1, []uint32{o.UID, o.GID}
	case "fchownat":
		first, ids = 2, []uint32{o.UID, o.GID}
	case "setuid":
		ids = []uint32{o.UID}
	case "setgid":
		ids = []uint32{o.GID}
	case "setreuid":
		ids = []uint32{o.UID, o.UID}
	case "setregid":
		ids = []uint32{o.GID, o.GID}
	case "setresuid":
		ids = []uint32{o.UID, o.UID, o.UID}
	case "setresgid":
		ids = []uint32{o.GID, o.GID, o.GID}
	default:
		return nil
	}
	rule := verdict(allow)
	for n, id := range ids {
		rule = onlyID(first+uint32(n), id, rule)
	}
	return rule
}

// onlyID runs rest if the argument is that id or leaves the id unchanged, and otherwise refuses.
func onlyID(arg, id uint32, rest code) code {
	test := code{loadArg(arg), jump(unix.BPF_JEQ, id, 2, 0), jump(unix.BPF_JEQ, minusOne, 1, 0)}
	return slices.Concat(test, verdict(eperm), rest)
}

// replace returns rule with one verdict in place of another.
func replace(rule code, from, to uint32) code {
	old := verdict(from)[0]
	if !slices.Contains(rule, old) {
		return rule
	}
	rule = slices.Clone(rule)
	for n := range rule {
		if rule[n] == old {
			rule[n].K = to
		}
	}
	return rule
}
