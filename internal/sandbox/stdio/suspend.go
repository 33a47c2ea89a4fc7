package stdio

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction on amd64 and arm64.
type action struct{ handler, flags, restorer, mask uint64 }

const defaultAction, ignoreAction = 0, 1

// SuspendProcess stops this process as Ctrl-Z would, and returns when it is continued.
func SuspendProcess() { stopSelf(false) }

// stopSelf uses SIGTSTP rather than SIGSTOP because the kernel discards it when
// no shell is there to continue the job. Package os/signal cannot give that
// signal its default action back, so this asks the kernel directly.
func stopSelf(wholeGroup bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	previous := swapStopAction(action{handler: ignoreAction})
	defer swapStopAction(previous)
	if wholeGroup {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swapStopAction(action{handler: defaultAction})
	// Sent to this very thread, it takes effect before the call returns.
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}

func swapStopAction(next action) (previous action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP),
		uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&previous)), unsafe.Sizeof(next.mask), 0, 0)
	return previous
}
