package seccomp

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const childVariable = "SECCOMP_TEST_CHILD"

// inChild runs the calling test again in a process of its own, since a filter
// cannot be removed. It reports true in that process.
func inChild(t *testing.T, check func(output []byte, err error)) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.Dir = t.TempDir()
	check(cmd.CombinedOutput())
	return false
}

func attach(t *testing.T, o Options) {
	t.Helper()
	runtime.LockOSThread()
	filter := Filter(o)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestKernelRefuses(t *testing.T) {
	if !inChild(t, func(output []byte, err error) {
		if err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	}) {
		return
	}
	// Each call has arguments that make it do nothing if it gets through.
	const badFD = ^uintptr(0)
	calls := []struct {
		name            string
		number, a, b, c uintptr
		want            syscall.Errno
	}{
		{"unshare", unix.SYS_UNSHARE, 0, 0, 0, unix.EPERM},
		{"setns", unix.SYS_SETNS, badFD, 0, 0, unix.EPERM},
		{"clone", unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS, 0, 0, unix.EPERM},
		{"clone3", unix.SYS_CLONE3, 0, 0, 0, unix.ENOSYS},
		{"TIOCSTI", unix.SYS_IOCTL, badFD, 1<<32 | unix.TIOCSTI, 0, unix.EPERM},
		{"vsock", unix.SYS_SOCKET, unix.AF_VSOCK, 0xffff, 0, unix.EPERM},
		{"fchmod", unix.SYS_FCHMOD, badFD, 0o4755, 0, unix.EPERM},
		{"openat2", unix.SYS_OPENAT2, badFD, 0, 0, unix.ENOSYS},
	}
	// In a container, another filter may already refuse the same calls.
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	unfiltered := err == nil && mode == unix.SECCOMP_MODE_DISABLED
	for _, c := range calls {
		if _, _, errno := unix.Syscall(c.number, c.a, c.b, c.c); errno == c.want && unfiltered {
			t.Errorf("%s fails with %v even before the filter", c.name, errno)
		}
	}
	attach(t, Options{NoSetID: true})
	for _, c := range calls {
		if _, _, errno := unix.Syscall(c.number, c.a, c.b, c.c); errno != c.want {
			t.Errorf("%s: got %v, want %v", c.name, errno, c.want)
		}
	}
	if out, err := exec.Command("sh", "-c", "echo ok >file && chmod 755 file && cat file").CombinedOutput(); string(out) != "ok\n" {
		t.Errorf("ordinary work under the filter: %v: %s", err, out)
	}
}

func TestKernelStopsX32(t *testing.T) {
	if !inChild(t, func(output []byte, err error) {
		var exit *exec.ExitError
		killed := errors.As(err, &exit) && exit.Sys().(syscall.WaitStatus).Signal() == unix.SIGSYS
		if native.x32 && !killed || !native.x32 && err != nil {
			t.Errorf("child ended with %v\n%s", err, output)
		}
	}) {
		return
	}
	attach(t, Options{})
	if _, _, errno := unix.Syscall(x32Bit|unix.SYS_GETPID, 0, 0, 0); errno != unix.ENOSYS {
		t.Errorf("got %v, want ENOSYS where there is no x32", errno)
	}
}
