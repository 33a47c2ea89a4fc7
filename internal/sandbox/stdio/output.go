package stdio

import (
	"bytes"
	"errors"
	"io"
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
	src *os.File
	// terminal is set for a master, which gives EIO in place of EOF.
	terminal bool
	done     chan struct{}
	err      error // set before done closes
	// afterFinish counts the bytes that were read after finish.
	afterFinish int
}

func startOutput(src *os.File, terminal bool, sink Sink) *outputPump {
	p := &outputPump{src: src, terminal: terminal, done: make(chan struct{})}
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

func (p *outputPump) copy(sink Sink) error {
	buffer, held := make([]byte, smallBuffer), 0
	for {
		n, readErr := p.read(buffer[held:])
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
			return readErr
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

// read returns 0 and no error at the end. After finish it does not wait, and takes at most
// what a pipe can have held.
func (p *outputPump) read(buffer []byte) (int, error) {
	n, err := p.src.Read(buffer)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		n, err = p.readLeft(buffer)
	}
	if p.terminal && errors.Is(err, unix.EIO) || errors.Is(err, io.EOF) || errors.Is(err, os.ErrClosed) {
		return n, nil
	}
	return n, err
}

func (p *outputPump) readLeft(buffer []byte) (n int, err error) {
	if raw, closed := p.src.SyscallConn(); closed == nil && p.afterFinish < largestPipe {
		_ = raw.Control(func(fd uintptr) { n, err = unix.Read(int(fd), buffer) }) // It fails only after Close.
	}
	if errors.Is(err, unix.EAGAIN) {
		err = nil
	}
	n = max(n, 0)
	p.afterFinish += n
	return n, err
}
