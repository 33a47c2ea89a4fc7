package stdio

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Most commands print little, and most runs are idle: a buffer starts small.
	smallBuffer = 2 << 10
	largeBuffer = 64 << 10
	// largestPipe is the most that a pipe holds unless root has allowed more.
	largestPipe = 1 << 20
)

// outputPump copies one pipe, or a terminal's master, to a sink.
type outputPump struct {
	src  *os.File
	done chan struct{}
	err  error // set before done closes
}

func startOutput(src *os.File, sink Sink) *outputPump {
	p := &outputPump{src: src, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		err := p.copy(sink)
		if err == nil {
			err = sink.Flush()
		} else {
			// The command finds out as it would outside: by SIGPIPE.
			src.Close()
		}
		if !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
			p.err = err
		}
	}()
	return p
}

// copy returns only the sink's errors. One from src is its end: EOF from a pipe,
// EIO from a terminal.
func (p *outputPump) copy(sink Sink) error {
	buffer := make([]byte, smallBuffer)
	for {
		n, err := p.src.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return p.copyRest(sink, buffer)
		} else if err != nil {
			return nil //nolint:nilerr // see above
		}
		if _, err := sink.Write(buffer[:n]); err != nil {
			return err
		}
		if n == smallBuffer && len(buffer) == smallBuffer {
			buffer = make([]byte, largeBuffer)
		}
	}
}

// finish asks for what is there now, rather than for the end of the stream. That
// never comes if the command passed its end to a server outside, as ssh does.
func (p *outputPump) finish() { _ = p.src.SetReadDeadline(time.Unix(1, 0)) }

func (p *outputPump) copyRest(sink Sink, buffer []byte) error {
	raw, err := p.src.SyscallConn()
	for total := 0; err == nil && total < largestPipe; {
		n := 0
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
		if n <= 0 {
			break
		}
		total += n
		_, err = sink.Write(buffer[:n])
	}
	return err
}
