package gateway

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/postern/postern/internal/sniff"
)

// What may be TLS or HTTP is held for no more than this.
const (
	maxHeld  = 64 << 10
	holdTime = 10 * time.Second
)

// checkName reads the client's first bytes, and passes them on if the name in
// them is allowed: an address may serve many sites. It reports false once it
// has refused the flow. Where no name matters, nothing is held, but the name is
// still noted, since an update may make it matter.
func (f *flow) checkName() bool {
	if !f.wantsName() {
		f.enter()
	}
	in := newReader(f.client.socket, nil)
	var seen []byte
	passed, timed := 0, false
	for {
		data, err := in.next()
		if err == nil {
			seen = append(seen, data.bytes...)
			data.free()
		}
		hosts, state := sniff.Scan(seen, err != nil && !errors.Is(err, os.ErrDeadlineExceeded))
		if state == sniff.Unclear && len(seen) > maxHeld {
			state = sniff.GiveUp(seen)
		}
		if state == sniff.Incomplete && err == nil && len(seen) <= maxHeld {
			if f.wantsName() {
				timed = timed || f.client.SetReadDeadline(time.Now().Add(holdTime)) == nil
				continue
			}
			state = sniff.Unclear
		}
		if state != sniff.Unclear && !f.acceptHosts(hosts, state == sniff.Complete) {
			return false
		}
		if timed {
			timed = f.client.SetReadDeadline(time.Time{}) != nil
		}
		if passed < len(seen) {
			f.pass(&f.server, &f.client, &chunk{size: len(seen) - passed, bytes: seen[passed:]})
			passed = len(seen)
		}
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
			// The next read would show a plain end.
			f.client.cut.Store(true)
			f.client.dead.Store(true)
		}
		if state != sniff.Unclear {
			return true
		}
	}
}

func (f *flow) wantsName() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.strict || f.gateway.rules.Load().Learning() != nil
}

// acceptHosts rules on what was read. Unreadable TLS or HTTP could name anyone.
func (f *flow) acceptHosts(hosts []string, readable bool) bool {
	f.mu.Lock()
	f.hosts, f.unreadable = hosts, !readable
	over, strict := f.over, f.strict
	f.mu.Unlock()
	switch {
	case over:
		return len(hosts) == 0 && readable
	case !readable && strict, len(hosts) > 0 && f.wantsName():
		return f.review()
	}
	return true
}
