// Package gateway is the far end of a sandbox's network. It opens the sockets in
// the gateway namespace, and runs a resolver and a relay on them under one policy.
package gateway

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/httpproxy"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/relay"
	"github.com/postern/postern/internal/network/resolver"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// Config is what a gateway needs. The callbacks are those of [resolver.Config] and [relay.Config].
type Config struct {
	Network *policy.Network
	Sockets Sockets
	// Loopback holds the listeners from [ListenLoopback].
	Loopback []*os.File
	Host     *hostdns.Config
	// Proxy, if set, is the HTTP proxy that connections go through.
	Proxy  *url.URL
	Ledger *ledger.Ledger
	// Credentials are the policy's. Their hosts are decrypted.
	Credentials []policy.Credential

	HTTP         func() *httpproxy.Proxy
	AddToRuleset func(name string, addrs []netip.Addr) error
	Own          func(netip.Addr) bool
	Owner        func(src, dst netip.AddrPort) (exe string, runs func(binary string) bool)
	Closed       func(src, dst netip.AddrPort) bool
}

// Gateway serves one run.
type Gateway struct {
	sockets  Sockets
	rules    atomic.Pointer[verdict.Rules]
	warnings ledger.Warnings
	resolver *resolver.Resolver
	relay    *relay.Relay
	cancel   context.CancelFunc
	// credentials outlast every update.
	credentials []policy.Credential
}

// New starts to serve, and returns the warnings that are known at once. It
// takes over the sockets and listeners, even when it fails.
func New(config Config) (_ *Gateway, _ []policy.Problem, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	s, record := config.Sockets, cmp.Or(config.Ledger, ledger.New(nil, nil))
	g := &Gateway{sockets: s, cancel: cancel, credentials: config.Credentials}
	g.rules.Store(verdict.NewRules(config.Network, g.credentials...))
	g.resolver = resolver.New(ctx, resolver.Config{
		Rules: &g.rules, Ledger: record, Warnings: &g.warnings, UDP: s.DNSUDP, TCP: s.DNSTCP,
		Host: config.Host, Proxied: config.Proxy != nil, AddToRuleset: config.AddToRuleset, Own: config.Own,
	})
	g.relay, err = relay.New(ctx, relay.Config{
		Rules: &g.rules, Ledger: record, Warnings: &g.warnings, Loopback: config.Loopback,
		TCP: s.RelayTCP, UDP: s.RelayUDP, Raw4: s.Raw4, Raw6: s.Raw6, Waiting: s.Waiting, Denied: s.Denied,
		Resolver: g.resolver, Search: config.Host.Search, Proxy: config.Proxy,
		Own: config.Own, Owner: config.Owner, Closed: config.Closed, HTTP: config.HTTP,
	})
	if err == nil {
		err = g.relay.Start()
	}
	if err != nil {
		cancel()
		s.Close()
		for _, listener := range config.Loopback {
			_ = listener.Close()
		}
		return nil, nil, err
	}
	g.resolver.Start()
	return g, initialWarnings(config.Network, config.Proxy != nil), nil
}

func initialWarnings(network *policy.Network, proxied bool) []policy.Problem {
	named := func(e policy.Entry) bool { return e.Name != "" }
	if !proxied || !network.Unrestricted() && !slices.ContainsFunc(network.Grants(), named) {
		return nil
	}
	return []policy.Problem{{
		Code: code.NotEnforced,
		Message: "the upstream proxy resolves names, so the guard on private addresses and deny entries for addresses " +
			"cannot see what a name resolves to",
		Hint: "have the proxy refuse those addresses",
	}}
}

// Check returns a [policy.Problem] if this gateway could not honour a grant.
func (g *Gateway) Check(network *policy.Network) error { return g.relay.Check(network) }

// Update puts in force a policy that has passed [Gateway.Check], and resets the connections that it does not allow.
func (g *Gateway) Update(network *policy.Network) {
	// The rules change first, so that a connection which Review misses is already judged by them.
	g.rules.Store(verdict.NewRules(network, g.credentials...))
	g.relay.Review()
}

// Drain is called after the command has ended. It reads what is still unread, and
// waits for uploads as long as they make progress.
func (g *Gateway) Drain(ctx context.Context) {
	brief, cancel := context.WithTimeout(ctx, time.Second) // Someone may still be sending.
	defer cancel()
	g.resolver.Drain(brief)
	g.relay.Drain(ctx, brief)
}

// Warnings returns what has gone wrong on the host's side since [New], such as
// a silent DNS server or a proxy that wants credentials. The command sees only
// a failed look-up or connection.
func (g *Gateway) Warnings() []policy.Problem { return g.warnings.List() }

// Close ends every connection, and returns once no goroutine is left.
func (g *Gateway) Close() {
	g.cancel()
	g.resolver.Close()
	g.relay.Close()
	g.sockets.Close()
}
