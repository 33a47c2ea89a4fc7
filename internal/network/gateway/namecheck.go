package gateway

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/postern/postern/internal/network/sniff"
)

// What may be TLS or HTTP is held for no more than this.
const (
	maxHeld  = 64 << 10
	holdTime = 10 * time.Second
)

// greeting is what a client has sent before its name is known.
type greeting struct {
	seen   []byte
	passed int
}

// checkName takes the outcome of a read from the client, and passes its first
// bytes on if the name in them is allowed: an address may serve many sites.
// Where no name matters, nothing is held, but the name is still noted, since an
// update may make it matter.
func (f *flow) checkName(data []byte, err error) {
	g := f.greeting
	g.seen = append(g.seen, data...)
	ended := err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	hosts, state := sniff.Scan(g.seen, ended)
	if state == sniff.Unclear && len(g.seen) > maxHeld {
		state = sniff.GiveUp(g.seen)
	}
	if state == sniff.Incomplete && err == nil && len(g.seen) <= maxHeld {
		if f.wantsName() {
			if f.deadline.IsZero() {
				f.expireIn(holdTime)
			}
			return
		}
		state = sniff.Unclear
	}
	if state != sniff.Unclear {
		if !f.acceptHosts(hosts, state == sniff.Complete) {
			return
		}
		f.greeting = nil
	}
	if f.collapse == nil {
		f.deadline = time.Time{}
	}
	if fresh := g.seen[g.passed:]; len(fresh) > 0 {
		f.pass(&f.server, &f.client, chunk{size: len(fresh), bytes: fresh})
		g.passed = len(g.seen)
	}
	if ended && !errors.Is(err, io.EOF) {
		f.client.broke(err)
	}
}

func (f *flow) wantsName() bool { return f.strict || f.gateway.rules.Load().Learning() != nil }

// acceptHosts rules on what was read. Unreadable TLS or HTTP could name anyone.
func (f *flow) acceptHosts(hosts []string, readable bool) bool {
	f.hosts, f.unreadable = slices.Compact(hosts), !readable
	f.tunnelPort = sniff.TunnelPort(f.greeting.seen)
	if f.meter != nil { // Bytes have passed before the name came, as is usual in HTTP/2.
		f.gateway.rehearseHosts(f.attempt, f.hosts)
	}
	if !readable && f.strict || len(hosts) > 0 && f.wantsName() {
		return f.review()
	}
	return true
}
