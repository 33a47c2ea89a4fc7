// Package boundary is the network side of one run: it joins the namespaces, the
// ruleset and the gateway, with or without root.
package boundary

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/network/gateway"
	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/httpproxy"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/owner"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/netns"
	"github.com/postern/postern/policy"
)

var errClosed = errors.New("the run has ended")

// Config is what a boundary enforces, and where it records the outcome.
type Config struct {
	Network *policy.Network
	// Proxy is an HTTP CONNECT proxy to dial through, or nil.
	Proxy  *url.URL
	Ledger *ledger.Ledger
	// Credentials are the policy's. Their hosts are decrypted.
	Credentials []policy.Credential
	// HTTP returns the proxy for the hosts that are decrypted. It is called only once the command runs, and is
	// nil if the policy has no rule and no credential: the command then trusts no authority of the run's.
	HTTP func() *httpproxy.Proxy
}

// Snapshot is a live boundary's ruleset, resolved addresses and counters.
type Snapshot = firewall.Snapshot

// Boundary is safe for concurrent use.
type Boundary struct {
	spaces *namespaces
	host   func() *hostdns.Config
	finder atomic.Pointer[owner.Finder]
	// proxied says that names get stand-in addresses.
	proxied bool
	closed  sync.Once

	// mu is held from Serve until the build has ended, so whoever takes it sees
	// the fields below complete. It also puts updates in one order.
	mu       sync.Mutex
	err      error // why the boundary does not serve: the build failed, or errClosed
	warnings []policy.Problem
	sockets  sockets
	own      *ownAddresses
	apply    func(*firewall.Ruleset) (*firewall.Firewall, error)
	firewall *firewall.Firewall
	gateway  *gateway.Gateway
}

// Open is [Create] and [Boundary.Serve].
func Open(config Config) (*Boundary, error) {
	b, err := Create()
	if err == nil {
		b.Serve(config)
	}
	return b, err
}

// Create makes only what a container needs to start, which is the sandbox's namespace.
func Create() (*Boundary, error) {
	spaces, err := createNamespaces()
	if err != nil {
		return nil, err
	}
	return &Boundary{spaces: spaces, host: sync.OnceValue(hostdns.ReadConfig)}, nil
}

// Serve builds the rest in the background. The command must not start before [Boundary.Ready].
func (b *Boundary) Serve(config Config) {
	if b.apply != nil { // What a prepared boundary has read of the host's resolver may be stale.
		b.host = sync.OnceValue(hostdns.ReadConfig)
	}
	b.proxied = config.Proxy != nil
	b.mu.Lock()
	go func() {
		defer b.mu.Unlock()
		b.err = b.build(config)
	}()
}

func (b *Boundary) connect(loopback []uint16) (err error) {
	if b.sockets, err = b.spaces.configure(loopback); err != nil {
		return err
	}
	if err := b.sockets.gateway.CheckPolled(); err != nil {
		return err
	}
	b.own, err = watchOwnAddresses()
	return err
}

// build leaves whatever it has opened for Close, also after an error.
func (b *Boundary) build(config Config) (err error) {
	if b.apply == nil { // A prepared boundary is connected already.
		if err := b.connect(loopbackPorts(config.Network)); err != nil {
			return err
		}
		b.apply = func(r *firewall.Ruleset) (*firewall.Firewall, error) { return firewall.Apply(b.sockets.nftables, r) }
	}
	ruleset, err := b.compile(config.Network)
	if err != nil {
		return err
	}
	if b.firewall, err = b.apply(ruleset); err != nil {
		return explain(err, loadingRules)
	}
	served, loopback := b.sockets.gateway, b.sockets.loopback
	b.sockets.gateway, b.sockets.loopback = gateway.Sockets{}, nil // The gateway closes them.
	b.gateway, b.warnings, err = gateway.New(gateway.Config{
		Network: config.Network, Proxy: config.Proxy, Ledger: config.Ledger,
		Credentials: config.Credentials, HTTP: config.HTTP,
		Sockets: served, Loopback: loopback, Host: b.host(),
		AddToRuleset: func(name string, addrs []netip.Addr) error { return b.firewall.Learn(name, addrs, b.own.contains) },
		Own:          b.own.contains,
		Owner:        b.findOwner, Closed: b.socketClosed,
	})
	return err
}

func (b *Boundary) compile(network *policy.Network) (*firewall.Ruleset, error) {
	if err := owner.Check(network); err != nil {
		return nil, err
	}
	own, err := b.own.current()
	if err != nil {
		return nil, err
	}
	if b.proxied {
		network = network.WithStandIns(wire.StandInRange())
	}
	return firewall.Compile(network, own), nil
}

func (b *Boundary) findOwner(src, dst netip.AddrPort) (string, func(string) bool) {
	if finder := b.finder.Load(); finder != nil {
		return finder.Find(src, dst)
	}
	return "", nil
}

func (b *Boundary) socketClosed(src, dst netip.AddrPort) bool {
	finder := b.finder.Load()
	return finder != nil && finder.Closed(src, dst)
}

// SandboxNamespace returns a path that is valid until Close.
func (b *Boundary) SandboxNamespace() string { return pathOf(b.spaces.Sandbox) }

// GatewayNamespace is like SandboxNamespace, but only for after Ready.
func (b *Boundary) GatewayNamespace() string { return pathOf(b.spaces.Gateway) }

// Helper is nil for root. Otherwise it has to start the container, and Close waits until that has ended.
func (b *Boundary) Helper() *helper.Process { return b.spaces.helper }

func pathOf(f *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd())
}

// ResolvConf returns the sandbox's /etc/resolv.conf. It does not wait for the build.
func (b *Boundary) ResolvConf() []byte {
	resolver, _ := netns.GatewayAddrs()
	return b.host().ResolvConf(resolver)
}

// Ready waits until the ruleset is in force and the gateway serves, and returns warnings.
func (b *Boundary) Ready() ([]policy.Problem, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.warnings, b.err
}

// Attach names the sandbox's PID 1 by its pid on the host, once its root is built. Until then no
// connection has a known owner, and grants with a binary deny. image is nil unless that root is writable.
func (b *Boundary) Attach(pid int, image *owner.Image, network *policy.Network) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil && b.sockets.diag != nil {
		finder := owner.New(b.sockets.diag, pid, image)
		finder.Bind(network)
		b.finder.Store(finder)
		b.sockets.diag = nil // The finder closes it.
	}
}

// Update replaces the policy and resets the connections that it no longer
// allows. After an error the old one is still in force.
func (b *Boundary) Update(network *policy.Network) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return b.err
	}
	if err := b.gateway.Check(network); err != nil {
		return err
	}
	ruleset, err := b.compile(network)
	if err != nil {
		return err
	}
	// The ruleset goes first, so that a name which only the new policy grants is
	// never answered before its addresses can be added. In between, both policies apply.
	if err := b.firewall.Update(ruleset); err != nil {
		return err
	}
	if finder := b.finder.Load(); finder != nil {
		finder.Bind(network)
	}
	b.gateway.Update(network)
	return nil
}

// Inspect returns the ruleset as it is now.
func (b *Boundary) Inspect() (Snapshot, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return Snapshot{}, b.err
	}
	return b.firewall.Inspect()
}

// Drain is called once the command has ended. It lets uploads finish while they
// make progress, and completes the ledger.
func (b *Boundary) Drain(ctx context.Context) {
	if _, err := b.Ready(); err == nil {
		b.gateway.Drain(ctx)
	}
}

// Warnings returns what has gone wrong on the host's side since Ready, such as
// a silent DNS server. It can be called after Close.
func (b *Boundary) Warnings() []policy.Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gateway == nil {
		return nil
	}
	return b.gateway.Warnings()
}

// Stop ends every connection, after which the ledger and the warnings are complete. It leaves the slow part to Close.
func (b *Boundary) Stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(b.err, errClosed) {
		return
	}
	b.err = errClosed
	if b.gateway != nil {
		b.gateway.Close()
	}
}

// Close is safe at any time, and more than once.
func (b *Boundary) Close() {
	b.Stop() // The gateway stops first, as it calls into everything else.
	b.closed.Do(b.release)
}

func (b *Boundary) release() {
	if finder := b.finder.Swap(nil); finder != nil {
		finder.Close()
	}
	if b.own != nil {
		b.own.close()
	}
	b.sockets.close()
	b.spaces.close()
}
