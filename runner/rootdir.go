package runner

// This file opens the root's lower layer, and gives its files to the command's user.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// openRoot opens a rootfs with the invoker's access. An image's folder is open already.
func (r *run) openRoot() error {
	lower := &r.root.files
	if r.Policy.Image == "" {
		if err := r.who.invoker.Do(r.openRootfs); err != nil {
			return err
		}
		r.onEnd(func() { lower.Dir.Close() })
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(lower.Dir.Fd()), &stat); err != nil {
		return err
	}
	r.root.owner = rootfs.Owner{UID: int(stat.Uid), GID: int(stat.Gid)}
	if r.Policy.Image == "" {
		if err := r.checkRootfs(); err != nil {
			return err
		}
	}
	r.startOwnerMap()
	return nil
}

func (r *run) openRootfs() (err error) {
	name := r.expandHome(r.Policy.Rootfs.Name)
	if r.root.dir, err = filepath.EvalSymlinks(name); err == nil {
		r.root.files.Dir, err = rootfs.OpenExact(r.root.dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return r.rootProblem(code.PathNotFound, "name a folder that holds a root file system", "%s cannot be opened: %v", name, err)
	}
	return nil
}

func (r *run) rootProblem(code, hint, format string, args ...any) policy.Problem {
	return policy.Problem{Place: r.Policy.Rootfs.At, Code: code, Message: fmt.Sprintf(format, args...), Hint: hint}
}

// checkRootfs refuses a folder in which the command could read more than the invoker
// can: another user's, whose files would become the command's, or one with files under a mount.
func (r *run) checkRootfs() error {
	dir, owner, invoker := r.root.dir, r.root.owner, r.who.invoker
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		if mount.Mountpoint != dir && (dir == "/" || pathname.Within(mount.Mountpoint, dir)) {
			return r.rootProblem(code.HostUnsupported, "unmount that, or use a copy of the folder",
				"%s cannot be the root, as %s is mounted below it", dir, mount.Mountpoint)
		}
	}
	// Without root only one group can be mapped.
	ownGroup := owner.GID == invoker.GID || r.who.Mode != container.Rootless && slices.Contains(invoker.Groups, owner.GID)
	if invoker.UID != 0 && (owner.UID != invoker.UID || !ownGroup) {
		hint := fmt.Sprintf("use a copy of your own, or chown -R %d:%d it, or run postern from root's own login", invoker.UID, invoker.GID)
		return r.rootProblem(code.InvalidValue, hint, "%s cannot be the root: it belongs to %d:%d, and not to %s",
			dir, owner.UID, owner.GID, invoker.Name)
	}
	return nil
}

// startOwnerMap makes the user namespace for mapRoot in the background, unless none
// is needed or the sandbox's own will do.
func (r *run) startOwnerMap() {
	user := r.who.OnHost()
	from, to := r.root.owner, rootfs.Owner{UID: user.UID, GID: user.GID}
	r.root.needsMap = r.who.Mode != container.Rootless && from != to
	if !r.root.needsMap || r.who.Mode == container.MappedRoot && from == (rootfs.Owner{UID: r.who.UID, GID: r.who.GID}) {
		return
	}
	r.root.ownerMap = sync.OnceValues(func() (*os.File, error) { return rootfs.OwnerMap(from, to) })
	go r.root.ownerMap() //nolint:errcheck // the later calls get the same error
	r.onEnd(func() {
		if userns, err := r.root.ownerMap(); err == nil {
			userns.Close()
		}
	})
}

// addRoot puts the root in the container's description. The caller closes spec.Trees["/"] after the start.
func (r *run) addRoot(spec *container.Spec) error {
	spec.ForeignRoot, spec.Root.Lower, spec.Root.Pins = true, r.root.dir, r.layout.Pins
	if err := r.placeFiles(&spec.Root); err != nil || r.who.Mode == container.Rootless {
		return err
	}
	lower, err := r.root.files.Clone()
	if err != nil {
		return unsupported(fmt.Errorf("%s: %w", r.root.dir, err), container.PrivilegeHint)
	}
	spec.Trees["/"] = lower
	if mapOthers := spec.MapTrees; r.root.needsMap {
		spec.MapTrees = func(userns *os.File) error {
			if err := r.mapRoot(lower, userns); err != nil || mapOthers == nil {
				return err
			}
			return mapOthers(userns)
		}
	}
	return nil
}

func (r *run) mapRoot(lower, userns *os.File) (err error) {
	if r.root.ownerMap != nil {
		if userns, err = r.root.ownerMap(); err != nil {
			return unsupported(fmt.Errorf("give the root's files to %s: %w", r.who.Name, err),
				"raise the sysctl user.max_user_namespaces, and keep kernel.yama.ptrace_scope below 3")
		}
	}
	if err := rootfs.Remap(lower, userns); err != nil {
		const hint = "keep it on ext4, XFS or Btrfs (for an image, set POSTERN_IMAGES), or run postern without root"
		return r.rootProblem(code.HostUnsupported, hint,
			"the root's files cannot be given to %s: the file system of %s has no idmapped mounts (%v)", r.who.Name, r.root.dir, err)
	}
	return nil
}
