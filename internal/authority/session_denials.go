package authority

import (
	"context"
	"sync"
	"time"

	"github.com/postern/postern/runner"
)

// denialDelay is how long a live run gathers new denials before it writes them. A shorter call writes only once, at its end.
const denialDelay = time.Second

// denialTimeout bounds one such write, as the end of the call waits for it.
const denialTimeout = 5 * time.Second

// history is what a session has yet to record.
type history struct {
	note callNote
	// version is the installation's at the start of the call.
	version int64

	// writing is held while denials are written, so that the final counts leave out exactly those.
	writing  sync.Mutex
	written  denialSet
	finished bool

	mu sync.Mutex
	// waiting is nil unless a write is due.
	waiting denialSet
}

// Denied puts a live run's denial up for review. It is called for the first attempt at each
// destination, and [Session.Record] counts the rest. It does not wait for the store.
func (c *Session) Denied(denial runner.Denial) {
	c.queueDenial(denialOf(c.request.Installation, denial))
}

func (c *Session) queueDenial(d Denial) {
	h := &c.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting == nil {
		h.waiting = denialSet{}
		time.AfterFunc(denialDelay, c.writeDenials)
	}
	h.waiting.add(d)
}

// writeDenials queues them again if it fails. If the store stays away, Record reports that.
func (c *Session) writeDenials() {
	h := &c.history
	h.writing.Lock()
	defer h.writing.Unlock()
	if h.finished {
		return
	}
	h.mu.Lock()
	batch := h.waiting
	h.waiting = nil
	h.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), denialTimeout)
	defer cancel()
	err := c.store.transact(ctx, recording, func(t tx) error { return t.keepDenials(c.request.Installation, h.version, batch, 0) })
	if h.written == nil {
		h.written = denialSet{}
	}
	for _, d := range batch {
		if err == nil {
			h.written.add(d)
		} else {
			c.queueDenial(d)
		}
	}
}

// finish returns those of a result's denials that have not been written, and stops the writing.
func (h *history) finish(denied []runner.Denial) denialSet {
	h.writing.Lock()
	defer h.writing.Unlock()
	h.finished = true
	rest := denialSet{}
	for _, d := range denied {
		rest.add(denialOf(h.note.Installation, d))
	}
	for id, d := range rest {
		d.Count -= h.written[id].Count
		rest[id] = d
		if d.Count <= 0 {
			delete(rest, id)
		}
	}
	return rest
}
