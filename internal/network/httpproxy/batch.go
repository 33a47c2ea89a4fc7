package httpproxy

import (
	"net"
	"sync"
	"time"
)

const (
	// fullRecord is the most data that one TLS record holds.
	fullRecord = 16 << 10
	// batchSize bounds what one system call writes.
	batchSize = 128 << 10
	// batchDelay is how long a full record waits for the next one.
	batchDelay = time.Millisecond
)

// batching is the connection under the client's TLS. crypto/tls writes each record by itself, and a
// download spends most of its time in those system calls. So a full record, which is rarely the last,
// waits for more. Any other is sent at once with those before it, and that includes the closing alert.
type batching struct {
	net.Conn
	mu      sync.Mutex
	pending []byte
	timer   *time.Timer
	err     error
}

func (c *batching) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first, full := len(c.pending) == 0, len(record) >= fullRecord
	if first && !full && c.err == nil {
		return c.Conn.Write(record)
	}
	c.pending = append(c.pending, record...)
	switch {
	case !full || len(c.pending)+len(record) > batchSize:
		c.flush()
	case c.timer == nil:
		c.timer = time.AfterFunc(batchDelay, c.flushLate)
	case first:
		c.timer.Reset(batchDelay)
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(record), nil
}

func (c *batching) flush() {
	if len(c.pending) > 0 && c.err == nil {
		_, c.err = c.Conn.Write(c.pending)
	}
	c.pending = c.pending[:0]
}

// flushLate also frees the buffer, as the download has paused.
func (c *batching) flushLate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
	c.pending = nil
}
