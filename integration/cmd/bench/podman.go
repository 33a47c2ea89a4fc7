package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/lab"
)

// podman keeps its storage in a folder of the lab.
type podman struct{ dir string }

// podmansFolders are where podman writes whatever its flags say. Until close, the lab has empty ones.
var podmansFolders = []string{"/dev/shm", "/var/lib"}

func newPodman(l *lab.Lab) (p podman, err error) {
	p.dir, err = os.MkdirTemp(l.Dir, "podman-")
	for _, folder := range podmansFolders {
		if err == nil {
			err = unix.Mount("tmpfs", folder, "tmpfs", 0, "")
		}
	}
	return p, err
}

func (p podman) close() (err error) {
	_ = unix.Unmount(p.dir+"/root/overlay", unix.MNT_DETACH) // podman may have left it mounted on itself.
	for _, folder := range podmansFolders {
		err = errors.Join(err, unix.Unmount(folder, unix.MNT_DETACH))
	}
	return errors.Join(err, os.RemoveAll(p.dir))
}

func (p podman) argv(args ...string) []string {
	return append([]string{
		"env", "TMPDIR=" + p.dir, "podman", "--root", p.dir + "/root", "--runroot", p.dir + "/run", "--tmpdir", p.dir + "/tmp",
		"--network-config-dir", p.dir, "--storage-driver", "overlay", "--runtime", "runc", "--cgroup-manager", "cgroupfs",
		"--events-backend", "none",
	}, args...)
}

// run has no network. It leaves no parent cgroup behind, and loads no AppArmor profile into the machine's kernel.
func (p podman) run(image string) sandbox {
	return prefixed("podman", p.argv("run", "--rm", "--network", "none", "--cgroups", "no-conmon", "--cgroup-parent", "/",
		"--security-opt", "apparmor=unconfined", "--ulimit", "host", image)...)
}
