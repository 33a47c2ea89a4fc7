package runner

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxAge bounds how long a sandbox keeps what it inherited from this process, such as its resource limits.
	maxAge = time.Minute
	// checkEvery is how often a waiting sandbox is checked, besides when it is taken.
	checkEvery = time.Second
	// retryAfter follows a failure to prepare. Calls start cold meanwhile, and report the cause themselves.
	retryAfter = 5 * time.Second
	// answerTime is left to the caller for passing the result on, before the teardown takes a processor.
	answerTime = 2 * time.Millisecond
	// shortCall is how long a refill waits for the call that took the sandbox to end.
	shortCall = 50 * time.Millisecond
)

// Pool keeps sandboxes prepared, so that a call which names it starts sooner. Each is used for one
// call. A call that finds none, or that needs another kind, starts as it would without a pool.
// It is safe for concurrent use.
type Pool struct {
	caller *Caller
	// offers has no buffer: a sandbox belongs to the goroutine that made it until it is received.
	offers  chan *prepared
	closing chan struct{}
	close   sync.Once
	work    sync.WaitGroup

	ready, hits, misses atomic.Int64
}

// PoolStats counts a pool's sandboxes and calls.
type PoolStats struct {
	// Ready is the number of sandboxes that wait for a call.
	Ready int64
	// Prepared is the number of calls that got one, and Cold of those for which a sandbox was built.
	Prepared, Cold int64
}

// NewPool keeps size sandboxes prepared for the calls of caller, which is as in [Call]. It returns
// at once, and fills in the background. [Init] must have been called.
func NewPool(size int, caller *Caller) *Pool {
	p := &Pool{caller: caller, offers: make(chan *prepared), closing: make(chan struct{})}
	for range size {
		p.work.Go(p.keepOne)
	}
	return p
}

// Stats returns the counts as they are now.
func (p *Pool) Stats() PoolStats {
	return PoolStats{Ready: p.ready.Load(), Prepared: p.hits.Load(), Cold: p.misses.Load()}
}

// Close is called once the calls have ended. It returns when every sandbox is gone, or after five
// seconds if the kernel holds one, as it can on a hung mount.
func (p *Pool) Close() {
	p.close.Do(func() { close(p.closing) })
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		p.work.Wait()
	}()
	select {
	case <-gone:
	case <-time.After(teardownWait):
	}
}

// keepOne keeps one sandbox prepared until the pool closes.
func (p *Pool) keepOne() {
	for pause := time.Duration(0); p.sleep(pause); {
		s, err := prepareSandbox(p.caller)
		if err != nil {
			pause = retryAfter
			continue
		}
		pause = 0
		if !p.offer(s) {
			s.destroy()
			continue
		}
		gone := make(chan struct{})
		p.work.Go(func() {
			defer close(gone)
			<-s.released
			time.Sleep(answerTime)
			s.destroy()
		})
		select {
		case <-gone:
		case <-time.After(shortCall):
		}
	}
}

// sleep reports whether the pool is still open afterwards.
func (p *Pool) sleep(pause time.Duration) bool {
	select {
	case <-p.closing:
	case <-time.After(pause):
	}
	select {
	case <-p.closing:
		return false
	default:
		return true
	}
}

// offer reports whether a call has taken s.
func (p *Pool) offer(s *prepared) bool {
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	p.ready.Add(1)
	for usable := true; usable; {
		select {
		case p.offers <- s:
			return true
		case <-check.C:
			usable = s.usable()
		case <-p.closing:
			usable = false
		}
	}
	p.ready.Add(-1)
	return false
}

// take returns nil if no sandbox is ready. Otherwise the caller must release it.
func (p *Pool) take() *prepared {
	for {
		select {
		case s := <-p.offers:
			p.ready.Add(-1)
			if s.usable() {
				return s
			}
			s.release()
		default:
			return nil
		}
	}
}
