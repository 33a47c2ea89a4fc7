package gateway

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// chunksInATurn keeps a fast stream from holding up the others.
const chunksInATurn = 4

func (f *flow) startRelay() {
	f.become(relaying)
	f.greeting = &greeting{}
	if !f.wantsName() {
		f.enter()
	}
	f.relay(false)
}

// relay carries bytes both ways, as far as it can without waiting. asked says
// that this is the turn that it had asked for.
func (f *flow) relay(asked bool) {
	up, down := f.forward(&f.server, &f.client), f.forward(&f.client, &f.server)
	f.inLine = f.inLine && !asked
	switch {
	case f.state == over:
	case f.collapse == nil && (f.client.gone() || f.server.gone()):
		f.collapse = newProgress()
		f.settle()
	case f.collapse == nil && f.client.drained && f.server.drained:
		f.finish(false)
	}
	if loop := &f.gateway.loop; (up || down) && !f.inLine && f.state == relaying {
		f.inLine, loop.unfinished = true, append(loop.unfinished, f.client.key)
	}
}

// forward passes on what src has sent, and then the way in which it stopped.
// It reports whether it could have gone on.
func (f *flow) forward(dst, src *end) bool {
	for turn := 0; f.state == relaying && flush(dst, src) && src.readable && !src.drained; turn++ {
		if turn == chunksInATurn {
			return true
		}
		if src == &f.client && f.greeting != nil {
			if data, err := src.read(nil); !errors.Is(err, unix.EAGAIN) {
				f.checkName(data.bytes, err)
				data.free()
			}
			continue
		}
		switch data, err := src.read(&f.gateway.pipes); {
		case err == nil:
			f.pass(dst, src, data)
		case errors.Is(err, unix.EAGAIN):
		default:
			if !errors.Is(err, io.EOF) {
				src.broke(err)
			}
			src.drained = true
			// When both directions are done, the close that follows says the same.
			if !src.cut && (!dst.drained || src.dead) {
				closeWrite(dst.fd)
			}
		}
	}
	return false
}

// pass counts a chunk, and puts it up for writing.
func (f *flow) pass(dst, src *end, data chunk) {
	if src.held = data; dst.dead {
		return
	}
	size := int64(data.size)
	src.passed += size
	if meter := f.enter(); src == &f.client {
		meter.Sent.Add(size)
	} else {
		meter.Received.Add(size)
	}
}

// flush writes what src holds, and reports whether that is done. Once dst is
// dead, chunks are dropped instead: what dst sent before may still be on its
// way, and src might not read while its own writes are stuck.
func flush(dst, src *end) bool {
	if src.held.size > 0 && !dst.dead {
		if !dst.writable {
			return false
		}
		flags := 0
		if src.closing() {
			flags = unix.MSG_MORE // More bytes or the FIN follow at once, and can share a packet.
		}
		if err := src.held.writeTo(dst.fd, flags); errors.Is(err, unix.EAGAIN) {
			dst.writable = false
			return false
		} else if err != nil {
			dst.broke(err)
		}
	}
	src.held.free()
	return true
}

// gone reports whether the peer is dead and its last bytes are passed on.
func (e *end) gone() bool { return e.dead && e.drained }

// settle resets the flow of a peer that is gone. A reset discards what is
// queued, so those bytes are waited for.
func (f *flow) settle() {
	gone, other := &f.client, &f.server
	if !gone.gone() {
		gone, other = other, gone
	}
	// A FIN counts as one byte, and needs no acknowledgement.
	spare := 1
	if gone.cut {
		spare = 0
	}
	if left := queued(other.fd, unix.SIOCOUTQ); left <= spare || f.collapse.stalled(int64(left)) > stallTime {
		f.abort()
	} else {
		f.expireIn(max(f.collapse.pause(), time.Millisecond))
	}
}
