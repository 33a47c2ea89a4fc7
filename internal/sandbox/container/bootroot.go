package container

import (
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/pid1"
)

// This file keeps an image away from libcontainer and from PID 1's loader. Both
// work in the boot root, which has the host's libraries. PID 1 enters the image
// once it is loaded.

// libraryFolders have the loader, its settings and the libraries, as in a run without an image.
func libraryFolders() []string { return []string{"/usr", "/etc", "/opt", "/lib", "/lib64"} }

// mountBootRoot covers the sandbox's root at dir with the boot root, which has
// the former at [pid1.SandboxRoot]. The sandbox's /dev moves up, to be completed there.
func mountBootRoot(dir string) error {
	if err := makeProcFolder(dir + "/proc"); err != nil {
		return err
	}
	sources := map[string]string{pid1.SandboxRoot: dir}
	for _, folder := range libraryFolders() {
		sources[folder] = folder
	}
	trees := map[string]int{}
	for name, source := range sources {
		tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return fmt.Errorf("copy the mount of %s: %w", source, err)
		}
		trees[name] = tree // The stage's exec closes it.
	}
	if err := unix.Mount("postern", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	for name, tree := range trees {
		if err := moveMount(tree, "", dir+name); err != nil {
			return err
		}
	}
	return moveMount(unix.AT_FDCWD, dir+pid1.SandboxRoot+"/dev", dir+"/dev")
}

// makeProcFolder replaces a link or a file that the image has at name.
func makeProcFolder(name string) error {
	if info, err := os.Lstat(name); err == nil && info.IsDir() {
		return nil
	}
	if err := os.Remove(name); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return os.Mkdir(name, 0o555)
}

// moveMount puts a mount on the new folder to. It follows no link at the end of from.
func moveMount(dir int, from, to string) error {
	err := unix.Mkdir(to, 0o755)
	if err == nil {
		err = unix.MoveMount(dir, from, unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return &os.PathError{Op: "mount", Path: to, Err: err}
	}
	return nil
}

// withPivot adds what PID 1 needs to leave the boot root, and then to empty its
// bounding set. Only ambient capabilities outlast the exec of a user other than root.
func withPivot(kept *configs.Capabilities) *configs.Capabilities {
	all := append([]string{"CAP_SYS_ADMIN", "CAP_SETPCAP"}, kept.Permitted...)
	return &configs.Capabilities{Bounding: all, Permitted: all, Effective: all, Inheritable: all, Ambient: all}
}
