package stdio

import (
	"bytes"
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
	// afterFinish counts the bytes that were read after finish.
	afterFinish int
}

func startOutput(src *os.File, sink Sink) *outputPump {
	p := &outputPump{src: src, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		err := p.copy(sink)
		if err == nil {
			err = sink.Flush()
		} else {
			// The command then gets SIGPIPE, as it would outside.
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
	buffer, held := make([]byte, smallBuffer), 0
	for {
		n := p.read(buffer[held:])
		data := buffer[:held+n]
		// A full buffer may end inside a line whose rest is in the pipe already.
		held = 0
		if len(data) == len(buffer) && unread(fdOf(p.src)) > 0 {
			held = len(data) - 1 - bytes.LastIndexByte(data, '\n')
		}
		if held >= atomicWrite {
			held = 0
		}
		if whole := data[:len(data)-held]; len(whole) > 0 {
			if _, err := sink.Write(whole); err != nil {
				return err
			}
		}
		if n == 0 {
			return nil
		}
		if len(data) == smallBuffer && len(buffer) == smallBuffer {
			buffer = make([]byte, largeBuffer)
		}
		copy(buffer, data[len(data)-held:])
	}
}

// finish makes the pump stop once the pipe is empty, and not wait for EOF. That
// never comes if the command passed its end to a server outside, as ssh does.
func (p *outputPump) finish() { _ = p.src.SetReadDeadline(time.Unix(1, 0)) }

// read returns 0 at the end. After finish it does not wait, and takes at most
// what a pipe can have held.
func (p *outputPump) read(buffer []byte) int {
	n, err := p.src.Read(buffer)
	if errors.Is(err, os.ErrDeadlineExceeded) && p.afterFinish < largestPipe {
		if raw, err := p.src.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
		}
		n = max(n, 0)
		p.afterFinish += n
	}
	return n
}
