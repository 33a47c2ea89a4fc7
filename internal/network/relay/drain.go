package relay

import (
	"context"
	"time"
)

const (
	// stallTime is how long queued bytes may stand still before they are given up.
	stallTime = 5 * time.Second
	// quietTime is how long a client that has nothing queued gets to close. Its
	// process has ended, so its kernel's last bytes are only moments away.
	quietTime = 100 * time.Millisecond
)

// Drain is called after the command has ended. It reads what is still unread, until
// brief ends, and then waits for uploads as long as they make progress, until ctx ends.
func (r *Relay) Drain(ctx, brief context.Context) {
	r.loop.do(func() { r.commandEnded = true })
	for _, in := range r.flowInboxes {
		for more := true; more && brief.Err() == nil; {
			r.loop.do(func() { more = in.takeSome() })
		}
	}
	r.inboxes.Empty(brief)
	// A search for a flow's owner may still end in a denial, which must be recorded.
	for watch := newProgress(); r.searches.InUse() && brief.Err() == nil; {
		time.Sleep(watch.pause())
	}
	for watch := newProgress(); ctx.Err() == nil; time.Sleep(watch.pause()) {
		var timeout time.Duration
		var position int64
		r.loop.do(func() {
			for f := range r.flows {
				wait, at := f.upload()
				timeout, position = max(timeout, wait), position+at
			}
		})
		if watch.stalled(position) >= timeout {
			r.loop.do(func() { r.drained = true })
			return
		}
	}
}

// upload returns how long to wait for the client's remaining bytes, and a
// number that changes as they move.
func (f *flow) upload() (timeout time.Duration, position int64) {
	if f.session != nil {
		return f.session.upload()
	}
	if f.client.fd < 0 || f.server.dead {
		return 0, 0
	}
	left := f.undelivered()
	position = f.client.passed - int64(left)
	switch {
	case left > 0:
		return stallTime, position
	case !f.client.drained:
		return quietTime, position
	}
	f.record()
	return 0, position
}

// progress watches a number that the kernel offers no way to wait for.
type progress struct {
	start, changed time.Time
	last           int64
}

func newProgress() *progress {
	now := time.Now()
	return &progress{start: now, changed: now}
}

// stalled returns how long the number has had this value.
func (p *progress) stalled(value int64) time.Duration {
	if value != p.last {
		p.last, p.changed = value, time.Now()
	}
	return time.Since(p.changed)
}

// pause grows with the wait, so that a short one ends promptly.
func (p *progress) pause() time.Duration {
	return min(50*time.Microsecond+time.Since(p.start)/4, 50*time.Millisecond)
}
