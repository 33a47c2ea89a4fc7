package stdio

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// input feeds the command's stdin. From a file, a pipe or a socket it takes only what the
// command reads, so that `while read line; do postern run …; done` keeps its lines.
// Its methods do nothing on a nil input.
type input struct {
	src  io.Reader
	ours *os.File
	// ours is the pipe's write end. Its read end, theirs, is kept to find out how
	// much the command left unread.
	theirs *os.File
	*stopper
	started bool
	done    chan struct{}
	// err is why a read of src failed. It is set before done closes.
	err error
}

func newInput(src io.Reader, owner int) (*input, *os.File, error) {
	if src == nil || isNull(fileOf(src)) {
		null, err := os.Open(os.DevNull)
		return nil, null, err
	}
	stopper, err := newStopper()
	if err != nil {
		return nil, nil, err
	}
	in := &input{src: src, stopper: stopper, done: make(chan struct{})}
	var theirs *os.File
	if in.ours, in.theirs, err = pipe(1, owner); err == nil {
		theirs, err = duplicate(in.theirs)
	}
	return in, theirs, err
}

func isNull(file *os.File) bool {
	var stat unix.Stat_t
	return file != nil && unix.Fstat(fdOf(file), &stat) == nil &&
		stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
}

func duplicate(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(fdOf(file)), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

func (in *input) start() {
	if in == nil {
		return
	}
	file := fileOf(in.src)
	if file == nil {
		// Such a read cannot be interrupted, so stop does not wait for it.
		go in.copyReader()
		return
	}
	in.started = true
	go func() {
		defer close(in.done)
		info, err := file.Stat()
		exact := err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
		if exact && !in.passExactly(fdOf(file), info.Mode()&os.ModeSocket != 0) {
			in.ours.Close()
			return
		}
		in.copy(fdOf(file))
	}()
}

// copyReader closes done before the pipe, so that its error is there when the command ends.
func (in *input) copyReader() {
	_, err := io.Copy(in.ours, in.src)
	select {
	case <-in.stopped: // A write fails only then, and nothing is left to read the input.
	default:
		in.err = err
	}
	close(in.done)
	in.ours.Close()
}

// exactLimit is how much of a pipe or a socket is passed on exactly. After that postern
// reads ahead, which is faster.
const exactLimit = 1 << 20

// passExactly copies one page of src at a time without consuming it, and consumes
// only what the command then reads. A pipe of one page is writable exactly when it is empty.
// It reports whether there is more to pass on.
func (in *input) passExactly(src int, isSocket bool) bool {
	dst := fdOf(in.ours)
	size, err := unix.FcntlInt(uintptr(dst), unix.F_SETPIPE_SZ, 1)
	if err != nil {
		return true
	}
	var buffer []byte
	for total := 0; total < exactLimit; {
		if !in.await(src, unix.POLLIN) {
			return false
		}
		if buffer == nil {
			buffer = make([]byte, largeBuffer)
		}
		var n int
		if isSocket {
			n, _, err = unix.Recvfrom(src, buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		} else {
			var teed int64
			teed, err = unix.Tee(src, dst, size, unix.SPLICE_F_NONBLOCK)
			n = int(teed)
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			in.err = err
			return false
		}
		if isSocket {
			n -= len(in.write(dst, buffer[:n]))
		}
		in.await(dst, unix.POLLOUT)
		// Another reader of src may have been quicker, and then a read would block.
		if used := min(n-unread(dst), unread(src)); used > 0 {
			_, _ = unix.Read(src, buffer[:used])
			total += used
		}
	}
	_, _ = unix.FcntlInt(uintptr(dst), unix.F_SETPIPE_SZ, largeBuffer) // a small pipe is only slower
	return true
}

// copy reads ahead. If src is seekable, it seeks back over the unread input at the end.
func (in *input) copy(src int) {
	dst, buffer := fdOf(in.ours), make([]byte, largeBuffer)
	var pending []byte
	for len(pending) == 0 && in.await(src, unix.POLLIN) {
		n, err := unix.Read(src, buffer)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			in.err = err
			break
		}
		pending = in.write(dst, buffer[:n])
	}
	in.ours.Close()
	<-in.stopped
	_, _ = unix.Seek(src, -int64(len(pending)+unread(fdOf(in.theirs))), io.SeekCurrent)
}

func unread(pipe int) int {
	n, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ)
	return int(n)
}

// stop returns early if giveUp closes while a read of src is blocked, as on a hung mount.
func (in *input) stop(giveUp <-chan struct{}) {
	if in == nil {
		return
	}
	in.signal()
	if in.started {
		select {
		case <-in.done:
		case <-giveUp:
			return
		}
	}
	in.ours.Close()
	in.theirs.Close()
	in.event.Close()
}

// stopper interrupts a poll on one of the caller's descriptors. Those are shared
// with other processes, so postern must not make them non-blocking.
type stopper struct {
	event   *os.File
	fd      int32
	stopped chan struct{}
	signal  func()
}

func newStopper() (*stopper, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	s := &stopper{event: os.NewFile(uintptr(fd), "stop"), fd: int32(fd), stopped: make(chan struct{})}
	s.signal = sync.OnceFunc(func() {
		close(s.stopped)
		_, _ = s.event.Write([]byte{1, 0, 0, 0, 0, 0, 0, 1}) // not zero in either byte order
	})
	return s, nil
}

// await returns true when fd is ready, and false once stopped.
func (s *stopper) await(fd int, events int16) bool {
	fds := []unix.PollFd{{Fd: s.fd, Events: unix.POLLIN}, {Fd: int32(fd), Events: events}}
	for fds[0].Revents == 0 && fds[1].Revents == 0 {
		_, _ = unix.Poll(fds, -1) // only a signal interrupts it
	}
	return fds[0].Revents == 0
}

// write returns what it could not write to the non-blocking fd before it was stopped.
func (s *stopper) write(fd int, data []byte) []byte {
	for len(data) > 0 && s.await(fd, unix.POLLOUT) {
		n, err := unix.Write(fd, data)
		if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
		data = data[max(n, 0):]
	}
	return data
}
