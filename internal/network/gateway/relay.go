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
	f.gateway.sweepSoon()
	f.greeting = &greeting{}
	if !f.wantsName() {
		f.enter()
	}
	f.relay(false)
}

// relay carries bytes both ways, as far as it can without waiting. asked says
// that this is the turn that it had asked for.
func (f *flow) relay(asked bool) {
	f.mute(false)
	up, down := f.forward(&f.server, &f.client), f.forward(&f.client, &f.server)
	f.inLine = f.inLine && !asked
	switch {
	case f.state == over:
	case f.collapse == nil && (f.client.gone() || f.server.gone()):
		f.collapse = newProgress()
		f.settle()
	case f.collapse == nil && f.client.drained && f.server.drained:
		f.complete()
	}
	if loop := &f.gateway.loop; (up || down) && !f.inLine && f.state == relaying {
		f.inLine, loop.unfinished = true, append(loop.unfinished, f.client.key)
	}
}

// forward passes on what src has sent, and then the way in which it stopped.
// It reports whether it could have gone on.
func (f *flow) forward(dst, src *end) bool {
	for turn := 0; f.state == relaying && f.flush(dst, src) && src.readable && !src.drained; turn++ {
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
			f.gateway.sawHalfClose = f.gateway.sawHalfClose || src == &f.client
			// When both directions are done, the close that follows says the same.
			if !src.cut && (!dst.drained || src.dead) {
				dst.closeWrite()
			}
		}
	}
	return false
}

// pass puts a chunk up for writing.
func (f *flow) pass(dst, src *end, data chunk) {
	src.held, f.answered = data, src == &f.server
	if !dst.dead {
		src.passed += int64(data.size)
		f.enter()
	}
}

// count adds bytes that were written to dst to the ledger.
func (f *flow) count(dst *end, size int) {
	if dst == &f.server {
		f.meter.Sent.Add(int64(size))
	} else {
		f.meter.Received.Add(int64(size))
	}
}

// flush writes what src holds, and reports whether that is done. Once dst is
// dead, chunks are dropped instead: what dst sent before may still be on its
// way, and src might not read while its own writes are stuck.
func (f *flow) flush(dst, src *end) bool {
	if src.held.size > 0 && !dst.dead {
		if !dst.writable {
			return false
		}
		flags := 0
		if src.closing() {
			flags = unix.MSG_MORE // More bytes or the FIN follow at once, and can share a packet.
		}
		before := src.held.size
		err := src.held.writeTo(dst.fd, flags)
		f.count(dst, before-src.held.size)
		if errors.Is(err, unix.EAGAIN) {
			dst.writable = false
			return false
		} else if err != nil {
			dst.broke(err)
		}
	}
	src.dropped += src.held.size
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
		// A client that is still sending learns of the loss from the reset.
		if f.client.dead || f.client.seen&unix.EPOLLRDHUP != 0 || f.gateway.commandEnded {
			f.giveUp(serverStalled())
		}
		f.abort()
	} else {
		f.expireIn(max(f.collapse.pause(), time.Millisecond))
	}
}
