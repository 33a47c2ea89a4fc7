package sock

import "sync/atomic"

// Gauge counts the handlers that are running, so that they can be bounded.
type Gauge struct{ used atomic.Int32 }

func (g *Gauge) Acquire(limit int32) bool {
	if g.used.Add(1) > limit {
		g.Release()
		return false
	}
	return true
}

func (g *Gauge) Release() { g.used.Add(-1) }

func (g *Gauge) InUse() bool { return g.used.Load() > 0 }
