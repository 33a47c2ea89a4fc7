// Package resolver is a sandbox's DNS server. It passes only granted names on to
// the host's servers, removes guarded and denied addresses from the answers, and
// has the rest added to the ruleset before the sandbox is told them.
package resolver

import (
	"cmp"
	"context"
	"iter"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// The resolver runs outside the command's limits, so it has its own.
const (
	maxLookups  = 1024 // Queries from the sandbox that wait for an answer.
	maxDNSConns = 64
)

// Config is what a resolver needs. The callbacks are called concurrently.
type Config struct {
	// Rules holds the policy in force.
	Rules *atomic.Pointer[verdict.Rules]
	// UDP and TCP are the sockets on which queries arrive.
	UDP, TCP *os.File
	Host     *hostdns.Config
	// Proxied says that an upstream proxy resolves names, so that they get stand-in addresses.
	Proxied  bool
	Ledger   *ledger.Ledger
	Warnings *ledger.Warnings
	// AddToRuleset opens the ruleset for a name's addresses.
	AddToRuleset func(name string, addrs []netip.Addr) error
	// Own reports whether an address is one of the host's.
	Own func(netip.Addr) bool
}

// Resolver serves one run.
type Resolver struct {
	config Config
	ctx    context.Context
	dns    *hostdns.Client
	dnsUDP sock.Socket
	names  addressBook
	// refused holds the names that were refused a moment ago.
	refused recentNames

	inboxes           sock.Inboxes
	workers           sync.WaitGroup
	lookups, dnsConns sock.Gauge
}

// New returns a resolver that works from [Resolver.Start] until ctx ends.
func New(ctx context.Context, config Config) *Resolver {
	return &Resolver{config: config, ctx: ctx, dns: hostdns.NewClient(config.Host), dnsUDP: sock.Wrap(config.UDP)}
}

// Start starts to answer queries.
func (r *Resolver) Start() {
	r.inboxes.Watch(r.ctx, r.config.UDP, sock.Datagrams(r.onQuery))
	r.inboxes.Watch(r.ctx, r.config.TCP, sock.Connections(r.onDNSConn))
}

// Names returns the names that resolved to addr, the oldest first. Do not change them.
func (r *Resolver) Names(addr netip.Addr) []verdict.Name { return r.names.of(addr) }

// HostAddrs looks a name up for postern itself, which needs no grant. It asks
// for the IPv6 addresses only if the caller wants more than the IPv4 ones.
func (r *Resolver) HostAddrs(host string) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		if addr, err := netip.ParseAddr(host); err == nil {
			yield(addr)
			return
		}
		name, _ := policy.NormalizeName(host)
		for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
			question := hostdns.Question{Name: cmp.Or(name, host), Type: kind}
			_, answer, _ := r.search(r.config.Rules.Load().Network, question, r.upstream)
			for _, record := range answer.Records {
				if addr, ok := hostdns.Address(record); ok && !yield(addr) {
					return
				}
			}
		}
	}
}

// Drain handles the queries that are still unread, so that their denials are recorded.
func (r *Resolver) Drain(ctx context.Context) { r.inboxes.Empty(ctx) }

// Close returns once no goroutine is left. The resolver's context must have ended.
func (r *Resolver) Close() {
	r.inboxes.Close()
	r.workers.Wait()
}
