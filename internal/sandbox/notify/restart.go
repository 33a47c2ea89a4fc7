package notify

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// Sigaction is the call to watch for [Call.RestartAfterChildren].
const Sigaction = "rt_sigaction"

// RestartAfterChildren adds SA_RESTART to a handler that is being set for SIGCHLD.
// Otherwise a watched call fails with EINTR if a child ends while the call waits for the
// listener, and a shell such as dash takes that for a missing file.
func (c *Call) RestartAfterChildren() {
	const flagsAt, saRestart = 8, 0x10000000 // in the kernel's struct sigaction
	if int32(c.Args[0]) != int32(unix.SIGCHLD) || c.Args[1] == 0 {
		return
	}
	// Unlike a process id, the open file cannot come to mean another process.
	memory, err := os.OpenFile(c.proc("mem"), os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer memory.Close()
	flags, at := make([]byte, 8), int64(c.Args[1]+flagsAt)
	if _, err := memory.ReadAt(flags, at); err != nil || !c.waiting() {
		return
	}
	binary.NativeEndian.PutUint64(flags, binary.NativeEndian.Uint64(flags)|saRestart)
	_, _ = memory.WriteAt(flags, at) // The handler then stays as the command set it.
}
