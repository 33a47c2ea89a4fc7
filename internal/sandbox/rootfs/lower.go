package rootfs

import (
	"errors"
	"fmt"
	iofs "io/fs"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
)

// Lower reads the folder that is a root's lower layer. It follows no link, never
// leaves the folder, and opens only regular files and folders.
type Lower struct {
	Dir *os.File
	// OwnAccess reads with the process's access, even from a thread that acts as another user.
	OwnAccess bool
}

func (l Lower) open(name string, flags int) (file *os.File, err error) {
	open := func() {
		how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
		var fd int
		if fd, err = unix.Openat2(int(l.Dir.Fd()), name, &how); err != nil {
			err = &iofs.PathError{Op: "open", Path: "/" + name, Err: err}
			return
		}
		file = os.NewFile(uintptr(fd), name)
	}
	if !l.OwnAccess {
		open()
		return file, err
	}
	done := make(chan struct{})
	go func() { // A thread that acts as another user is locked, so this gets a different one.
		defer close(done)
		open()
	}()
	<-done
	return file, err
}

func (l Lower) Open(name string) (iofs.File, error) {
	info, err := l.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() && !info.IsDir() {
		return nil, &iofs.PathError{Op: "open", Path: "/" + name, Err: iofs.ErrInvalid}
	}
	file, err := l.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (l Lower) Lstat(name string) (iofs.FileInfo, error) {
	file, err := l.open(name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

func (l Lower) ReadLink(name string) (string, error) {
	file, err := l.open(name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return descriptor.ReadLink(file.Fd(), "")
}

// Clone returns a detached, read-only copy of the folder's mount.
func (l Lower) Clone() (*os.File, error) {
	return cloneAt(int(l.Dir.Fd()), "", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_RDONLY)
}

// Owner is a user and a group, by their ids on the host.
type Owner struct{ UID, GID int }

// OwnerMap returns a user namespace with which [Remap] gives from's files to to.
// All other files then belong to nobody.
func OwnerMap(from, to Owner) (*os.File, error) {
	// Only a process can make one. Tracing stops it before its first instruction.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	process, err := os.StartProcess("/proc/self/exe", []string{"postern"}, &os.ProcAttr{Env: []string{}, Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, Ptrace: true, Pdeathsig: unix.SIGKILL,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: from.UID, HostID: to.UID, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: from.GID, HostID: to.GID, Size: 1}},
	}})
	if err != nil {
		return nil, fmt.Errorf("create a user namespace: %w", err)
	}
	defer process.Release() //nolint:errcheck // it fails only on Windows
	userns, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", process.Pid))
	if err := process.Kill(); err != nil { // A wait would be endless. The process ends with this one.
		userns.Close()
		return nil, fmt.Errorf("end the process that made a user namespace: %w", err)
	}
	// The first report may be of the stop.
	for status := unix.WaitStatus(0); !status.Signaled(); {
		if _, err := unix.Wait4(process.Pid, &status, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return userns, err
}
