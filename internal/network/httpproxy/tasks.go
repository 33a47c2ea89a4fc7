package httpproxy

import "sync"

// tasks is a WaitGroup that refuses new members once it is waited for. net/http
// can call a handler or a dialler after the connection that it is for has ended.
type tasks struct {
	mu     sync.Mutex
	closed bool
	group  sync.WaitGroup
}

// add reports whether the caller may go on. If so, it must call done.
func (t *tasks) add() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.group.Add(1)
	}
	return !t.closed
}

func (t *tasks) done() { t.group.Done() }

// start runs f in a goroutine. Only the goroutine that will call wait may call it.
func (t *tasks) start(f func()) { t.group.Go(f) }

func (t *tasks) wait() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.group.Wait()
}
