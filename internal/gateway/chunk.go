package gateway

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// bufferSize is also the size of read that shows a stream to be bulk.
	bufferSize = 16 << 10
	// Together the pipes take a quarter of what the kernel allows a user.
	pipeSize = 1 << 20
	maxPipes = 16
)

var streamBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// pipe carries spliced pages from one socket to another.
type pipe struct{ r, w int }

// pipePool lends pipes for one chunk at a time. It starts empty.
type pipePool struct {
	mu   sync.Mutex
	idle []*pipe
	open int
}

// get returns nil when none is to be had, and copying must do.
func (p *pipePool) get() *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		last := p.idle[n-1]
		p.idle = p.idle[:n-1]
		return last
	}
	var fds [2]int
	if p.open == maxPipes || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // A small pipe is only slower.
	p.open++
	return &pipe{fds[0], fds[1]}
}

// put takes a pipe back. One with bytes left in it must never serve another flow.
func (p *pipePool) put(used *pipe, empty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if empty {
		p.idle = append(p.idle, used)
		return
	}
	_, _ = unix.Close(used.r), unix.Close(used.w)
	p.open--
}

func (p *pipePool) close() {
	for len(p.idle) > 0 {
		p.put(p.get(), false)
	}
}

// chunk is the result of one read, in memory or in a pipe.
type chunk struct {
	size   int
	bytes  []byte
	buffer *[bufferSize]byte // Borrowed, if not nil.
	pipe   *pipe
	pool   *pipePool
	// final is set if the sender has closed, so that more bytes or the end follow at once.
	final bool
}

func (c *chunk) free() {
	if c.pipe != nil {
		c.pool.put(c.pipe, c.size <= 0)
	} else if c.buffer != nil {
		streamBuffers.Put(c.buffer)
	}
}

func (c *chunk) writeTo(conn socket) error {
	if c.pipe == nil && c.final {
		return conn.sendWith(c.bytes, unix.MSG_MORE) // One packet then carries the FIN too.
	} else if c.pipe == nil {
		return conn.send(c.bytes)
	}
	from := c.pipe.r
	left, err := conn.writeAll(c.size, func(fd, left int) (int, error) {
		n, err := unix.Splice(from, nil, fd, nil, left, unix.SPLICE_F_NONBLOCK)
		return int(n), err
	})
	c.size = left
	return err
}

// send writes all of data, without the SIGPIPE that Write may raise.
func (s socket) send(data []byte) error { return s.sendWith(data, 0) }

func (s socket) sendWith(data []byte, flags int) error {
	_, err := s.writeAll(len(data), func(fd, left int) (int, error) {
		return unix.SendmsgN(fd, data[len(data)-left:], nil, nil, flags|unix.MSG_NOSIGNAL)
	})
	return err
}

func (s socket) writeAll(size int, write func(fd, left int) (int, error)) (left int, err error) {
	left = size
	if closed := s.raw.Write(func(fd uintptr) bool {
		for err = nil; left > 0 && err == nil; {
			var n int
			if n, err = write(int(fd), left); err == nil {
				left -= n
			}
		}
		return !errors.Is(err, unix.EAGAIN)
	}); closed != nil {
		err = closed
	}
	return left, err
}

// reader takes chunks from a connection. It borrows room only when there is
// something to read, so an idle flow holds none.
type reader struct {
	conn socket
	// pool is nil when the bytes must be seen.
	pool *pipePool
	bulk bool

	try  func(fd uintptr) bool
	last chunk
	err  error
}

func newReader(conn socket, pool *pipePool) *reader {
	r := &reader{conn: conn, pool: pool}
	r.try = r.read
	return r
}

// next returns a chunk, which the caller frees. Its errors are io.EOF, the
// connection's, os.ErrDeadlineExceeded and os.ErrClosed.
func (r *reader) next() (chunk, error) {
	switch err := r.conn.raw.Read(r.try); {
	case os.IsTimeout(err):
		return chunk{}, os.ErrDeadlineExceeded
	case err != nil:
		return chunk{}, os.ErrClosed
	}
	return r.last, r.err
}

func (r *reader) read(fd uintptr) bool {
	c := chunk{pool: r.pool}
	if r.bulk && r.pool != nil {
		c.pipe = r.pool.get()
	}
	if c.pipe != nil {
		n, err := unix.Splice(int(fd), nil, c.pipe.w, nil, pipeSize, unix.SPLICE_F_NONBLOCK)
		c.size, r.err = int(n), err
	}
	// Splice also stops short at urgent data, which only a read gets past.
	if c.size <= 0 {
		c.free()
		failed := c.pipe != nil && r.err != nil && !errors.Is(r.err, unix.EAGAIN)
		if c = (chunk{}); !failed {
			c.buffer = streamBuffers.Get().(*[bufferSize]byte)
			c.size, r.err = unix.Read(int(fd), c.buffer[:])
			c.bytes = c.buffer[:max(c.size, 0)]
		}
	}
	if c.size > 0 {
		c.final = c.pipe == nil && r.pool != nil && hasClosed(int(fd))
		r.last, r.bulk = c, c.size >= bufferSize
		return true
	}
	c.free()
	if r.err == nil {
		r.err = io.EOF
	}
	return !errors.Is(r.err, unix.EAGAIN)
}

// hasClosed reports whether the peer has sent its FIN, and nothing has gone wrong.
func hasClosed(fd int) bool {
	state := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	_, err := unix.Poll(state[:], 0)
	return err == nil && state[0].Revents == unix.POLLRDHUP
}
