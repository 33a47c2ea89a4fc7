package relay

import (
	"container/list"
	"net/netip"
)

// pendingDials holds the flows whose client still waits in connect. Such a flow
// can be dropped at no cost but time, as the client sends its SYN again.
type pendingDials struct {
	byAge list.List // of *flow, the oldest first
	count map[netip.AddrPort]int
}

func (p *pendingDials) add(f *flow) {
	if p.count == nil {
		p.count = map[netip.AddrPort]int{}
	}
	p.count[f.Dst]++
	f.pending = p.byAge.PushBack(f)
}

func (p *pendingDials) remove(f *flow) {
	if f.pending == nil {
		return
	}
	p.byAge.Remove(f.pending)
	f.pending = nil
	p.count[f.Dst]--
	if p.count[f.Dst] == 0 {
		delete(p.count, f.Dst)
	}
}

// yieldingTo returns the oldest dial to a destination that has more of them
// than dst has, or nil. So a silent destination cannot keep another one out.
func (p *pendingDials) yieldingTo(dst netip.AddrPort) *flow {
	own := p.count[dst]
	if others := p.byAge.Len() - own; others <= own {
		return nil
	}
	for e := p.byAge.Front(); e != nil; e = e.Next() {
		if f := e.Value.(*flow); p.count[f.Dst] > own {
			return f
		}
	}
	return nil
}

// makeRoom reports whether a flow to dst can have a slot. If need be, it ends
// the flows that their clients have closed, or else another destination's dial.
func (r *Relay) makeRoom(dst netip.AddrPort) bool {
	full := func() bool { return len(r.flows) >= r.flowLimit }
	if full() && r.sawHalfClose {
		r.sawHalfClose = false
		for f := range r.flows {
			if !f.halfOpen {
				f.endIfClosed()
			}
		}
	}
	if !full() {
		return true
	}
	f := r.dials.yieldingTo(dst)
	if f != nil {
		f.abort()
	}
	return f != nil
}
