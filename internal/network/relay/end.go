package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/sock"
)

// end is one of a flow's two connections.
type end struct {
	flow *flow
	fd   int // -1 while there is none
	key  int32

	// epoll reports only changes, so these stay set until a system call gives EAGAIN.
	readable, writable bool
	// seen has every event so far.
	seen uint32
	// bulk is set if the last read filled a buffer.
	bulk bool
	// held is what this peer sent and the other has yet to take.
	held chunk
	// passed counts the bytes from this peer.
	passed int64
	// dropped counts the bytes from this peer that were read after the other had died.
	dropped int

	// drained is set once all that this peer sent has been passed on.
	drained bool
	// cut is set if the peer broke off, so that what it sent may be incomplete.
	cut bool
	// dead is set once the peer can take no more.
	dead bool
	// shut is set once a FIN is queued for the peer.
	shut bool
}

// attach takes over a connection, even when it fails.
func (e *end) attach(fd int) (err error) {
	const events = unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
	if e.key, err = e.flow.relay.loop.watch(fd, events, e); err != nil {
		sock.Reset(fd)
		return err
	}
	e.fd = fd
	return nil
}

func (e *end) close(broken bool) {
	if e.fd >= 0 {
		if broken {
			sock.MarkBroken(e.fd)
		}
		e.flow.relay.loop.forget(e.key, e.fd)
	}
	e.held.free()
	*e = end{flow: e.flow, fd: -1}
}

func (e *end) closeWrite() { e.shut = e.shut || closeWrite(e.fd) == nil }

func (e *end) notify(events uint32) {
	const failure = unix.EPOLLERR | unix.EPOLLHUP
	e.seen |= events
	e.readable = e.readable || events&(unix.EPOLLIN|unix.EPOLLRDHUP|failure) != 0
	e.writable = e.writable || events&(unix.EPOLLOUT|failure) != 0
	f := e.flow
	switch {
	case f.state == relaying:
		f.transfer(events == 0)
	case f.state == dialling && e == &f.server && e.writable:
		f.dialled(e.outcome(events))
	}
}

// read is [readChunk], but avoids the extra read that would only give EAGAIN.
func (e *end) read(pool *pipePool) (chunk, error) {
	if !e.bulk {
		pool = nil
	}
	data, err := readChunk(e.fd, pool)
	e.bulk = data.size >= bufferSize || e.bulk && err != nil
	// A short read has emptied the socket, unless it stopped at urgent data or the end.
	short := data.buffer != nil && !e.bulk && e.seen&^(unix.EPOLLIN|unix.EPOLLOUT) == 0
	e.readable = !short && !errors.Is(err, unix.EAGAIN)
	return data, err
}

// closing reports whether the peer has sent its FIN, and nothing has gone wrong.
func (e *end) closing() bool { return e.seen&(unix.EPOLLRDHUP|unix.EPOLLERR) == unix.EPOLLRDHUP }

// broke notes a connection's error, which the kernel reports once: later reads
// show a plain end. EPIPE is a reset that came after a proper close.
func (e *end) broke(err error) {
	e.dead, e.cut = true, e.cut || !errors.Is(err, unix.EPIPE)
}
