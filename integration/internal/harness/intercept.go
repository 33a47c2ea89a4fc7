package harness

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/fdpass"
)

// This file stops a program and all its children at each system call, through a
// seccomp filter that asks the test. So a test can fail any one call, or kill at
// any one moment, with no hook in the product.

// launcher, as the first argument, makes the test binary load that filter and exec the other arguments.
const launcher = "intercepted"

// infallible are calls that the runtimes of Go and C make and cannot do without,
// and calls that no kernel fails.
var infallible = []uint32{
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_SCHED_YIELD, unix.SYS_RESTART_SYSCALL,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2, unix.SYS_GETRANDOM, unix.SYS_CLONE3,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MADVISE, unix.SYS_MPROTECT, unix.SYS_BRK, unix.SYS_CLOSE,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL,
	unix.SYS_SET_TID_ADDRESS, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	unix.SYS_UMASK, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME,
	unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
}

func init() {
	if len(os.Args) > 2 && os.Args[1] == launcher {
		fmt.Fprintln(os.Stderr, launch(os.Args[2:]))
		os.Exit(1)
	}
}

// launch sends the filter's descriptor over descriptor 3. Another thread has to,
// as this one would wait for an answer from a test that does not have it yet.
func launch(argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	syscall.CloseOnExec(3)
	listener, sent := make(chan int), make(chan error)
	go func() { sent <- unix.Sendmsg(3, []byte{0}, unix.UnixRights(<-listener), nil, 0) }()

	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for i, number := range infallible {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: uint8(len(infallible) - i)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		return errno
	}
	listener <- int(fd)
	if err := <-sent; err != nil {
		return err
	}
	return syscall.Exec(path, argv, os.Environ())
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id        uint64
	thread, _ uint32
	Number    int32
	_         uint32
	_         uint64
	args      [6]uint64
}

// SystemCall is a call that waits for the test's answer.
type SystemCall struct {
	notification
	listener int
	held     *bool
}

// Hold leaves this call waiting until release is called, while other threads go on.
func (c SystemCall) Hold() (release func()) {
	*c.held = true
	return func() { c.answer(0) }
}

// answer fails the call with errno, or lets it run if that is 0.
func (c SystemCall) answer(errno syscall.Errno) {
	response := struct {
		id, _ uint64
		errno int32
		flags uint32
	}{id: c.id, errno: -int32(errno)}
	if errno == 0 {
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response))
}

// SendsToNetfilter reports whether the call writes to a netlink socket of nftables or nflog.
func (c SystemCall) SendsToNetfilter() bool {
	return (c.Number == unix.SYS_WRITE || c.Number == unix.SYS_SENDTO || c.Number == unix.SYS_SENDMSG) && c.onNetlink(unix.NETLINK_NETFILTER)
}

// onNetlink reports whether the first argument is a netlink socket of that protocol.
func (c SystemCall) onNetlink(wanted int) bool {
	process, err := unix.PidfdOpen(c.process(), 0)
	if err != nil {
		return false
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, int(int32(c.args[0])), 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	domain, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	return domain == unix.AF_NETLINK && protocol == wanted
}

// process returns the id of the calling process, or 0 if it has gone.
func (c SystemCall) process() (pid int) {
	status, _ := os.ReadFile(c.proc("status"))
	_, field, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(field, &pid)
	return pid
}

func (c SystemCall) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.thread, name) }

// File returns what the first argument is, if it is a descriptor.
func (c SystemCall) File() string {
	target, _ := os.Readlink(c.proc(fmt.Sprint("fd/", int32(c.args[0]))))
	return target
}

// isPosterns leaves out the calls of the launcher and the command, those by which
// the Go runtime wakes itself, and its read of a new child's errno from a pipe.
func (c SystemCall) isPosterns() bool {
	exe, _ := os.Readlink(c.proc("exe"))
	waking := (c.Number == unix.SYS_READ || c.Number == unix.SYS_WRITE) && c.File() == "anon_inode:[eventfd]"
	forking := c.Number == unix.SYS_READ && c.args[2] == 8 && strings.HasPrefix(c.File(), "pipe:")
	// The C library has each thread repeat these, and aborts if their outcomes differ.
	if c.Number == unix.SYS_SETUID || c.Number == unix.SYS_SETGID || c.Number == unix.SYS_SETGROUPS {
		if name, _ := os.ReadFile(c.proc("comm")); strings.HasPrefix(string(name), "runc:[2:") {
			return false
		}
	}
	return !waking && !forking && (strings.HasSuffix(exe, "/postern") || strings.HasPrefix(exe, "/memfd:"))
}

// String says enough to find the call in the source. It works only while the call waits.
func (c SystemCall) String() string {
	name, _ := os.ReadFile(c.proc("comm"))
	text := fmt.Sprintf("system call %d of %s, %#x %s", c.Number, strings.TrimSpace(string(name)), c.args[:3], c.File())
	if memory, err := os.Open(c.proc("mem")); err == nil {
		defer memory.Close()
		for _, address := range c.args[:2] {
			path := make([]byte, 80)
			if _, err := memory.ReadAt(path, int64(address)); err == nil {
				text += fmt.Sprintf(" %q", path[:max(0, slices.Index(path, 0))])
			}
		}
	}
	return text
}

// Intercept starts cmd. decide is called for each of postern's calls in turn, and
// returns the error to give it, or 0. wait returns once every process has gone.
func (h *Host) Intercept(cmd *exec.Cmd, decide func(SystemCall) syscall.Errno) (wait func()) {
	ours, theirs, err := fdpass.Pair()
	h.Must(err)
	if h.User != nil { // Only root may load a filter without giving up privileges first.
		cmd.Args = append([]string{"setpriv", fmt.Sprint("--reuid=", h.User.Uid), fmt.Sprint("--regid=", h.User.Gid),
			"--clear-groups"}, cmd.Args...)
		cmd.SysProcAttr.Credential = nil
	}
	cmd.Path, cmd.Args, cmd.ExtraFiles = "/proc/self/exe", append([]string{"test", launcher}, cmd.Args...), []*os.File{theirs}
	h.Must(cmd.Start())
	theirs.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		listener, err := fdpass.Receive(ours)
		ours.Close()
		if err == nil {
			answerCalls(listener, decide)
			unix.Close(listener)
		}
	}()
	return func() { h.Await(done, "postern's processes to end") }
}

// ioctl on a listener fails only if the calling process has been killed meanwhile.
func ioctl(listener int, request uintptr, argument unsafe.Pointer) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(argument))
	return errno == 0
}

func answerCalls(listener int, decide func(SystemCall) syscall.Errno) {
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, _ = unix.Poll(ready, -1) // After EINTR, Revents is 0.
		if ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		if ready[0].Revents == 0 {
			continue
		}
		call := SystemCall{listener: listener, held: new(bool)}
		received := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call.notification))
		if !received {
			continue
		}
		var errno syscall.Errno
		if call.isPosterns() {
			errno = decide(call)
		}
		if !*call.held {
			call.answer(errno)
		}
	}
}

// Intercepted is Exec with each system call passed to decide, as in Intercept.
func (h *Host) Intercepted(argv []string, decide Decider) Outcome {
	h.Helper()
	var stdout, stderr strings.Builder
	cmd := h.Command(argv...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	wait := h.Intercept(cmd, func(call SystemCall) syscall.Errno { return decide(cmd.Process, call) })
	status := h.Status(cmd, cmd.Wait())
	wait()
	return Outcome{h.T, argv, status, stdout.String(), stderr.String()}
}

// Killed is the exit status after SIGKILL.
const Killed = 128 + int(syscall.SIGKILL)
