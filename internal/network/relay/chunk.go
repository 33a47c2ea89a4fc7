package relay

import (
	"cmp"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// bufferSize is also the size of read that shows a stream to be bulk.
	bufferSize = 16 << 10
	// Together the pipes take a quarter of what the kernel allows a user by default.
	pipeSize = 1 << 20
	maxPipes = 16
)

var streamBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// pipe carries spliced pages from one socket to another.
type pipe struct{ r, w int }

// pipePool lends pipes for one chunk at a time. It starts empty.
type pipePool struct {
	idle []*pipe
	open int
}

// get returns nil if no pipe is available. The caller then copies.
func (p *pipePool) get() *pipe {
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
	if empty {
		p.idle = append(p.idle, used)
		return
	}
	_, _ = unix.Close(used.r), unix.Close(used.w)
	p.open--
}

// close closes the pipes that are not lent out.
func (p *pipePool) close() {
	for len(p.idle) > 0 {
		p.put(p.get(), false)
	}
}

// chunk is the result of one read, in memory or in a pipe.
type chunk struct {
	// size is how much is left to write.
	size   int
	bytes  []byte
	buffer *[bufferSize]byte // Borrowed, if not nil.
	pipe   *pipe
	pool   *pipePool
}

// readChunk borrows room only for what there is, so an idle flow holds none. It
// splices if it is given a pool. The caller frees the chunk, unless there is an
// error: io.EOF, EAGAIN or the connection's.
func readChunk(fd int, pool *pipePool) (c chunk, err error) {
	if pool != nil {
		c = chunk{pipe: pool.get(), pool: pool}
	}
	if c.pipe != nil {
		n, err := unix.Splice(fd, nil, c.pipe.w, nil, pipeSize, unix.SPLICE_F_NONBLOCK)
		c.size = int(n)
		if c.size > 0 {
			return c, nil
		}
		// Splice also stops short at urgent data, which only a read gets past.
		c.free()
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return c, err
		}
	}
	c.buffer = streamBuffers.Get().(*[bufferSize]byte)
	c.size, err = unix.Read(fd, c.buffer[:])
	if c.size <= 0 {
		c.free()
		return c, cmp.Or(err, io.EOF)
	}
	c.bytes = c.buffer[:c.size]
	return c, nil
}

func (c *chunk) free() {
	if c.pipe != nil {
		c.pool.put(c.pipe, c.size <= 0)
	} else if c.buffer != nil {
		streamBuffers.Put(c.buffer)
	}
	*c = chunk{}
}

// writeTo writes as much as the socket takes. flags are those of send.
func (c *chunk) writeTo(fd, flags int) (err error) {
	for c.size > 0 && err == nil {
		var n int
		if c.pipe != nil {
			var spliced int64
			spliced, err = unix.Splice(c.pipe.r, nil, fd, nil, c.size, unix.SPLICE_F_NONBLOCK)
			n = int(spliced)
		} else {
			n, err = sendDirect(fd, c.bytes[len(c.bytes)-c.size:], flags)
		}
		c.size -= max(n, 0)
	}
	return err
}
