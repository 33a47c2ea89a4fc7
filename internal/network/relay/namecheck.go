package relay

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/postern/postern/internal/network/sniff"
	"github.com/postern/postern/internal/network/verdict"
)

// What may be TLS or HTTP is held for no more than this.
const (
	maxHeld  = 64 << 10
	holdTime = 10 * time.Second
)

// firstBytes is what a client has sent before its name is known.
type firstBytes struct {
	seen   []byte
	passed int
}

// checkName takes the outcome of a read from the client, and passes its first
// bytes on if the name in them is allowed: an address may serve many sites.
// Where no name matters, nothing is held, but the name is still noted, since an
// update may make it matter.
func (f *flow) checkName(data []byte, err error) {
	first := f.firstBytes
	first.seen = append(first.seen, data...)
	ended := err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	hosts, state := sniff.Scan(first.seen, ended)
	if state == sniff.Unclear && len(first.seen) > maxHeld {
		state = sniff.GiveUp(first.seen)
	}
	strict := f.verdict.Decrypt == verdict.Always
	switch {
	case strict && ended && len(first.seen) == 0: // A port check, which must not get the server's greeting.
		f.finish(false)
		return
	case state != sniff.Unclear:
	case f.verdict.Decrypt != verdict.Never && sniff.IsHTTP2(first.seen):
		state = sniff.Complete // The client may wait for the server's settings before it gives a name.
	case strict && err != nil:
		state = sniff.Complete
	case strict:
		state = sniff.Incomplete
	}
	if state == sniff.Incomplete && err == nil && len(first.seen) <= maxHeld {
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
		f.firstBytes = nil
		if f.verdict.Site != (verdict.Site{}) {
			f.handOver(first.seen)
			return
		}
	}
	if f.teardown == nil {
		f.deadline = time.Time{}
	}
	if fresh := first.seen[first.passed:]; len(fresh) > 0 {
		f.pass(&f.server, &f.client, chunk{size: len(fresh), bytes: fresh})
		first.passed = len(first.seen)
	}
	if ended && !errors.Is(err, io.EOF) {
		f.client.broke(err)
	}
}

func (f *flow) wantsName() bool {
	return f.verdict.CheckHosts || f.relay.config.Rules.Load().Learning() != nil
}

// acceptHosts notes the hosts that were read, and reports whether the flow may go on.
func (f *flow) acceptHosts(hosts []string, readable bool) bool {
	f.hosts, f.unreadable = slices.Compact(hosts), !readable
	f.opening = verdict.OtherProtocol
	if len(hosts) > 0 || !readable || sniff.IsTLSOrHTTP(f.firstBytes.seen) {
		f.opening = verdict.TLSOrHTTP
	}
	f.tunnelPort = sniff.TunnelPort(f.firstBytes.seen)
	if f.tunnelPort != 0 {
		for _, target := range f.hosts {
			if addr, err := netip.ParseAddr(target); err == nil {
				f.relay.noteIfOwn(f.attempt, addr.WithZone(""))
			}
		}
	}
	if f.meter != nil { // Bytes have passed before the name came, as is usual in HTTP/2.
		f.relay.recordWouldDeny(f.attempt, verdict.WouldDenyHosts)
	}
	if !readable && f.verdict.CheckHosts || len(hosts) > 0 && f.wantsName() || f.verdict.Decrypt != verdict.Never {
		return f.review()
	}
	return true
}
