package gateway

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

// Drain is for after the command has ended. It reads what is still unread, and
// waits for uploads as long as they make progress.
func (g *Gateway) Drain(ctx context.Context) {
	brief, cancel := context.WithTimeout(ctx, time.Second) // Someone may still be sending.
	defer cancel()
	g.loop.do(func() { g.commandEnded = true })
	for _, in := range g.flowInboxes {
		for more := true; more && brief.Err() == nil; {
			g.loop.do(func() { more = in.takeSome() })
		}
	}
	for _, in := range g.inboxes {
		_ = in.control(func(fd int) error {
			in.empty(brief, fd)
			return nil
		})
	}
	// A flow whose owner is sought may yet be a denial to record.
	for watch := newProgress(); g.searches.used.Load() > 0 && brief.Err() == nil; {
		time.Sleep(watch.pause())
	}
	for watch := newProgress(); ctx.Err() == nil; time.Sleep(watch.pause()) {
		var patience time.Duration
		var position int64
		g.loop.do(func() {
			for f := range g.flows {
				wait, at := f.upload()
				patience, position = max(patience, wait), position+at
			}
		})
		if watch.stalled(position) >= patience {
			g.loop.do(func() { g.drained = true })
			return
		}
	}
}

// upload returns how long the client's bytes deserve to be waited for, and a
// number that changes as they move.
func (f *flow) upload() (patience time.Duration, position int64) {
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
	f.enter()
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
