package rootfs

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mountSpareProc lets a nested sandbox mount a procfs of its own. The kernel allows
// that only if the namespace has a procfs with nothing mounted on it, and /proc has
// masks. This one is in /dev/pts, which the stage then covers.
func (b *builder) mountSpareProc() error {
	context, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("fsopen: %w", err)
	}
	defer unix.Close(context)
	if err := unix.FsconfigCreate(context); err != nil {
		return fmt.Errorf("fsconfig: %w", err)
	}
	const inert = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, inert)
	if err != nil {
		return fmt.Errorf("fsmount: %w", err)
	}
	proc := os.NewFile(uintptr(fd), "proc")
	defer proc.Close()
	return b.mount(proc, "/dev/pts/"+b.newName())
}
