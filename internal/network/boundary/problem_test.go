package boundary

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
)

func TestDiagnoseNamesTheRemedy(t *testing.T) {
	for _, c := range []struct {
		errno        unix.Errno
		at           step
		rootless     bool
		sysctl, want string
	}{
		{unix.EPERM, makingNamespaces, false, "kernel.apparmor_restrict_unprivileged_userns=1", "apparmor=unconfined"},
		{unix.EPERM, makingNamespaces, true, "kernel.apparmor_restrict_unprivileged_userns=1", "userns,"},
		{unix.EPERM, makingUserNamespace, true, "kernel.unprivileged_userns_clone=0", "userns_clone=1"},
		{unix.EPERM, makingUserNamespace, true, "", "seccomp"},
		{unix.ENOSPC, makingUserNamespace, true, "", "max_user_namespaces"},
		{unix.ENOSPC, makingNamespaces, false, "", "max_net_namespaces"},
		{unix.EOPNOTSUPP, makingLink, false, "", "modprobe veth"},
		{unix.ENOENT, loadingRules, true, "", "nft_tproxy"},
		{unix.EPROTONOSUPPORT, loadingRules, false, "", "CONFIG_NF_TABLES"},
	} {
		sysctl := func(name string) string { return strings.TrimPrefix(c.sysctl, name+"=") }
		cause, hint := diagnose(c.errno, c.at, hostFacts{rootless: c.rootless, sysctl: sysctl})
		if cause == "" || !strings.Contains(hint, c.want) {
			t.Errorf("%+v: got %q, %q", c, cause, hint)
		}
	}
	if err := explain(unix.EMFILE, makingLink); errors.As(err, new(policy.Problem)) {
		t.Errorf("running out of descriptors was blamed on the host: %v", err)
	}
}
