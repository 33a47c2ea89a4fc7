package runner

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/container"
)

// overlayObstacle says why a cache cannot be an overlay here, if that is so. It has
// to be known in advance, as an overlay that fails to mount refuses the run.
func (r *run) overlayObstacle(dir string) string {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	if r.who.Mode != container.Direct && slices.Compare([]int{major, minor}, []int{6, 6}) < 0 {
		return "in a user namespace that needs Linux 6.6"
	}
	known, _ := os.ReadFile("/proc/filesystems")
	_, noModule := os.Stat("/lib/modules/" + release + "/kernel/fs/overlayfs")
	if noModule != nil && !strings.Contains(string(known), "\toverlay\n") {
		return "this kernel has no overlayfs"
	}
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(m.Mountpoint, dir+"/"), false
	})
	if len(mounts) > 0 {
		return mounts[0].Mountpoint + " is mounted below it"
	}
	var stat unix.Statfs_t
	idmapped := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC}
	if r.who.Mode == container.MappedRoot && (unix.Statfs(dir, &stat) != nil || !slices.Contains(idmapped, uint32(stat.Type))) {
		return "root needs a file system with idmapped mounts for that"
	}
	return ""
}
