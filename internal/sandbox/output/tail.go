package output

import "sync"

// tailSize is enough for an error message and the stack trace after it.
const tailSize = 8 << 10

// Tail keeps the end of a stream. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

// Add appends to the stream.
func (t *Tail) Add(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p[max(0, len(p)-tailSize):]...)
	if len(t.data) > 4*tailSize {
		t.data = append(t.data[:0], t.data[len(t.data)-tailSize:]...)
	}
}

// String returns the stream's last bytes.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data[max(0, len(t.data)-tailSize):])
}
