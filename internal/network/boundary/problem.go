package boundary

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sandbox/privilege"
	"github.com/postern/postern/policy"
)

// step is the part of the set-up that failed.
type step int

const (
	makingUserNamespace step = iota
	makingNamespaces
	makingLink
	loadingRules
)

// hostFacts is what tells apart the causes of one errno.
type hostFacts struct {
	rootless bool
	lacks    privilege.Missing
	sysctl   func(name string) string
}

// explain turns an error that the host's set-up causes into a problem with its remedy.
func explain(err error, at step) error {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return err
	}
	rootless := os.Geteuid() != 0 || helper.IsSelf()
	cause, hint := diagnose(errno, at, hostFacts{rootless, privilege.Find(), readSysctl})
	if cause == "" {
		return err
	}
	return policy.Problem{Code: code.HostUnsupported, Message: cause + " (" + err.Error() + ")", Hint: hint}
}

func readSysctl(name string) string {
	// Most of these exist only on some distributions, and an absent one is off.
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// diagnose returns no cause for an errno that it knows nothing about.
func diagnose(errno unix.Errno, at step, host hostFacts) (cause, hint string) {
	forbidden := errno == unix.EPERM || errno == unix.EACCES
	missing := errno == unix.EOPNOTSUPP || errno == unix.ENOENT || errno == unix.EPROTONOSUPPORT ||
		errno == unix.EAFNOSUPPORT || errno == unix.EINVAL
	switch {
	case forbidden && host.rootless && host.sysctl("kernel.unprivileged_userns_clone") == "0":
		return "user namespaces are turned off for users other than root",
			"run postern with sudo, or turn them on: sudo sysctl kernel.unprivileged_userns_clone=1"
	case forbidden && host.rootless && host.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces for users other than root",
			`run postern with sudo, or give its executable an AppArmor profile with the rule "userns,"`
	case forbidden && host.rootless:
		return "this user may not use user namespaces",
			"run postern with sudo; in a container, use a seccomp and AppArmor profile that allows user namespaces"
	case forbidden && len(host.lacks) > 0:
		return "postern is root, but lacks capabilities", host.lacks.Hint()
	case forbidden:
		return "a security profile forbids a step of the network's set-up",
			"allow it in the seccomp, AppArmor or SELinux profile; for Docker: --security-opt apparmor=unconfined"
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
			"load the modules (sudo modprobe -a nf_tables nft_tproxy nft_log nft_reject_inet nfnetlink_log), or use a kernel " +
				"with CONFIG_NF_TABLES_INET, CONFIG_NFT_TPROXY, CONFIG_NFT_LOG, CONFIG_NFT_REJECT, " +
				"CONFIG_NETFILTER_NETLINK_LOG and, on Linux 6.1, CONFIG_NFT_OBJREF"
	}
}
