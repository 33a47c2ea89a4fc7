// Package pid1 is the first process of a sandbox, and the runner's end of the
// socket to it. PID 1 loads the seccomp filter, starts the command,
// passes on signals, reaps, and exits when the runner's end closes.
package pid1

// #include "pid1.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/fdpass"
)

const (
	// Env is the environment in which this executable becomes PID 1.
	Env = C.PID1_VARIABLE + "=1"
	// BootEnv replaces Env if PID 1 has to move /proc and /dev into SandboxRoot, and
	// make that its root. It then needs CAP_SYS_ADMIN and CAP_SETPCAP.
	BootEnv     = C.PID1_VARIABLE + "=" + C.IN_BOOT_ROOT
	SandboxRoot = C.SANDBOX_ROOT
	// FD is the descriptor at which PID 1 expects its end of the channel.
	FD = C.CHANNEL
)

// Command is what PID 1 is to start.
type Command struct {
	Args, Env []string
	Workdir   string
	Filter    []unix.SockFilter
	// Listen, if set, is given the filter's listener, or -1 if that was lost on its way. If
	// there can be none, what would go to it is refused, or with NeedListener the start fails.
	Listen       func(listener int)
	NeedListener bool
	// Streams that are nil stay as PID 1 has them, which is the Terminal.
	Streams  [3]*os.File
	Terminal bool
	// Cgroups are files that the command joins by writing "0" to them.
	Cgroups []*os.File
	// Remap asks for a further user namespace in which the ids are these.
	Remap    bool
	UID, GID int

	ahead bool
}

// Whom says which processes get a signal.
type Whom uint8

// The command alone, its process group, or everything in the sandbox.
const (
	ToCommand Whom = C.TO_COMMAND
	ToGroup   Whom = C.TO_GROUP
	ToAll     Whom = C.TO_ALL
)

// ChangeKind says what has happened to a started command.
type ChangeKind int32

// Empty and Lost are the last change.
const (
	Stopped ChangeKind = C.STOPPED
	Exited  ChangeKind = C.EXITED // and other processes are still being killed
	Empty   ChangeKind = C.EMPTY  // it has exited, and no process is left
	Lost    ChangeKind = -1       // PID 1 has gone: see Err
)

// Change is a report about a started command.
type Change struct {
	Kind   ChangeKind
	Err    error
	Status syscall.WaitStatus
	CPU    time.Duration
	// PeakMemory is the resident size of the largest process, in bytes.
	PeakMemory int64
}

// Step is a part of starting the command.
type Step int32

// The steps whose failures have a remedy of their own.
const (
	Root     Step = C.FAILED_ROOT
	User     Step = C.FAILED_USER
	Seccomp  Step = C.FAILED_SECCOMP
	Listener Step = C.FAILED_LISTENER
	Limits   Step = C.FAILED_LIMITS
	Workdir  Step = C.FAILED_WORKDIR
	Exec     Step = C.FAILED_EXEC
)

// StartError says why the command did not start.
type StartError struct {
	Step  Step
	Errno syscall.Errno
}

func (e *StartError) Error() string { return e.Errno.Error() }

// Channel is the runner's end.
type Channel struct {
	conn  *net.UnixConn
	ready bool
	// listener is kept from Confine until Start.
	listener atomic.Pointer[int]
}

// NewChannel also returns PID 1's end, which the caller passes on and closes.
func NewChannel() (*Channel, *os.File, error) {
	conn, theirs, err := fdpass.Pair()
	if err != nil {
		return nil, nil, err
	}
	return &Channel{conn: conn}, theirs, nil
}

// Start returns once the command's exec has succeeded.
func (c *Channel) Start(command Command) error {
	if listener := c.listener.Swap(nil); listener != nil {
		command.Listen(*listener)
	}
	return c.launch(command, C.STARTED)
}

// Confine has PID 1 load filter, with a listener if it can, before the command is known.
// That command must have Listen, and neither Filter nor Remap.
func (c *Channel) Confine(filter []unix.SockFilter) error {
	return c.launch(Command{Filter: filter, Listen: func(fd int) { c.listener.Store(&fd) }, ahead: true}, C.READY)
}

// launch returns once PID 1 has made the report.
func (c *Channel) launch(command Command, report C.int32_t) error {
	message, fds := encode(command)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	n, _, err := c.conn.WriteMsgUnix(message, rights, nil)
	if err == nil && n < len(message) {
		_, err = c.conn.Write(message[n:])
	}
	if err != nil {
		_ = c.conn.CloseWrite() // Otherwise PID 1 waits for the rest of the message.
	}
	// If the write failed because PID 1 exited, its last report has the cause.
	if failure := c.AwaitReady(); failure != nil {
		return failure
	}
	if failure := c.await(report, command.Listen); failure != nil {
		return failure
	}
	return err
}

// AwaitReady returns once the process has become PID 1. Start need not wait for that.
func (c *Channel) AwaitReady() error {
	if c.ready {
		return nil
	}
	c.ready = true
	return c.expect(C.READY)
}

// Waiting reports whether a PID 1 that was ready is still there.
func (c *Channel) Waiting() (waiting bool) {
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waiting = n == 0 || errors.Is(err, unix.EINTR) // That comes only if there is nothing to read.
		})
	}
	return waiting
}

func (c *Channel) await(kind C.int32_t, listen func(int)) error {
	var report C.struct_report
	n, listener, err := fdpass.ReadMessage(c.conn, bytesOf(&report))
	if err == nil {
		_, err = io.ReadFull(c.conn, bytesOf(&report)[n:])
	}
	switch {
	case err != nil:
		return fmt.Errorf("the sandbox's PID 1 ended without a report: %w", err)
	case report.kind == kind:
		return nil
	case report.kind != C.LISTENING:
		return &StartError{Step(report.kind), syscall.Errno(report.value)}
	}
	listen(listener)
	return c.expect(kind)
}

func (c *Channel) expect(kind C.int32_t) error {
	report, err := c.read()
	if err == nil && report.kind != kind {
		return &StartError{Step(report.kind), syscall.Errno(report.value)}
	}
	return err
}

func encode(command Command) (message []byte, fds []int) {
	var strings bytes.Buffer
	for _, s := range slices.Concat([]string{command.Workdir}, command.Args, command.Env) {
		strings.WriteString(s)
		strings.WriteByte(0)
	}
	var filter []byte
	for _, op := range command.Filter {
		filter = binary.NativeEndian.AppendUint16(filter, op.Code)
		filter = binary.NativeEndian.AppendUint32(append(filter, op.Jt, op.Jf), op.K)
	}
	launch := C.struct_launch{
		terminal: flag(command.Terminal), remap: flag(command.Remap), ahead: flag(command.ahead),
		uid: C.uint32_t(command.UID), gid: C.uint32_t(command.GID),
		argc: C.uint32_t(len(command.Args)), envc: C.uint32_t(len(command.Env)),
		filter_size: C.uint32_t(len(filter)), strings_size: C.uint32_t(strings.Len()),
	}
	if command.NeedListener {
		launch.listener = C.NEED_LISTENER
	} else if command.Listen != nil {
		launch.listener = C.WANT_LISTENER
	}
	for n, stream := range command.Streams {
		if stream != nil {
			launch.streams |= 1 << n
			fds = append(fds, int(stream.Fd()))
		}
	}
	for _, file := range command.Cgroups {
		fds = append(fds, int(file.Fd()))
	}
	return slices.Concat(bytesOf(&launch), filter, strings.Bytes()), fds
}

func flag(set bool) C.uint32_t {
	if set {
		return 1
	}
	return 0
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func (c *Channel) read() (report C.struct_report, err error) {
	if _, err := io.ReadFull(c.conn, bytesOf(&report)); err != nil {
		return report, fmt.Errorf("the sandbox's PID 1 ended without a report: %w", err)
	}
	return report, nil
}

// Changes delivers each change until the last one, or until done is closed.
func (c *Channel) Changes(done <-chan struct{}) <-chan Change {
	changes := make(chan Change)
	go func() {
		for {
			change := c.next()
			select {
			case changes <- change:
			case <-done:
				return
			}
			if change.Kind == Empty || change.Kind == Lost {
				return
			}
		}
	}()
	return changes
}

func (c *Channel) next() Change {
	report, err := c.read()
	if err != nil {
		return Change{Kind: Lost, Err: err}
	}
	return Change{
		Kind:       ChangeKind(report.kind),
		Status:     syscall.WaitStatus(report.value),
		CPU:        time.Duration(report.cpu_microseconds) * time.Microsecond,
		PeakMemory: int64(report.peak_kilobytes) << 10,
	}
}

// Signal has PID 1 send sig. If PID 1 has exited, so has every other process,
// and Changes reports that.
func (c *Channel) Signal(whom Whom, sig syscall.Signal) {
	c.send(byte(whom), byte(sig))
}

// send closes the socket if the write fails. That ends the sandbox, which would
// otherwise go on waiting, or miss a signal that ends it.
func (c *Channel) send(message ...byte) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(time.Second)) // for when PID 1 has stopped reading
	_, err := c.conn.Write(message)
	_ = c.conn.SetWriteDeadline(time.Time{})
	if err != nil {
		_ = c.conn.CloseWrite()
	}
}

// Close ends the sandbox, if it is still there.
func (c *Channel) Close() {
	c.conn.Close()
	if listener := c.listener.Swap(nil); listener != nil {
		_ = unix.Close(*listener)
	}
}
