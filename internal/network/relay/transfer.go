package relay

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
	f.relay.sweepSoon()
	f.firstBytes = &firstBytes{}
	if !f.wantsName() {
		f.record()
	}
	f.transfer(false)
}

// transfer carries bytes both ways, as far as it can without blocking.
// fromQueue says that the call comes from the loop's run queue, and not from epoll.
func (f *flow) transfer(fromQueue bool) {
	f.mute(false)
	up, down := f.forward(&f.server, &f.client), f.forward(&f.client, &f.server)
	f.requeued = f.requeued && !fromQueue
	switch {
	case f.state != relaying:
	case f.teardown == nil && (f.client.gone() || f.server.gone()):
		f.teardown = newProgress()
		f.resetWhenSent()
	case f.teardown == nil && f.client.drained && f.server.drained:
		f.complete()
	}
	if loop := &f.relay.loop; (up || down) && !f.requeued && f.state == relaying {
		f.requeued, loop.unfinished = true, append(loop.unfinished, f.client.key)
	}
}

// forward copies src's bytes to dst, and then its FIN or its failure.
// It reports whether it stopped only because its turn was over.
func (f *flow) forward(dst, src *end) bool {
	for turn := 0; f.state == relaying && f.flush(dst, src) && src.readable && !src.drained; turn++ {
		if turn == chunksInATurn {
			return true
		}
		if src == &f.client && f.firstBytes != nil {
			data, err := src.read(nil)
			if !errors.Is(err, unix.EAGAIN) {
				f.checkName(data.bytes, err)
				data.free()
			}
			continue
		}
		if src == &f.server && f.holdsServer() {
			return false
		}
		data, err := src.read(&f.relay.pipes)
		switch {
		case err == nil:
			f.pass(dst, src, data)
		case errors.Is(err, unix.EAGAIN):
		default:
			if !errors.Is(err, io.EOF) {
				src.broke(err)
			}
			src.drained = true
			f.relay.sawHalfClose = f.relay.sawHalfClose || src == &f.client
			// When both directions are done, the close that follows sends the FIN.
			if !src.cut && (!dst.drained || src.dead) {
				dst.closeWrite()
			}
		}
	}
	return false
}

// pass queues a chunk for dst.
func (f *flow) pass(dst, src *end, data chunk) {
	src.held, f.answered = data, src == &f.server
	if !dst.dead {
		src.passed += int64(data.size)
		f.record()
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

// resetWhenSent resets the flow of a peer that is gone. A reset discards what is
// queued, so those bytes are waited for.
func (f *flow) resetWhenSent() {
	gone, other := &f.client, &f.server
	if !gone.gone() {
		gone, other = other, gone
	}
	// A FIN counts as one byte, and needs no acknowledgement.
	spare := 1
	if gone.cut {
		spare = 0
	}
	if left := queued(other.fd, unix.SIOCOUTQ); left <= spare || f.teardown.stalled(int64(left)) > stallTime {
		// A client that is still sending finds out from the reset.
		if f.client.dead || f.client.seen&unix.EPOLLRDHUP != 0 || f.relay.commandEnded {
			f.warnIfCut(serverStalled())
		}
		f.abort()
	} else {
		f.expireIn(max(f.teardown.pause(), time.Millisecond))
	}
}
