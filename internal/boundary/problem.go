package boundary

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
)

// stage is the part of the set-up that failed.
type stage int

const (
	makingUserNamespace stage = iota
	makingNamespaces
	makingLink
	loadingRules
)

// explain turns an error that the host's set-up causes into a problem with its remedy.
func explain(err error, at stage) error {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return err
	}
	rootless := os.Geteuid() != 0 || os.Args[0] == helperName
	cause, hint := diagnose(errno, at, rootless, readSysctl)
	if cause == "" {
		return err
	}
	return policy.Problem{Code: "HOST_UNSUPPORTED", Message: cause + " (" + err.Error() + ")", Hint: hint}
}

func readSysctl(name string) string {
	// Most of these exist only on some distributions, and an absent one is off.
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// diagnose returns no cause for an errno that it knows nothing about.
func diagnose(errno unix.Errno, at stage, rootless bool, sysctl func(string) string) (cause, hint string) {
	forbidden := errno == unix.EPERM || errno == unix.EACCES
	missing := errno == unix.EOPNOTSUPP || errno == unix.ENOENT || errno == unix.EPROTONOSUPPORT ||
		errno == unix.EAFNOSUPPORT || errno == unix.EINVAL
	switch {
	case forbidden && rootless && sysctl("kernel.unprivileged_userns_clone") == "0":
		return "user namespaces are turned off for users other than root",
			"run postern with sudo, or turn them on: sudo sysctl kernel.unprivileged_userns_clone=1"
	case forbidden && rootless && sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces for users other than root",
			`run postern with sudo, or give its executable an AppArmor profile with the rule "userns,"`
	case forbidden && rootless:
		return "this user may not use user namespaces",
			"run postern with sudo; in a container, use a seccomp and AppArmor profile that allows user namespaces"
	case forbidden:
		return "postern lacks CAP_SYS_ADMIN or CAP_NET_ADMIN",
			"give it both; for Docker: --cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt apparmor=unconfined"
	case errno == unix.ENOSPC && at == makingUserNamespace:
		return "user namespaces are turned off, or their limit is reached",
			"run postern with sudo, or raise the sysctl user.max_user_namespaces"
	case errno == unix.ENOSPC && at != loadingRules:
		return "network namespaces are turned off, or their limit is reached", "raise the sysctl user.max_net_namespaces"
	case errno == unix.EMSGSIZE:
		return "socket buffers are too small for the ruleset", "raise their limit: sudo sysctl net.core.wmem_max=212992"
	case !missing:
		return "", ""
	case at == makingUserNamespace:
		return "the kernel has no user namespaces", "run postern with sudo, or use a kernel with CONFIG_USER_NS"
	case at == makingNamespaces:
		return "the kernel has no network namespaces", "use a kernel with CONFIG_NET_NS"
	case at == makingLink:
		return "the kernel cannot make a veth link", "load the module (sudo modprobe veth), or use a kernel with CONFIG_VETH"
	default:
		return "the kernel lacks nftables, or its tproxy, log or reject part",
			"load the modules: sudo modprobe -a nf_tables nft_tproxy nft_log nft_reject_inet nfnetlink_log"
	}
}
