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
	switch {
	case !o.Notify:
		return rule
	case slices.Contains(strings.Fields(o.Watch), name):
		return replace(rule, allow, notify)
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
		return onlyRoot(2, onlyRoot(3, verdict(allow)))
	case (name == "chown" || name == "fchown" || name == "lchown") && o.NoChown:
		return onlyRoot(1, onlyRoot(2, verdict(allow)))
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

// onlyRoot runs rest if the argument is root's id or leaves the id unchanged, and otherwise refuses.
func onlyRoot(arg uint32, rest code) code {
	test := code{loadArg(arg), jump(unix.BPF_JEQ, 0, 2, 0), jump(unix.BPF_JEQ, minusOne, 1, 0)}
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
