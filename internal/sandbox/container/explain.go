package container

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/policy"
)

// PrivilegeHint is the remedy for EPERM in a process that has every capability it needs.
const PrivilegeHint = "a security profile may forbid this: in a container, use a seccomp profile that allows pivot_root, " +
	"and no AppArmor profile"

// DescriptorHint is the remedy for too few file descriptors.
const DescriptorHint = "raise the limit on open files: ulimit -n"

// fewDescriptors reports whether a start may run out of descriptors. libcontainer then
// tries other ways, and reports what goes wrong with those.
func fewDescriptors() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Cur < 64
}

func unsupported(err error, hint string) policy.Problem {
	return policy.Problem{Code: code.HostUnsupported, Message: err.Error(), Hint: hint}
}

// Explain adds a remedy to the failure of a container. It prefers what the stage
// or PID 1 wrote to stderr, as libcontainer only notices that they have gone.
// libcontainer's errors are plain text, so this has to match on that.
func (c *Container) Explain(err error) error {
	said, _ := io.ReadAll(io.NewSectionReader(c.log, 0, 1<<10))
	if text := strings.TrimSpace(string(said)); text != "" {
		err = errors.New(text)
	}
	switch text := strings.ToLower(err.Error()); {
	case fewDescriptors():
		return unsupported(err, DescriptorHint)
	case strings.Contains(text, rootfs.NoUserXattrs):
		return unsupported(err, "use Linux 6.6 or later, or run postern with sudo from an ordinary account, or as root with --user")
	case strings.Contains(text, rootfs.RootUnchangeable):
		return unsupported(err, "give all of the root's files the owner and group of its top folder, with chown -R")
	case strings.Contains(text, rootfs.OverlayFailure):
		return unsupported(err, "postern needs a kernel with overlayfs (modprobe overlay), and a folder whose file system can be "+
			"a lower layer: not a case-insensitive one, nor an overlay on another overlay")
	case strings.Contains(text, "/proc/self/exe") && strings.Contains(text, "permission denied"):
		return unsupported(err, "the command's user has to be able to execute postern itself: chmod a+rx it")
	case strings.Contains(text, "shared libraries"), strings.Contains(text, "exec /proc/self/"):
		return unsupported(err, "the C library has to be visible inside: do not hide it")
	case strings.Contains(text, "user namespace") && c.mode == MappedRoot:
		return unsupported(err, "root is confined through a user namespace: "+
			"raise the sysctl user.max_user_namespaces, or run the command as another user with --user")
	case strings.Contains(text, procFailure) && strings.Contains(text, "not permitted") && c.mode != Direct:
		return unsupported(err, "a user namespace cannot mount /proc while parts of the host's are masked: "+
			"as root use --user, or for Docker --security-opt systempaths=unconfined")
	case strings.Contains(text, "not permitted"), strings.Contains(text, "permission denied"):
		return unsupported(err, PrivilegeHint)
	}
	return err
}
