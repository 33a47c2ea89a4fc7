package gateway

import (
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// relay carries bytes both ways until the flow is over.
func (f *flow) relay() {
	f.helpers.Go(func() {
		growStack()
		f.forward(&f.client, &f.server)
	})
	allowed := f.checkName()
	if allowed {
		f.forward(&f.server, &f.client)
	}
	f.helpers.Wait()
	if allowed {
		f.enter() // No byte may have passed.
	}
}

// growStack takes at once the stack that a flow's goroutine will need. The runtime
// would get there by copying it twice, when it is deep and slow to copy.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}

// forward passes on all that src sends, and then the way in which it stopped.
func (f *flow) forward(dst, src *end) {
	in := newReader(src.socket, &f.gateway.pipes)
	var err error
	for err == nil {
		var data chunk
		if data, err = in.next(); err == nil {
			f.pass(dst, src, &data)
			data.free()
		}
	}
	if errors.Is(err, os.ErrClosed) {
		return
	}
	if !errors.Is(err, io.EOF) {
		src.cut.Store(true)
		src.dead.Store(true)
	}
	src.drained.Store(true)
	// When both directions are done, the close that follows says the same.
	if !src.cut.Load() && (!dst.drained.Load() || src.dead.Load()) {
		_ = dst.control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
	}
	f.settle(src, dst)
}

// pass writes one chunk. Once dst is dead, chunks are dropped instead: what dst
// sent before may still be on its way, and src might not read while its own
// writes are stuck.
func (f *flow) pass(dst, src *end, data *chunk) {
	if dst.dead.Load() {
		return
	}
	src.holding.Store(true)
	defer src.holding.Store(false)
	// Counting first means that no answer can overtake the count.
	size := int64(data.size)
	src.passed.Add(size)
	if meter := f.enter(); src == &f.client {
		meter.Sent.Add(size)
	} else {
		meter.Received.Add(size)
	}
	if err := data.writeTo(dst.socket); err != nil {
		// The kernel reports a reset once, so dst's reader will see a plain end.
		// EPIPE is a reset that came after a proper close.
		if !errors.Is(err, unix.EPIPE) {
			dst.cut.Store(true)
		}
		dst.dead.Store(true)
		f.settle(dst, src)
	}
}

// settle resets the flow once a peer is dead and its last bytes are passed on.
// A reset discards what is queued, so those bytes are waited for.
func (f *flow) settle(gone, other *end) {
	if !gone.dead.Load() || !gone.drained.Load() {
		return
	}
	f.collapse.Do(func() {
		f.helpers.Go(func() {
			// A FIN counts as one byte, and needs no acknowledgement.
			spare := 1
			if gone.cut.Load() {
				spare = 0
			}
			for watch := newProgress(); f.gateway.ctx.Err() == nil; {
				left := other.queued(unix.SIOCOUTQ)
				if left <= spare || watch.stalled(int64(left)) > stallTime {
					f.abort()
					return
				}
				time.Sleep(watch.pause())
			}
		})
	})
}
