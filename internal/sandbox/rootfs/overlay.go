package rootfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
)

// UpperLayer is the folder, in an overlay's part of the scratch space, that takes its changes.
const UpperLayer = "upper"

// overlay returns a detached overlayfs mount with lower as its only lower layer.
// The upper layer is in the scratch space, under the name part.
func (b *builder) overlay(part string, lower *os.File) (*os.File, error) {
	defer lower.Close()
	layers, err := b.makeLayers(part, lower)
	if err != nil {
		return nil, err
	}
	// Without index and metacopy, the upper layer has whole files and nothing else.
	options := fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/%[2]s,workdir=%[1]s/work,index=off,metacopy=off,xino=auto,",
		layers, UpperLayer)
	if b.UserNamespace {
		// The trusted.* attributes that mark a replaced or renamed folder need the host's
		// root. Those in user.* allow no redirects, so renaming a lower folder gives EXDEV.
		options += "userxattr"
		if err := unix.Setxattr(layers, "user.postern", nil, 0); errors.Is(err, unix.EOPNOTSUPP) {
			return nil, errors.New(NoUserXattrs)
		}
	} else {
		options += "redirect_dir=on"
	}
	if err := unix.Mount("overlay", layers+"/merged", "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, fmt.Errorf("%s: %w", OverlayFailure, err)
	}
	if part == rootPart {
		return cloneAt(b.tmpfs, part+"/merged", 0)
	}
	forRunner, err := cloneAt(b.tmpfs, part+"/merged", 0)
	if err != nil {
		return nil, err
	}
	b.built = append(b.built, forRunner)
	return cloneAt(b.tmpfs, part+"/merged", 0)
}

// The stage's errors reach the runner as text. These are the parts that have a remedy.
const (
	NoUserXattrs     = "an overlay needs extended attributes on tmpfs, which this kernel lacks"
	OverlayFailure   = "mount an overlay"
	RootUnchangeable = "the root cannot be set up"
)

// makeLayers returns a path to the folder that holds them. It goes through a
// descriptor, as the root covers the scratch space.
func (b *builder) makeLayers(part string, lower *os.File) (string, error) {
	layers := descriptor.Path(b.tmpfs) + "/" + part
	for _, name := range []string{"", "lower", UpperLayer, "work", "merged"} {
		if err := unix.Mkdir(layers+"/"+name, 0o755); err != nil {
			return "", err
		}
	}
	// The overlay's top folder has the owner and the mode of the upper layer's.
	var stat unix.Stat_t
	upper := layers + "/" + UpperLayer
	if err := unix.Fstat(int(lower.Fd()), &stat); err != nil {
		return "", err
	}
	if part == rootPart {
		stat.Mode |= 0o700 // Some distributions have it read-only, which stops a user without capabilities.
	}
	// EINVAL is an owner that this user namespace does not map. The folder is then the command's.
	if err := unix.Chown(upper, int(stat.Uid), int(stat.Gid)); err != nil && !errors.Is(err, unix.EINVAL) {
		return "", err
	}
	if err := errors.Join(unix.Chmod(upper, stat.Mode&0o7777), unix.UtimesNano(upper, []unix.Timespec{stat.Atim, stat.Mtim})); err != nil {
		return "", err
	}
	return layers, unix.MoveMount(int(lower.Fd()), "", unix.AT_FDCWD, layers+"/lower", unix.MOVE_MOUNT_F_EMPTY_PATH)
}
