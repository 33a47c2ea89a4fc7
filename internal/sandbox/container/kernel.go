package container

// This file mounts /proc and completes /dev. libcontainer would do both, but it checks every
// step against a hostile root, which takes a millisecond. These folders are the stage's own.

import (
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

const procFailure = "mount /proc"

// mountKernelFolders comes last, as the terminals' mount covers what the root keeps out of sight in /dev/pts.
func mountKernelFolders(root string, terminal bool) error {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	if err := mountNew("proc", root+"/proc", inert|unix.MS_NODEV, ""); err != nil {
		return fmt.Errorf("%s: %w", procFailure, err)
	}
	if err := mountNew("devpts", root+"/dev/pts", inert, "newinstance,ptmxmode=0666,mode=0620,max=256"); err != nil {
		return fmt.Errorf("mount /dev/pts: %w", err)
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		if err := os.Symlink(target, root+"/dev/"+name); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	if terminal { // libcontainer mounts it here, when /dev is already read-only.
		if err := unix.Mknod(root+"/dev/console", unix.S_IFREG|0o644, 0); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("create /dev/console: %w", err)
		}
	}
	return nil
}

func mountNew(kind, folder string, flags uintptr, options string) error {
	if err := unix.Mkdir(folder, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return unix.Mount(kind, folder, kind, flags, options)
}

// keepDev makes /dev read-only. libcontainer leaves a /dev alone that its list has as a bind mount.
func keepDev(root string) []*configs.Mount {
	const flags = unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
	return []*configs.Mount{{Source: root + "/dev", Destination: "/dev", Device: "bind", Flags: flags}}
}
