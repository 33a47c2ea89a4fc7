// Package gateway is the far end of a sandbox's network: a resolver that
// answers for granted names, and a relay that carries what the ruleset lets
// through. It listens on sockets in the gateway namespace and dials from the
// caller's. Every verdict comes from [policy.Network.Decide].
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/policy"
)

// The gateway runs outside the command's limits, so it has its own.
const (
	maxFlows    = 4096 // Open or being dialled.
	maxLearned  = 1 << 16
	maxLookups  = 1024 // Queries from the sandbox that wait for an answer.
	maxDNSConns = 64
	maxSearches = 64 // For owners, beside the loop.
)

// Host is the host's resolver configuration.
type Host = hostdns.Config

// ReadHost reads the host's resolv.conf.
func ReadHost() *Host { return hostdns.ReadConfig() }

// Config is what a gateway needs. The callbacks are called concurrently.
type Config struct {
	Network *policy.Network
	Sockets Sockets
	// Loopback holds the listeners from [ListenLoopback].
	Loopback []*os.File
	Host     *Host
	// Proxy, if set, is the HTTP proxy that connections go through.
	Proxy  *url.URL
	Ledger *ledger.Ledger
	// Learn opens the ruleset for a name's addresses, before the sandbox is told them.
	Learn func(name string, addrs []netip.Addr) error
	// Own reports whether an address is one of the host's.
	Own func(netip.Addr) bool
	// Owner finds the process behind a connection. Nil leaves it unknown.
	Owner func(src, dst netip.AddrPort) (exe string, runs func(binary string) bool)
	// Closed reports whether the sandbox is known to have closed a connection's
	// socket. It must not wait. Nil leaves it unknown.
	Closed func(src, dst netip.AddrPort) bool
}

// rules is a policy as the gateway holds it. Each update makes a new one.
type rules struct {
	*policy.Network
	deniesNames bool
}

func newRules(network *policy.Network) *rules {
	return &rules{network, slices.ContainsFunc(network.Deny(), func(e policy.Entry) bool { return e.Name != "" })}
}

// Gateway serves one run.
type Gateway struct {
	config Config
	rules  atomic.Pointer[rules]
	dns    *hostdns.Client
	proxy  *proxy
	names  addressBook
	listed recentNames

	raw4, raw6, dnsUDP socket
	// inject and locate are the ways into the gateway namespace and out to a
	// destination. Tests, which have only loopback, stand in for them.
	inject injector
	locate func(netip.AddrPort) netip.AddrPort

	inboxes       []*inbox
	flowInboxes   []flowInbox
	loopbackPorts []uint16
	flowLimit     int

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	lookups, dnsConns, searches gauge

	// The loop's lock guards this group.
	loop  loop
	flows map[*flow]struct{}
	// waiting holds the flows whose sandbox side is not accepted yet.
	waiting map[tuple]*flow
	dials   pendingDials
	answers recentAnswers
	pipes   pipePool
	// nextSweep is zero while no sweep is due.
	nextSweep time.Time
	// sawHalfClose is set if a client has sent its FIN since makeRoom last looked.
	sawHalfClose bool
	// commandEnded is set when Drain begins, and drained if it was not cancelled.
	commandEnded, drained bool

	mu        sync.Mutex
	exchanges map[exchangeKey]*exchange
	warnings  []policy.Problem
}

// New starts to serve, and returns the warnings that are known at once. It
// takes over the sockets and listeners, even when it fails.
func New(config Config) (*Gateway, []policy.Problem, error) {
	g, err := build(config)
	if err == nil {
		err = g.serve()
	}
	if err != nil {
		closeAll(config.Sockets.Files())
		closeAll(config.Loopback)
		return nil, nil, err
	}
	return g, g.initialWarnings(), nil
}

func build(config Config) (g *Gateway, err error) {
	config.Ledger = cmp.Or(config.Ledger, ledger.New(nil, nil))
	g = &Gateway{
		config: config, dns: hostdns.NewClient(config.Host), flowLimit: affordableFlows(),
		raw4: wrap(config.Sockets.Raw4), raw6: wrap(config.Sockets.Raw6), dnsUDP: wrap(config.Sockets.DNSUDP),
		flows: map[*flow]struct{}{}, waiting: map[tuple]*flow{}, exchanges: map[exchangeKey]*exchange{},
	}
	g.inject, g.locate = g.sendRaw, func(to netip.AddrPort) netip.AddrPort { return to }
	g.rules.Store(newRules(config.Network))
	if g.proxy, err = newProxy(config.Proxy); err != nil {
		return nil, err
	}
	for _, listener := range config.Loopback {
		if err := wrap(listener).control(func(fd int) error {
			at, err := unix.Getsockname(fd)
			g.loopbackPorts = append(g.loopbackPorts, addrPort(at).Port())
			return err
		}); err != nil {
			return nil, fmt.Errorf("inspect a localhost listener: %w", err)
		}
	}
	return g, g.Check(config.Network)
}

func (g *Gateway) serve() error {
	if err := g.loop.open(); err != nil {
		return fmt.Errorf("start the relay: %w", err)
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	sockets := g.config.Sockets
	err := cmp.Or(g.watchInLoop(sockets.Waiting, logged(g.onWaiting)), g.watchInLoop(sockets.RelayTCP, connections(g.onAccept)))
	for _, listener := range g.config.Loopback {
		err = cmp.Or(err, g.watchInLoop(listener, connections(g.onLoopback)))
	}
	if err != nil {
		g.Close()
		return fmt.Errorf("start the relay: %w", err)
	}
	g.workers.Go(func() { g.loop.run(g.expire) })
	g.watch(sockets.DNSUDP, datagrams(g.onQuery))
	g.watch(sockets.DNSTCP, connections(g.onDNSConn))
	g.watch(sockets.Denied, logged(g.onDenied))
	g.watch(sockets.RelayUDP, datagrams(g.onDatagram))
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

// Update puts another policy in force, and resets what it does not allow.
func (g *Gateway) Update(network *policy.Network) error {
	if err := g.Check(network); err != nil {
		return err
	}
	// Whatever joins the tables after this store is judged by the new rules.
	g.rules.Store(newRules(network))
	g.loop.do(func() {
		for f := range g.flows {
			f.review()
		}
	})
	for _, e := range g.liveExchanges() {
		if ruling := g.judge(network, e.attempt); !ruling.Allowed {
			g.deny(e.attempt, ruling)
			g.dropExchange(e)
		}
	}
	return nil
}

// Close ends every connection, and returns once no goroutine is left.
func (g *Gateway) Close() {
	g.cancel()
	// Closing an inbox waits for its handler, so that nothing new starts after it.
	for _, in := range g.inboxes {
		_ = in.Close()
	}
	g.loop.do(func() {
		g.loop.stopped = true
		for f := range g.flows {
			f.release()
		}
	})
	for _, e := range g.liveExchanges() {
		g.dropExchange(e)
	}
	g.workers.Wait()
	closeAll(g.config.Sockets.Files())
	for _, in := range g.flowInboxes {
		_ = unix.Close(in.fd)
	}
	g.flowInboxes = nil
	g.loop.close()
	g.pipes.close()
}

// gauge counts the uses of something bounded.
type gauge struct{ used atomic.Int32 }

func (g *gauge) acquire(limit int32) bool {
	if g.used.Add(1) > limit {
		g.release()
		return false
	}
	return true
}

func (g *gauge) release() { g.used.Add(-1) }
