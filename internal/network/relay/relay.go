// Package relay carries the TCP, UDP and pings that the ruleset lets through. It
// listens in the gateway namespace, dials from the caller's, and asks package
// verdict about every connection.
//
// The ruleset logs a granted SYN to the relay and drops it. The relay dials the
// destination, and then replays the SYN with a mark that makes the ruleset accept
// or reject it. So the client's connect has the outcome of the real one.
package relay

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/httpproxy"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
)

// The relay runs outside the command's limits, so it has its own.
const (
	maxFlows    = 4096 // Open or being dialled.
	maxSearches = 64   // Goroutines that search for a connection's owner.
)

// Resolver is what the relay needs from the run's resolver.
type Resolver interface {
	// Names returns the names that resolved to an address, the oldest first.
	Names(netip.Addr) []verdict.Name
	// HostAddrs looks up the upstream proxy.
	HostAddrs(host string) iter.Seq[netip.Addr]
}

// Config is what a relay needs. The callbacks are called concurrently.
type Config struct {
	// Rules holds the policy in force. [Relay.Review] must follow each change.
	Rules *atomic.Pointer[verdict.Rules]
	// TCP and UDP are transparent sockets, Raw4 and Raw6 raw ones, and Waiting and Denied read the NFLOG groups.
	TCP, UDP, Raw4, Raw6, Waiting, Denied *os.File
	// Loopback holds the listeners inside the sandbox for grants of localhost.
	Loopback []*os.File
	Resolver Resolver
	// Search is the host's list of DNS search domains.
	Search []string
	// Proxy, if set, is the HTTP proxy that connections go through.
	Proxy    *url.URL
	Ledger   *ledger.Ledger
	Warnings *ledger.Warnings
	// HTTP returns the proxy for the connections that are decrypted. It is nil if the run has no authority.
	HTTP func() *httpproxy.Proxy
	// Own reports whether an address is one of the host's.
	Own func(netip.Addr) bool
	// Owner finds the process behind a connection. Nil leaves it unknown.
	Owner func(src, dst netip.AddrPort) (exe string, runs func(binary string) bool)
	// Closed reports whether the sandbox is known to have closed a connection's
	// socket. It must not block. Nil leaves it unknown.
	Closed func(src, dst netip.AddrPort) bool
}

// Relay serves one run.
type Relay struct {
	config        Config
	ctx           context.Context
	proxy         *proxy
	loopbackPorts []uint16
	flowLimit     int

	raw4, raw6 sock.Socket
	// inject sends a packet into the gateway namespace, and locate gives the address
	// to dial for a destination. Tests, which have only loopback, replace both.
	inject injector
	locate func(netip.AddrPort) netip.AddrPort

	inboxes     sock.Inboxes
	flowInboxes []flowInbox
	workers     sync.WaitGroup
	searches    sock.Gauge
	// decrypted counts the sessions, and serverConns their connections to servers.
	decrypted, serverConns sock.Gauge

	// The loop's lock guards this group.
	loop  loop
	flows map[*flow]struct{}
	// waiting holds the flows whose sandbox side is not accepted yet.
	waiting map[sock.Tuple]*flow
	dials   pendingDials
	answers recentAnswers
	pipes   pipePool
	// nextSweep is zero while no sweep is due.
	nextSweep time.Time
	// sawHalfClose is set if a client has sent its FIN since makeRoom last looked.
	sawHalfClose bool
	// commandEnded is set when Drain begins, and drained if it was not cancelled.
	commandEnded, drained bool

	mu        sync.Mutex // Guards exchanges.
	exchanges map[exchangeKey]*exchange
}

// New returns a relay that works from [Relay.Start] until ctx ends.
func New(ctx context.Context, config Config) (*Relay, error) {
	proxy, err := newProxy(config.Proxy)
	if err != nil {
		return nil, err
	}
	r := &Relay{
		config: config, ctx: ctx, proxy: proxy, flowLimit: shared(affordableFlows()),
		raw4: sock.Wrap(config.Raw4), raw6: sock.Wrap(config.Raw6),
		flows: map[*flow]struct{}{}, waiting: map[sock.Tuple]*flow{}, exchanges: map[exchangeKey]*exchange{},
	}
	r.inject, r.locate = r.sendRaw, func(to netip.AddrPort) netip.AddrPort { return to }
	for _, listener := range config.Loopback {
		at, err := sock.Wrap(listener).LocalAddr()
		if err != nil {
			return nil, fmt.Errorf("inspect a localhost listener: %w", err)
		}
		r.loopbackPorts = append(r.loopbackPorts, at.Port())
	}
	return r, r.Check(config.Rules.Load().Network)
}

// Start starts to relay. After an error nothing is left running.
func (r *Relay) Start() error {
	if err := r.loop.open(); err != nil {
		return fmt.Errorf("start the relay: %w", err)
	}
	err := cmp.Or(
		r.watchInLoop(r.config.Waiting, logged(r.onWaiting)),
		r.watchInLoop(r.config.TCP, sock.Connections(r.onAccept)))
	for _, listener := range r.config.Loopback {
		err = cmp.Or(err, r.watchInLoop(listener, sock.Connections(r.onLoopback)))
	}
	if err != nil {
		r.Close()
		return fmt.Errorf("start the relay: %w", err)
	}
	r.workers.Go(func() { r.loop.run(r.expire) })
	r.inboxes.Watch(r.ctx, r.config.Denied, logged(r.onDenied))
	r.inboxes.Watch(r.ctx, r.config.UDP, sock.Datagrams(r.onDatagram))
	return nil
}

// affordableFlows leaves a quarter of the descriptors to everything else. A
// flow holds two, as pipes are shared.
func affordableFlows() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return maxFlows
	}
	return int(min(maxFlows, limit.Cur/8*3))
}

// Review resets the connections, and ends the requests, that the current rules do not allow.
func (r *Relay) Review() {
	var sessions []*session
	r.loop.do(func() {
		for f := range r.flows {
			f.reviewAfterUpdate()
			if f.state == decrypting {
				sessions = append(sessions, f.session)
			}
		}
	})
	for _, s := range sessions {
		s.served.Review()
	}
	for _, e := range r.liveExchanges() {
		if d := r.decide(r.config.Rules.Load(), e.attempt); !d.Allowed {
			r.recordDenial(e.attempt, d)
			r.dropExchange(e)
		}
	}
}

// Close ends every connection, and returns once no goroutine is left. Cancel the relay's context first.
func (r *Relay) Close() {
	r.inboxes.Close() // First, so that no exchange starts afterwards.
	r.loop.do(func() {
		r.loop.stopped = true
		for f := range r.flows {
			f.release()
		}
	})
	for _, e := range r.liveExchanges() {
		r.dropExchange(e)
	}
	r.workers.Wait()
	for _, in := range r.flowInboxes {
		_ = unix.Close(in.fd)
	}
	r.flowInboxes = nil
	r.loop.close()
	r.pipes.close()
}
